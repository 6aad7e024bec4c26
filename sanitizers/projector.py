"""Runs the rules over a request."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from fairlead.sanitizers import rules
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.jsonio import text_at
from fairlead.sanitizers.media.jobs import Converter
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.changes import Change
from fairlead.sanitizers.model.message import Message, Rewritten
from fairlead.sanitizers.model.parts import Part, Text, ToolResult
from fairlead.sanitizers.profiles import DialectName, Profile
from fairlead.sanitizers.rules import is_allowed, is_in_force, limits_in_force
from fairlead.sanitizers.rules.rule import Context, Edit, HistoryRule, PartRule, Rule, Surroundings

R = TypeVar("R", bound=Rule)


class RuleSet:
    """The rules in force for one dialect, profile and mode."""

    def __init__(self, dialect: DialectName, profile: Profile, lossless: bool) -> None:
        def chosen(candidates: Sequence[R]) -> tuple[R, ...]:
            return tuple(rule for rule in candidates if is_in_force(rule, dialect, profile))

        profile = limits_in_force(profile)
        self.dialect, self.profile, self.lossless = APIS[dialect].dialect, profile, lossless
        self.in_force = frozenset(rule.name for rule in chosen(rules.RULES))
        # Until something has been refused, the taught rules for parts have nothing to look for.
        is_taught = profile.refused_blocks or profile.refused_types or profile.refused_fields
        allowed = (
            rule
            for rule in rules.PART_RULES
            if is_allowed(rule, dialect, profile) and (is_taught or not rule.taught)
        )
        numbered = list(enumerate(rule for rule in allowed if rule.measures or rule.name in self.in_force))
        self.for_part: dict[type[Part], list[tuple[int, PartRule]]] = {
            kind: [(number, rule) for number, rule in numbered if issubclass(kind, rule.subject)]
            for kind in Part.__subclasses__()
        }
        self.for_message = chosen(rules.MESSAGE_RULES)
        self.for_history = chosen(rules.HISTORY_RULES)
        # These mend what our own cuts break, so they wait for nobody.
        self.after_a_shrink = [
            rule for rule in rules.RULES_AFTER_A_SHRINK if is_allowed(rule, dialect, profile)
        ]
        self.final = chosen(rules.FINAL_RULES)


def repair_message(message: Message, in_force: RuleSet, media: Converter) -> Rewritten:
    """Runs the part rules and the message rules, whose result depends on this message alone."""
    work = _MessagePass(in_force, Surroundings(in_force.dialect, in_force.profile, media, message.role))
    return Rewritten(work.run(message), work.changes, work.failures)


def repair_history(history_rules: Sequence[HistoryRule], context: Context) -> None:
    """Runs these rules in order. One that raises loses its edits."""
    for rule in history_rules:
        context.rule = rule.name
        messages, fields, count = context.messages, context.fields, len(context.changes)
        try:
            rule.fix(context)
            if context.swaps:
                context.apply_swaps()
        except Exception as error:
            context.messages, context.fields, context.swaps = messages, fields, {}
            del context.changes[count:]
            context.failures.append(_failure(rule, error))


@dataclass(slots=True)
class _MessagePass:
    """The part rules and the message rules, on one message."""

    rules: RuleSet
    where: Surroundings
    changes: list[Change] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def run(self, message: Message) -> list[Message]:
        if message.foreign and "foreign-message" not in self.rules.in_force:
            # An edit inside it would rewrite it whole, and the host may know this shape.
            return [message]
        parts = self._parts(message.parts, self.where)
        if parts != message.parts:
            if not self.changes:
                message = message.annotated(parts)
            elif parts and message.role == "other" and not text_at(message.node, "role"):
                # "other" is our own word, which no provider knows.
                message = Message.of("user", parts, message.origin)
            elif parts or message.role == "user":
                message = message.with_parts(parts or [notes.made(notes.note("empty message"))])
            else:
                return []
        for rule in self.rules.for_message:
            try:
                edit = rule.fix(message, self.where)
                if edit is not None and self._make(rule, message, edit):
                    if not edit.new:
                        return []
                    (message,) = edit.new
            except Exception as error:
                self.failures.append(_failure(rule, error))
        return [message]

    def _parts(self, parts: tuple[Part, ...], where: Surroundings) -> tuple[Part, ...]:
        mended: list[Part] = []
        if len(parts) > 1:
            where = where._replace(
                has_words=any(type(part) is Text and part.text and not part.text.isspace() for part in parts)
            )
        for part in parts:
            if (
                type(part) is ToolResult
                and not where.in_result
                and (not part.foreign or "foreign-tool-block" in self.rules.in_force)
            ):
                count = len(self.changes)
                inner = self._parts(
                    part.parts, Surroundings(where.dialect, where.profile, where.media, "user", True)
                )
                if inner != part.parts:
                    part = replace(part, parts=inner, edited=part.edited or len(self.changes) > count)
            mended += self._part(part, where, 0)
        if len(mended) < len(parts):
            mended = notes.keep_marks(parts, mended)
        return tuple(mended)

    def _part(self, part: Part, where: Surroundings, first: int) -> list[Part]:
        for number, rule in self.rules.for_part[type(part)]:
            try:
                if (
                    number < first
                    or (edit := rule.fix(part, where)) is None
                    or not self._make(rule, part, edit)
                ):
                    continue
            except Exception as error:
                self.failures.append(_failure(rule, error))
                continue
            return [mended for new in edit.new for mended in self._part(new, where, number + 1)]
        return [part]

    def _make(self, rule: Rule, subject: Part | Message, edit: Edit) -> bool:
        if (edit.lossy and self.rules.lossless) or (edit.reason and rule.name not in self.rules.in_force):
            return False
        if edit.reason:
            self.changes.append(edit.change(rule.name, subject.origin))
        return True


def _failure(rule: Rule, error: Exception) -> str:
    """The error's own text is left out, since it may quote the request."""
    return f"rule {rule.name} failed with {type(error).__name__}, and its edit was discarded"
