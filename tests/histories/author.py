"""Writes a valid conversation. Each choice is a method, which a careless author overrides."""

import json
from dataclasses import dataclass, field

from tests.histories import oddities
from tests.standin import media

TAILS = (
    "",
    " naïve 日本語 \U0001f600",
    "\n```\n",
    ' "quoted" \\u0041\\',
    " [fairlead: image cleared]",
    " ]},{",
)
FILLER = "some more words, " * 6


@dataclass(repr=False)
class History:
    wire: object
    entries: list = field(default_factory=list)
    fields: dict = field(default_factory=dict)
    # How many entries each of the conversation's requests held. The last is the whole.
    ends: list = field(default_factory=list)
    # What the model must get. Every image has a width of its own, by which it is known after conversion.
    prompts: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    image_widths: list = field(default_factory=list)
    # The index in `prompts` at which the last turn starts.
    last_turn: int = 0
    layout: dict = field(default_factory=dict)

    def body(self, end=None):
        return self.wire.request(self.entries[:end], **self.fields)

    def raw(self, end=None):
        return json.dumps(self.body(end), **self.layout).encode(errors="backslashreplace")

    def __repr__(self):
        entries = "".join(f"\n  {json.dumps(entry)[:9000]}" for entry in self.entries)
        return f"<{self.wire} {self.fields} ends={self.ends}{entries}>"


class Author:
    def __init__(self, choose, wire, turns=3, bulky=False, novel=False):
        """`choose(n)` gives a number below n, and 0 always stands for the plainest option.

        `bulky` makes texts long enough to shrink. `novel` adds what a provider may introduce any day.
        """
        self.choose, self.w, self.turns, self.bulky, self.novel = choose, wire, turns, bulky, novel
        self.history = History(wire)
        self.serial = self.documents = self.marks = 0

    def pick(self, *options):
        return options[self.choose(len(options))]

    def sometimes(self, one_in=4):
        return self.pick(*range(one_in)) == one_in - 1

    def some(self, make, most, least=0):
        return [make() for _ in range(self.pick(*range(least, most + 1)))]

    def name(self, stem):
        self.serial += 1
        return f"{stem}{self.serial:03}"

    def words(self, stem):
        filler = FILLER * self.pick(0, 2, 10, 40, 100) if self.bulky and stem != "prompt" else ""
        return f"{self.name(stem)}{self.pick(*TAILS)}{filler}."

    def write(self):
        history = self.history
        history.layout = self.pick({}, {"separators": (",", ":"), "ensure_ascii": False}, {"indent": 1})
        if self.sometimes(2):
            history.fields["system"] = "Be brief."
        self.add(self.opening())
        for turn in reversed(range(self.pick(*range(1, self.turns + 1)))):
            history.last_turn = len(history.prompts)
            self.add(self.prompt(), ends=True)
            for _ in range(self.pick(0, 1, 2)):
                self.add(self.step(), ends=True)
            if turn:
                self.add(self.reply())
        return history

    def add(self, entries, ends=False):
        self.history.entries += [self.entry(entry) for entry in entries]
        if ends:
            self.history.ends.append(len(self.history.entries))

    def entry(self, entry):
        if self.novel and self.sometimes(8):
            entry = entry | {oddities.NOVEL_FIELD: 2**70}
        return oddities.respelled(self.w, entry) if self.sometimes() else entry

    def opening(self):
        return self.odd(oddities.OPENINGS, [])

    def odd(self, table, otherwise=None):
        """Sometimes one of this dialect's legal oddities."""
        options = table.get(self.w.name)
        return self.pick(*options)(self) if options and self.sometimes() else otherwise

    def prompt(self):
        parts = self.some(self.extra, 2)
        parts.insert(self.pick(0, len(parts)), self.users_text())
        more = self.w.user(self.users_text()) if self.sometimes(6) else []
        return self.w.user(*self.marked(parts)) + more + self.odd(oddities.AFTER_PROMPTS, [])

    def users_text(self):
        self.history.prompts.append(self.words("prompt"))
        return self.history.prompts[-1]

    def extra(self):
        """A part beside a prompt's text."""
        if self.novel and self.sometimes(3):
            return oddities.novel_part(self.w)
        if self.documents < 2 and self.sometimes(5):
            self.documents += 1
            return self.document()
        return self.odd(oddities.PROMPT_PARTS) or self.image()

    def picture(self, format="PNG"):
        width = 10 + len(self.history.image_widths)
        self.history.image_widths.append(width)
        return media.image(format, (width, 8))

    def image(self):
        format = self.pick("PNG", "JPEG", "WEBP")
        return self.w.image(self.picture(format), f"image/{format.lower()}")

    def document(self):
        return self.w.document(media.pdf(), self.name("report"))

    def marked(self, parts):
        if self.marks < 4 and self.w.name in ("anthropic", "bedrock") and self.sometimes():
            self.marks += 1
            return oddities.with_mark(self.w, parts)
        return parts

    def thinking(self):
        return [self.w.thinking(self.words("thought"))] if self.sometimes(3) else []

    def reply(self):
        reply = self.w.assistant(*self.thinking(), *self.odd(oddities.REPLY_PARTS, []), self.words("reply"))
        return reply + self.odd(oddities.AFTER_REPLIES, [])

    def step(self):
        """A reply that calls tools, and their results."""
        if step := self.odd(oddities.STEPS):
            return step
        calls = self.some(self.call_plan, 3, least=1)
        remarks = self.some(lambda: self.words("remark"), 1)
        asking = self.w.assistant(*self.thinking(), *remarks, *(self.call(*call) for call in calls))
        return asking + self.answers(calls)

    def call_plan(self):
        """An id and a name. The second tool is not declared."""
        return self.name("call00")[-9:], self.pick("read", "list")

    def call(self, id, name):
        return self.w.call(id, name, self.pick({}, {"path": self.words("argument"), "n": [1.50, 2**70]}))

    def answers(self, calls):
        if self.w.name != "gemini" and self.sometimes():
            calls = calls[::-1]
        results = [self.result(*call) for call in calls]
        if self.w.name == "anthropic" and self.sometimes():
            return [entry for result in results for entry in self.w.user(result)]
        return self.w.user(*self.marked(results), *([self.users_text()] if self.sometimes(6) else []))

    def output(self):
        self.history.outputs.append(self.words("output"))
        return self.history.outputs[-1]

    def result(self, id, name):
        if self.sometimes(6):
            return self.w.result(id, name=name)
        if self.sometimes(6):
            return self.w.result(id, self.output(), name=name, error=True)
        return self.w.result(id, self.output(), *self.result_extras(), name=name)

    def result_extras(self):
        if self.w.name == "chat":
            return []
        return self.some(lambda: self.odd(oddities.RESULT_PARTS) or self.image(), 1)
