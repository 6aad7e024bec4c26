"""Classifies a refusal once, into a value. Nothing after this reads the provider's words."""

import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import NamedTuple

from fairlead.budget.cost import Cost
from fairlead.proxy.engine.pipeline import Pipeline
from fairlead.proxy.lessons.remedy import Remedy, limit
from fairlead.proxy.recovery import pointing, wordings
from fairlead.proxy.recovery.quoting import RequestText
from fairlead.proxy.recovery.refusal import Refusal
from fairlead.proxy.recovery.suspects import Suspects, find_suspects
from fairlead.proxy.recovery.tool_suspects import ToolSuspects, find_tool_suspects
from fairlead.proxy.recovery.wordings import Overflow, find, words
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.jsonio import Json
from fairlead.sanitizers.model.parts import Text
from fairlead.sanitizers.profiles import Profile
from fairlead.sanitizers.rules import RULES, SURROGATE_RULE, reference
from fairlead.sanitizers.rules.refused import plain

# Each step of the search is for some topics. "named" is whatever the wording calls for, "overflow" a size
# that the server stated, and "size" one that is guessed.
EVERY_TOPIC = words("named shape seals media size tools other")
# From 520 on, they are Cloudflare's for an origin that is down or slow, and Anthropic's for an overload.
_PASSING_STATUSES = (402, 407, 408, 429, 503, 504, *range(520, 531))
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


class Diagnosis(NamedTuple):
    status: int
    # The provider's message, fit for the log.
    message: str
    # These tell one refusal from another: a hash of its words, its paths, and how many errors it lists.
    wording: str
    paths: list[str]
    errors: int
    # The parts of the search that may help. Empty if no edit would.
    topics: frozenset[str]
    # It is a rate limit, an overload or a front end's page, which the client waits out.
    is_passing: bool
    # It calls itself the server's fault.
    is_servers: bool
    # The provider may have started on the request before it failed.
    may_have_begun: bool
    # The same bytes are worth sending again.
    may_pass: bool
    # It says what is wrong with the history in words that we know.
    is_understood: bool
    # It can be checked against the request, so its remedy needs no control.
    is_explained: bool
    # What it says of size, in any words.
    size: Overflow | None
    sounds_like_size: bool
    may_be_too_large: bool
    # The provider counted far more than we can see, as it does behind a link.
    counts_unseen: bool
    # Reasoning is refused for the history that comes before it.
    unbinds_reasoning: bool
    # The rules and the limits that its wording calls for.
    rules: list[str]
    limits: list[Remedy]
    suspects: Suspects
    tools: ToolSuspects


