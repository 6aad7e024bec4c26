"""Authors who make every kind of mistake, several at a time."""

from tests.histories import oddities, shapes
from tests.histories.author import Author
from tests.standin import media
from tests.standin.wire import PDF, WIRES, Entry

FOREIGN_SEAL = "Zm9yZWlnbiBzaWduYXR1cmU="


class CarelessAuthor(Author):
    def errs(self):
        return self.sometimes(5)

    def entry(self, entry):
        return entry if self.errs() else super().entry(entry)

    def opening(self):
        if self.errs():
            return self.pick(self.step, self.orphan, lambda: self.w.message("system", "Be kind."))()
        return super().opening()

    def prompt(self):
        if not self.errs():
            return super().prompt()
        return self.pick(
            lambda: self.w.user(self.pick(*shapes.TEXTS)(self.users_text()), self.extra()),
            lambda: self.w.user(self.blank(), self.users_text(), self.blank()),
            lambda: self.w.user(self.users_text(), " cut at \ud83d"),
            lambda: self.w.message(self.pick("human", "Human"), self.users_text()),
            lambda: self.pick(*WIRES.values()).user(self.users_text(), self.image()),
            lambda: self.w.message("system", "Be kind.") + self.w.user(self.users_text()),
            lambda: self.orphan() + self.w.user(self.users_text()),
            lambda: self.w.user(self.orphan_result(), self.users_text()),
        )()

    def blank(self):
        return self.pick("", " \n")

    def extra(self):
        if not self.errs():
            return super().extra()
        data, mime = self.pick(*shapes.RUINS)
        shape = self.pick(*shapes.DOCUMENTS if mime == PDF else shapes.IMAGES)
        return shape(data, mime, media.data_url(data, mime))

    def image(self):
        if self.sometimes(3):
            return super().image()
        format = self.pick("PNG", "JPEG", "GIF", "BMP", "TIFF")
        data, mime = self.picture(format), self.pick(f"image/{format.lower()}", "image/png", "image/jpg")
        return self.pick(*shapes.IMAGES)(data, mime, self.pick(*shapes.DATA_URLS)(data, mime))

    def document(self):
        return self.pick(*shapes.DOCUMENTS)(media.pdf(), PDF, self.pick(*shapes.DATA_URLS)(media.pdf(), PDF))

    def marked(self, parts):
        if self.w.name in ("anthropic", "bedrock") and self.sometimes(2):
            return oddities.with_mark(self.w, parts, **self.pick({}, {"ttl": "1h"}))
        return parts

    def thinking(self):
        if not self.errs():
            return super().thinking()
        thought = self.words("thought")
        others = [WIRES[name].thinking(thought) for name in ("anthropic", "bedrock") if name != self.w.name]
        # Some of Bedrock's models take it back unsigned. Whether a stored item exists, only a refusal tells.
        others += [self.w.thinking(thought, "")] * (
            self.w.name != "bedrock" and not self.history.fields.get("store")
        )
        return [self.pick({"type": "reasoning", "text": thought}, *others)]

    def reply(self):
        if not self.errs():
            return super().reply()
        text = self.words("reply")
        return self.pick(
            lambda: self.w.assistant(),
            lambda: self.w.assistant(self.blank()),
            lambda: self.w.assistant(text) + self.w.user() + self.w.assistant(text),
            self.cut_off,
            lambda: self.w.assistant(self.pick(*shapes.TEXTS[:-1])(text)),
            lambda: self.w.assistant(text, self.image()),
            lambda: self.w.assistant(text, self.call(*self.call_plan())),
            lambda: (
                self.w.assistant(self.pick(*oddities.search(self)), text)
                if self.w.name == "anthropic"
                else []
            ),
            lambda: self.pick(*WIRES.values()).assistant(text),
            lambda: [self.w.assistant(text)[0] | ({"tool_calls": []} if self.w.name == "chat" else {})],
        )()

    def cut_off(self):
        """A reply that ended in its thinking. Not every Responses server minds."""
        return self.w.assistant(*self.thinking()) if self.w.name != "responses" else []

    def step(self):
        if not self.errs():
            return super().step()
        id, name = self.call_plan()
        if self.sometimes():
            call = {"type": "tool-call", "toolCallId": id, "toolName": name, "input": {}}
            output = {"type": "text", "value": self.output()}
            result = {"type": "tool-result", "toolCallId": id, "toolName": name, "output": output}
            return self.w.assistant(call) + self.w.user(result)
        return self.pick(*WIRES.values()).exchange(id, self.output(), *self.some(self.image, 1), name=name)

    def call_plan(self):
        id, name = super().call_plan()
        if self.errs():
            id = self.pick("repeated", id * 40, f"{id}|é", "")
        if self.errs():
            name = self.pick("multi_tool_use.parallel", "$READ <|x|>", "r" * 300, "")
        return id, name

    def call(self, id, name):
        if not self.errs():
            return super().call(id, name)
        if self.w.name == "gemini" and self.sometimes(2):
            return self.w.call(id, name, signature=None)
        if self.w.name == "responses" and self.sometimes(2):
            return Entry(
                self.w.call(id, name), id=self.pick("toolu_01", "fc_a+b", "fc_same", "fc_" + "a" * 99)
            )
        return self.w.call(id, name, self.pick('{"path": "a"}', '{"cut off', "", ["a"], 7))

    def answers(self, calls):
        if not self.sometimes(2):
            return super().answers(calls)
        w = self.w
        results = [self.result(*call) for call in calls if not self.errs()]
        results += self.some(self.orphan_result, 1) + results[:1] * self.errs()
        results = results[::-1] if self.errs() else results
        cut = self.pick(*range(len(results) + 1))
        before, after = results[:cut], results[cut:]
        between = self.pick(
            lambda: None,
            list,
            lambda: w.user(self.users_text(), self.image()),
            lambda: w.message("system", "Be kind."),
            lambda: w.user(self.users_text()) + w.assistant("Stopping."),
        )()
        if between is None:
            return w.user(*before, self.users_text(), self.image(), *after)
        entries = (w.user(*before) if before else []) + between + (w.user(*after) if after else [])
        return entries if after else entries + w.user(self.users_text())

    def orphan(self):
        return self.w.user(self.orphan_result())

    def orphan_result(self):
        return self.result(self.name("gone"), "lost")

    def result(self, id, name):
        if not self.errs():
            return super().result(id, name)
        parts = self.pick(
            list,
            lambda: [self.blank()],
            lambda: [self.output(), self.image()],
            lambda: [self.pick(*shapes.TEXTS)(self.output()), self.image(), self.image()],
            lambda: [self.output() + "\udc00"],
        )()
        return self.w.result(id, *parts, name=name, error=self.sometimes(2))

    def result_extras(self):
        return self.some(self.image, 1)


class ForeignAuthor(CarelessAuthor):
    """Has also worked with other providers and accounts."""

    def write(self):
        super().write()
        if self.sometimes():
            self.add(self.w.assistant("I think that "))
        return self.history

    def thinking(self):
        if self.errs():
            return [self.w.thinking(self.words("thought"), self.pick(FOREIGN_SEAL, ""))]
        return super().thinking()

    def cut_off(self):
        return self.w.assistant(*self.thinking())

    def call_plan(self):
        id, name = super().call_plan()
        return f"functions.{id}:0" if self.errs() else id, name

    def result_extras(self):
        if self.w.name == "anthropic" and self.errs():
            return self.marked(["Cached."])
        return super().result_extras()

    def extra(self):
        if self.sometimes(8):
            return self.pick(
                {"type": "step-start", "snapshot": "4f2a"}, self.w.text("Also.") | {"ui_state": 1}
            )
        return super().extra()
