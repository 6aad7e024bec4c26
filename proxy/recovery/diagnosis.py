"""Classifies a refusal once, into a value. Nothing after this reads the provider's words."""

import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus

from fairlead.budget.cost import Cost
from fairlead.proxy.engine.pipeline import Pipeline
from fairlead.proxy.lessons.remedy import limit
from fairlead.proxy.recovery import wordings
from fairlead.proxy.recovery.refusal import Refusal, RequestText
from fairlead.proxy.recovery.suspects import Suspects, paths_in
from fairlead.proxy.recovery.tool_suspects import ToolSuspects
from fairlead.proxy.recovery.wordings import Overflow, find, words
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.jsonio import Json
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import Text
from fairlead.sanitizers.profiles import DialectName, Profile
from fairlead.sanitizers.rules import RULES, SURROGATE_RULE, reference
from fairlead.sanitizers.rules.refused import plain

# Each step of the search is for some topics. "named" is whatever the wording calls for, "overflow" a size
# that the server stated, and "size" one that is guessed.
EVERY_TOPIC = words("named shape seals media size tools other")
# With these a server more often speaks of the caller or the address than of the history.
DOUBTFUL_STATUSES = (401, 403, 404, 405, 409, 501, 502)
# It keeps "n'est" and "não" whole, so that neither names the parameter `n`.
_WORD = re.compile(r"[0-9A-Za-z_À-ɏ]+(?:['’][A-Za-zÀ-ɏ]{2,})?")
# These are fields of a request, but everyday words of an error about its history too.
_EVERYDAY = words("model type user text format system tools thinking reasoning input include")
# Size is a likely cause from this many tokens on, or from fewer if the refusal sounds like it.
_LARGE, _NOT_TINY = 4000, 500
# How far a provider's count may be from our estimate, and how far above it if the request has links.
_SPREAD, _SPREAD_WITH_LINKS = 4, 1.5
_A_FILE = "image|document|pdf|base64"
# Any front end on the way may answer 413 with no figures.
_BARE_413 = Overflow(in_bytes=True)


class Diagnosis:
    """What a refusal means for the version that met it. It keeps nothing of that version's body."""

    def __init__(
        self,
        pipeline: Pipeline,
        refusal: Refusal,
        profile: Profile,
        cost: Cost,
        max_output: int,
        credentials: Sequence[str],
    ) -> None:
        """`pipeline` holds the version that was refused, and `profile` and `cost` are that version's."""
        pipeline.space.charge(len(pipeline.body) / 4)
        error, dialect = refusal.text, APIS[pipeline.dialect].dialect
        fields, settings, messages = ({}, [], []) if refusal.is_passing else _contents_of(pipeline)
        sent = RequestText(pipeline.body, settings)
        # Only the provider's own words may steer the search, and not what they quote of the request.
        text, message = sent.removed_from(error), sent.removed_from(refusal.message)
        self.status = refusal.named_status
        self.message = sent.loggable(refusal.message, credentials)
        # These tell one refusal from another.
        self.wording, self.paths, self.errors = refusal.wording, paths_in(error), refusal.count_of_errors
        self.suspects = suspects = Suspects(messages, dialect, error, text)

        overflow = wordings.read_overflow(text, self.status, max_output)
        if cost.tokens >= _NOT_TINY and find("no user query found", text) and _has_a_prompt(messages):
            overflow = Overflow()  # The server has cut the prompt off.
        # What it says of size, in any words.
        self.size = overflow or wordings.read_figures(message, cost.tokens, len(pipeline.body))
        self.sounds_like_size = bool(find(wordings.SIZE_HINTS, text))
        self.may_be_too_large = cost.tokens >= (_NOT_TINY if self.sounds_like_size else _LARGE)
        self.counts_unseen = _counts_unseen(overflow, cost.tokens, suspects)

        # What its wording calls for.
        stated = dict(wordings.read_limits(text))
        self.rules = _rules_called_for(text, pipeline.dialect)
        self.unbinds_reasoning = bool(find("bound to a different conversation", text))
        limits = (
            stated if self.paths else _with_a_count_of_images(stated, message, text, len(suspects.images))
        )
        self.limits = [
            limit(name, value) for name, value in limits.items() if wordings.is_tighter(name, value, profile)
        ]
        # It says what is wrong with the request in words that we know.
        self.is_understood = bool(overflow or self.paths or stated or self.rules or suspects.named_seals)

        # The client waits it out.
        self.is_passing = refusal.is_passing or (not overflow and _sounds_busy(text, self.status))
        # The parts of the search that may help. There are none if no edit would.
        self.topics = self._find_topics(text, overflow, profile, _names_a_setting(message, settings))
        # A refusal that may be about the history names a tool for its call.
        is_about_tools = "tools" in self.topics and "other" not in self.topics
        about_tools = (error, text) if is_about_tools else ("", "")
        self.tools = ToolSuspects(fields.get(dialect.tools_key), fields, messages, *about_tools)
        self.is_understood |= self.tools.are_blamed

        # It calls itself the server's fault.
        self.is_servers = self.status >= 500 or bool(find(wordings.SERVERS_FAULT, text))
        # The provider may have started on the request before it failed.
        self.may_have_begun = (self.is_servers or refusal.status < 400) and not self.is_understood
        sounds_passing = bool(find(wordings.PASSING, text))
        # The same bytes are worth sending again.
        self.may_pass = self.is_servers or not self.is_understood or overflow == _BARE_413 or sounds_passing
        # An error about a file, which states no limit, is borne out by one that is broken for every provider.
        names_a_broken_file = suspects.has_a_broken_file and not limits and find(_A_FILE, text)
        checks = (
            (suspects.is_found or names_a_broken_file) and not sounds_passing,
            self._figures_fit(cost.tokens),
            any(value > 1 for value in stated.values()),
            overflow not in (None, _BARE_413) and not profile.asks_first,
            self.tools.are_blamed,
        )
        # It can be checked against the request, so its remedy needs no control.
        self.is_explained = any(checks) and not self.is_servers

    def _figures_fit(self, tokens: int) -> bool:
        """Tells whether it states a limit, and no count that is far from our own."""
        if not self.size or not self.size.limit:
            return False
        return not self.counts_unseen and not 0 < self.size.used < tokens / _SPREAD

    def _find_topics(
        self, text: str, overflow: Overflow | None, profile: Profile, names_a_setting: bool
    ) -> frozenset[str]:
        status, suspects = self.status, self.suspects
        if self.is_passing or status == 451 or (status != 413 and find(wordings.POLICY, text)):
            return words("")
        if overflow:
            return words("overflow")
        names_the_account = find(wordings.ACCOUNT, _opening_of(text)) and not find(
            wordings.EXPIRED_FILE, text
        )
        # A sealed item can belong to another key, and a plan can limit the size of one request.
        if names_the_account and not find(f"{wordings.SEALS}|{wordings.ONE_REQUESTS_SIZE}", text):
            return words("")
        if not suspects.has_a_path and find(wordings.SETTINGS, text):
            return words("named tools" if find(wordings.TOOLS, text) else "named")
        may_be_a_setting = not suspects.has_a_path and (
            names_a_setting or find(wordings.LIKELY_SETTINGS, text)
        )
        if may_be_a_setting or names_the_account:
            return _topics_in(text, suspects)
        if self._is_hopeless(text, profile) and not (self.is_understood or suspects.named_attachments):
            return _topics_in(text, suspects) | words("seals" if status < 500 else "")
        return EVERY_TOPIC

    def _is_hopeless(self, text: str, profile: Profile) -> bool:
        """Tells whether its status speaks against a search, and its words add nothing to that."""
        status = self.status
        if status == 401 or (status >= 500 and not profile.asks_first):
            return True
        # A gateway has only its stock "Bad Gateway" for a request that is too large for what is behind it.
        if status not in DOUBTFUL_STATUSES or (status >= 500 and self.may_be_too_large):
            return False
        return not text or HTTPStatus(status).phrase.lower() in text.lower()