def diagnose(
    pipeline: Pipeline,
    refusal: Refusal,
    profile: Profile,
    cost: Cost,
    max_output: int,
    credentials: Sequence[str],
) -> Diagnosis:
    """`pipeline` holds the version that was refused, and `profile` and `cost` are that version's."""
    pipeline.space.charge(len(pipeline.body) / 4)
    status, error, dialect = refusal.named_status, refusal.text, APIS[pipeline.dialect].dialect
    is_passing = status in _PASSING_STATUSES or refusal.asks_to_wait or refusal.is_a_page
    # No wait gets past a single request that is over a minute's tokens.
    is_passing &= status != 413 and not find(wordings.OVER_A_MINUTES_TOKENS, error)
    settings, messages = [], []
    fields: Mapping[str, Json] = {}
    if not is_passing:
        request, closed = pipeline.view()
        messages = [message.opened_once() for message in closed]
        if all(message.role == "other" for message in messages):
            messages = []  # With no conversation to keep, no block is worth removing.
        fields = request.values
        objects = [field.value for field in request.fields.values() if isinstance(field.value, dict)]
        settings = [key for holder in (request.fields, *objects) for key in holder]
    sent = RequestText(pipeline.body, settings)
    text, message = sent.removed_from(error), sent.removed_from(refusal.message)
    paths, pointers = pointing.paths_in(error), pointing.pointers(error, messages, dialect)
    suspects = find_suspects(messages, pointers, error, text)

    overflow = wordings.read_overflow(text, status, max_output)
    if cost.tokens >= _NOT_TINY and find("no user query found", text):
        # If the request has a prompt, the server has cut it off.
        prompts = [part for turn in messages if turn.role == "user" for part in turn.parts]
        overflow = Overflow() if Text in map(type, prompts) else overflow
    size = overflow or wordings.read_figures(message, cost.tokens, len(pipeline.body))
    sounds_like_size = bool(find(wordings.SIZE_HINTS, text))
    may_be_too_large = cost.tokens >= (_NOT_TINY if sounds_like_size else _LARGE)
    counted = _counted_tokens(overflow, suspects) if overflow and not overflow.in_bytes else 0
    counts_unseen = counted > cost.tokens * (_SPREAD_WITH_LINKS if suspects.links else _SPREAD)
    stated = dict(wordings.read_limits(text))
    quoted = reference.rules_that_quote(text)
    rules = [
        rule.name
        for rule in (SURROGATE_RULE, *RULES)
        if pipeline.dialect in (rule.dialects or APIS)
        and not rule.taught
        and (find(rule.on_refusal, text) if rule.on_refusal else rule.name in quoted)
    ]
    is_understood = bool(overflow or paths or stated or rules or suspects.named_seals)
    states_a_limit = any(value > 1 for value in stated.values())
    numbers, images = wordings.numbers_in(message), len(suspects.images)
    fewer = [number for number in numbers if 0 < number < images]
    if fewer and not paths and (images in numbers or find("images|图片", text)):
        stated.setdefault("max_images", max(fewer))

    is_servers = status >= 500 or bool(find(wordings.SERVERS_FAULT, text))
    figures_fit = size and size.limit and not counts_unseen and not 0 < size.used < cost.tokens / _SPREAD
    sounds_passing = bool(find(wordings.PASSING, text))
    # An error about a file, which states no limit, is borne out by one that is broken for every provider.
    is_about_a_file = not stated and find("image|document|pdf|base64", text)
    names_a_broken_file = is_about_a_file and suspects.has_a_broken_file
    is_found = pointers or suspects.named_blocks or suspects.points_at_a_seal or names_a_broken_file
    points_at_a_fault = is_found and not sounds_passing
    # Any front end on the way may answer 413.
    is_bare_413 = overflow == Overflow(in_bytes=True)
    is_own_overflow = overflow and not is_bare_413 and not profile.asks_first
    # What follows a failed download is about the link's host, and not about the provider.
    opening = "" if find(wordings.FAILED_DOWNLOAD, text) else text[:300]
    is_page_inside = status >= 500 and find("<(!doctype|html)", text[:300])
    is_passing |= not overflow and bool(is_page_inside or find(wordings.BUSY, opening))
    names_the_account = find(wordings.ACCOUNT, opening) and not find(wordings.EXPIRED_FILE, text)
    # A sealed item can belong to another key, and a plan can limit the size of one request.
    may_be_history = overflow or find(f"{wordings.SEALS}|{wordings.ONE_REQUESTS_SIZE}", text)
    is_forbidden = status == 451 or (status != 413 and find(wordings.POLICY, text))

    names = {plain(name) for name in settings} - _EVERYDAY
    names_a_field = names.intersection(map(plain, _WORD.findall(message)))
    may_name_a_setting = not pointers and (names_a_field or find(wordings.LIKELY_SETTINGS, text))
    # A gateway has only its stock "Bad Gateway" for a request that is too large for what is behind it.
    is_stock = not text or any(
        known.phrase.lower() in text.lower() for known in HTTPStatus if known == status
    )
    is_hopeless = status == 401 or (status >= 500 and not profile.asks_first)
    is_hopeless |= status in DOUBTFUL_STATUSES and is_stock and not (status >= 500 and may_be_too_large)

    if is_passing or is_forbidden or (names_the_account and not may_be_history):
        topics = words("")
    elif overflow:
        topics = words("overflow")
    elif not pointers and find(wordings.SETTINGS, text):
        topics = words("named tools" if find(wordings.TOOLS, text) else "named")
    elif may_name_a_setting or names_the_account:
        topics = _topics_in(text, suspects)
    elif is_hopeless and not (is_understood or suspects.named_attachments):
        topics = _topics_in(text, suspects) | words("seals" if status < 500 else "")
    else:
        topics = EVERY_TOPIC
    # A refusal that may be about the history names a tool for its call.
    about_tools = (error, text) if "tools" in topics and "other" not in topics else ("", "")
    tools = find_tool_suspects(fields.get(dialect.tools_key), fields, messages, *about_tools)
    is_understood |= tools.are_blamed
    is_checked = points_at_a_fault or figures_fit or states_a_limit or is_own_overflow or tools.are_blamed
    listed = find(r"(\d{1,6}) validation errors?", error)
    return Diagnosis(
        status=status,
        message=sent.loggable(refusal.message, credentials),
        wording=refusal.wording,
        paths=paths,
        errors=int(listed[1]) if listed else error.count("param: "),
        topics=topics,
        is_passing=is_passing,
        is_servers=is_servers,
        may_have_begun=(is_servers or refusal.status < 400) and not is_understood,
        may_pass=is_servers or not is_understood or is_bare_413 or sounds_passing,
        is_understood=is_understood,
        is_explained=not is_servers and bool(is_checked),
        size=size,
        sounds_like_size=sounds_like_size,
        may_be_too_large=may_be_too_large,
        counts_unseen=counts_unseen,
        unbinds_reasoning=bool(find("bound to a different conversation", text)),
        rules=rules,
        limits=[
            limit(name, value) for name, value in stated.items() if wordings.is_tighter(name, value, profile)
        ],
        suspects=suspects,
        tools=tools,
    )


def _counted_tokens(overflow: Overflow, suspects: Suspects) -> int:
    """Returns the least input that the provider can have counted. No window is as small as a short text."""
    return overflow.used or overflow.limit - overflow.output or (_LARGE * 2 if suspects.links else 0)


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