def _contents_of(pipeline: Pipeline) -> tuple[Mapping[str, Json], list[str], list[Message]]:
    """Returns a request's fields, the names of its settings, and its messages."""
    request, closed = pipeline.view()
    messages = [message.opened_once() for message in closed]
    if all(message.role == "other" for message in messages):
        messages = []  # With no conversation to keep, no block is worth removing.
    objects = [field.value for field in request.fields.values() if isinstance(field.value, dict)]
    return request.values, [key for holder in (request.fields, *objects) for key in holder], messages


def _has_a_prompt(messages: list[Message]) -> bool:
    return any(isinstance(part, Text) for turn in messages if turn.role == "user" for part in turn.parts)


def _counts_unseen(overflow: Overflow | None, tokens: int, suspects: Suspects) -> bool:
    """Tells whether the provider counted far more than we can see, as it does behind a link."""
    if not overflow or overflow.in_bytes:
        return False
    counted = overflow.used or overflow.limit - overflow.output
    if suspects.links:
        # No window is as small as a short text.
        return (counted or _LARGE * 2) > tokens * _SPREAD_WITH_LINKS
    return counted > tokens * _SPREAD


def _rules_called_for(text: str, dialect: DialectName) -> list[str]:
    quoted = reference.rules_that_quote(text)
    return [
        rule.name
        for rule in (SURROGATE_RULE, *RULES)
        if dialect in (rule.dialects or APIS)
        and not rule.taught
        and (find(rule.on_refusal, text) if rule.on_refusal else rule.name in quoted)
    ]


def _with_a_count_of_images(stated: dict[str, int], message: str, text: str, images: int) -> dict[str, int]:
    """In any words, a number below that of the request's images may be a limit on them."""
    numbers = wordings.numbers_in(message)
    fewer = [number for number in numbers if 0 < number < images]
    if fewer and "max_images" not in stated and (images in numbers or find("images|图片", text)):
        return stated | {"max_images": max(fewer)}
    return stated


def _names_a_setting(message: str, settings: list[str]) -> bool:
    return bool(set(map(plain, settings)) & set(map(plain, _WORD.findall(message))) - _EVERYDAY)


def _opening_of(text: str) -> str:
    """What follows a failed download is about the link's host, and not about the provider."""
    return "" if find(wordings.FAILED_DOWNLOAD, text) else text[:300]


def _sounds_busy(text: str, status: int) -> bool:
    quotes_a_page = status >= 500 and find("<(!doctype|html)", text[:300])
    return bool(quotes_a_page or find(wordings.BUSY, _opening_of(text)))


def _topics_in(text: str, suspects: Suspects) -> frozenset[str]:
    """A refusal that seems to be about something else is searched only as far as it speaks of the history."""
    defines = find(wordings.DEFINITIONS, text)
    spoken = {
        "named": True,
        "shape": find(wordings.SHAPE, text) and not defines,
        "tools": defines or find("schema", text),
        "seals": find(wordings.SEALS, text),
        "media": suspects.named_attachments,
        "size": find(wordings.INPUT_SIZE, text),
    }
    return frozenset(topic for topic, is_spoken in spoken.items() if is_spoken)
