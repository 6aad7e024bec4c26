"""The words in which providers refuse, and the figures that can be read from them.

These words only order, widen or narrow a search. A refusal that holds none of them gets the whole search.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fairlead.sanitizers.profiles import Profile

# No change to a history may get around these.
POLICY = (
    r"content[ _-]?(policy|filter|management)|usage polic|safety (system|filter|setting)|moderation|flagged|"
    r"prohibited.(content|use|word|term|topic)|(content|prompt|input).{0,20}prohibited|guardrail|"
    r"inappropriate|ResponsibleAI|data_inspection|high risk|content exists risk|safety reasons|"
    r"violat.{0,40}(polic|terms|guideline)|(?<!case.)(?<!in)sensitive|unsafe|harmful|\bnsfw\b|"
    r"\babus(e|ive)\b|jailbreak|prompt injection|敏感|违规|違規|不安全|内容(审核|安全|政策)|ポリシー|規約|"
    r"不適切|정책|부적절|richtlinie|nutzungsbedingung|pol[ií]ti(ca|que)s? d[ei'’]|inapprop|inapropiad|"
    r"модерац|политик|правил\w* использования"
)
ACCOUNT = (
    r"credit|billing|quota|\bbalance\b|_balance|api[ _-]?(key|schlüssel|キー|키)|"
    r"(ключ|clé|clave|chave|chiave).{0,5}API|API.ключ|usage limit|has been disabled|suspended|"
    r"must be verified|budget.(has been )?exceeded|location is not supported|authenticat(ion|e\b)|"
    r"unauthori[sz]ed|credential|(access|auth|bearer|security|oauth).token|\bsign(ing)? in\b|subscription|"
    r"密钥|无效.?令牌|令牌.{0,6}(无效|过期|不可用|禁用|验证)|余额|额度|残高|잔액|"
    r"\b(saldo|solde|guthaben|баланс)"
)
BUSY = (
    r"overload|rate.?limit|throttl|too many requests|at capacity|service.?unavailable|connection refused|"
    r"限流|繁忙|频繁|负载.{0,4}(饱和|高|满)|demasiadas (solicitudes|peticiones)|trop de requêtes|"
    r"zu viele anfragen|слишком много запросов"
)
# The one rate limit that no wait gets past.
OVER_A_MINUTES_TOKENS = r"Request too large for.{0,200}tokens per min"
# Gemini says this of an upload once its 48 hours are over.
EXPIRED_FILE = r"permission to access the file"
# What follows this is about the link's host, and not about the provider.
FAILED_DOWNLOAD = r"download|(fetch|retriev)\w* .{0,20}(image|url|content|file|media)"

SEALS = (
    r"(reasoning|thinking|input|compaction) (item|block)|thought.signature|encrypted.(item|content|reasoning)"
)
ONE_REQUESTS_SIZE = r"token.{0,30}(per.|single )request|(per.|single )request.{0,30}token"
INPUT_SIZE = (
    r"\b(input|prompt)[ _](tokens?|length|size|plus|\+)|"
    r"(conversation|history|messages).{0,20}too (long|large)|"
    rf"shorter (conversation|prompt|input)|{ONE_REQUESTS_SIZE}"
)
SHAPE = r"\b(body|payload|content|role|assistant)\b|expected (a )?string|tool.call|\bmessages\b"
DEFINITIONS = r"\btools\b|function|response.format|output.(format|config)|parameters"
REASONING = (
    r"invalid `?(signature|data)`? in|thinking.{0,60}cannot be modified|encrypted.content|reasoningContent|"
    r"signature: Field required|Item with id '?rs_|authenticated continuation|different Azure OpenAI resource"
)
SIGNATURES = (
    r"(corrupted|invalid) thought.signature|thought.signature is not valid|thought_signature'? \(TYPE_BYTES"
)
STALE_ITEMS = r"Item with id .{0,200}not found|without its required '?reasoning|different Azure OpenAI resource|authenticated continuation|item id\b"
LINKS = (
    r"(unable|failed) to download|(error|timeout) while downloading|invalid_image_url|media_download_failed|"
    r"fetch content from|robots\.txt|cannot make GET"
)
STORED_FILES = r"file.{0,80}(not found|not exist|expired)|" + EXPIRED_FILE
MEDIA = (
    r"image|\bpdf\b|\bdocuments?\b|\bmime\b|media_processing|\bvideo|\baudio|file (type|data)|attachment|"
    r"\b(png|jpe?g|gif|webp)\b|图片|图像|画像"
)
TOOLS = r"\btools(\.\d|\.function|\[|'| param)|input_?schema|strict tools|function_declarations"
# A request may be refused for these though it does not hold them.
SETTINGS = (
    r"temperature|top.?[pk]\b|penalty|tool.?(choice|config)|logprobs|effort|not valid JSON|^model:|"
    rf"{TOOLS}|tool_use_failed|previous.response|"
    r"(invalid|unknown|unsupported|no such) model|model.not.found|supported API model|valid model|"
    r"model\b.{0,80}(not found|not exist|is invalid|deprecated|decommissioned|retired|isn.t supported)|模型.{0,20}不存在"
)
# These mostly name a setting, but a picture has a header too, and a request's body a schema.
LIKELY_SETTINGS = r"max.?\w{0,20}tokens|schema|\bheader|\bbeta\b|\bversion|_version|\bregion|\bdeployment|^model\b|^param: (?!messages|input|contents)"
SIZE_HINTS = r"token|length|size|\blong\b|large|exceed|context|\blimit|过长|超[过出]|上下文|長"
# The same bytes may be accepted a moment later.
PASSING = r"download|timed? ?out|fetch|cannot make GET|temporar|transient|again later"
SERVERS_FAULT = r"server.?error|internal.?(server.?)?error"

# {L} is the limit, {N} the input that was counted, and {O} the output that shares the limit with it.
_OVERFLOWS = (
    r"prompt is too long: {N} tokens > {L}",
    r"exceed context limit: {N} \+ {O} > {L}",
    r"limit of {L} tokens. Your messages resulted in {N}",
    r"maximum context length is {L} tokens.{0,80}\({N} in the messages, {O} in the completion",
    r"maximum context length is {L} tokens.{0,80}\({N} in your prompt; {O} for the completion",
    r"maximum context length is {L} tokens.{0,80}messages resulted in {N}",
    # vLLM stops counting at the limit, so its "at least" is no size.
    r"maximum context length is {L} tokens.{0,40}requested {O} output tokens and your prompt contains {N} input",
    r"maximum context length is {L} tokens.{0,40}requested {O} output tokens",
    r"is too large: {O}\..{0,60}maximum context length is {L} tokens and your request has {N} input",
    r"maximum context length is {L} tokens.{0,40}request has {N} input",
    r"maximum context length is {L} tokens.{0,40}requested (?:about )?(?P<sum>[\d,]+) tokens(?:.{0,200}? {O} in the (?:output|completion))?",
    r"request \({N} tokens\) exceeds the available context size \({L} tokens",
    r"n_prompt_tokens={N}\nn_ctx={L}",
    r"Prompt contains {N} tokens.{0,60}model with {L} maximum",
    r"maximum prompt length is {L} but the request contains {N}",
    r"prompt token count of {N} exceeds the limit of {L}",
    r"Request too large for.{0,200}tokens per min.{0,20}Limit {L}, Requested (?P<sum>[\d,]+)",
    r"input token count \({N}\) exceeds the maximum number of tokens allowed \({L}\)",
    r"input token count is {N} but model only supports up to {L}",
    r"input \({N} tokens\) is longer than the model's context length \({L} tokens",
    # SGLang, then TGI.
    r"maximum context length of {L} tokens.{0,80}: {N} tokens from the input messages and {O} tokens for the completion",
    r"Input length \({N} tokens\) exceeds the maximum allowed length \({L} tokens",
    r"max_new_tokens`? must be <= {L}\. Given: {N} `?inputs`? tokens and {O} ",
    r"inputs`? must have less than {L} tokens\. Given: {N}",
    r"(?:maximum number of tokens allowed|maximum context length is|maximum model length of) \(?{L}",
    r"context_length_exceeded|exceeds? the (?:available )?context (?:window|size)|exceed_context_size|prompt_too_long",
    r"(?:prompt|input) (?:is )?too long|too many total text bytes|reduce the length of the messages|maximum context length",
    # vLLM gives the output whatever room the input has left.
    r"max_tokens must be at least 1, got -\d",
    r"exceeded (?:max context length|model token limit)|context (?:window|length|size) (?:has been )?exceed",
)
_FIGURES = {"L": "limit", "N": "used", "O": "output"}
_TOO_MANY_BYTES = r"request_too_large|exceeds the maximum (allowed )?(size|number of bytes)|payload size exceeds|(entity|payload|body) (is )?too large|request_json_values_limit"

_TOO_LONG = r"': string too long. Expected a string with maximum length (\d+)"
# Each wording shows a field of the profile to be tighter than the profile has it. The value is the
# wording's number, or else 0.
_LIMITS = {
    "max_image_bytes": r"image exceeds .{0,40} bytes > (\d+)|image exceeds (?P<megabytes>\d+) MB",
    "many_images_side": r"many-image requests: (\d+)",
    # Some hosts count documents among the many.
    "many_images": r"many-image requests",
    "max_image_side": r"max allowed size: (\d+) pixels|max_side_length_pixels=(\d+)|patches.{0,40}limit of (?P<patches>\d+)",
    "max_media": r"Too much media: .{0,60}> (\d+)|too many images and documents: .{0,30}> (\d+)",
    "max_images": r"maximum number of images \((\d+)\)|At most ([1-9]\d*) image|"
    r"too many images.{0,60}?(?:up to|maximum(?: allowed)?(?: of|:| is)?) (\d+)",
    "max_pdf_pages": r"maximum of (\d+) PDF pages|pages which exceeds the supported page limit of (\d+)",
    "max_documents": r"more than (\d+) documents",
    "max_document_bytes": r"maximum document size is (?P<decoded_megabytes>\d+(?:\.\d+)?) ?MB",
    "max_messages": r"'(?:input|messages)': array too long. Expected an array with maximum length (\d+)",
    "max_tool_id_chars": rf"(?:call_id|tool_calls\[\d+\]\.id){_TOO_LONG}",
    "max_tool_name_chars": rf"(?:input|messages)\[\S*name{_TOO_LONG}|tool_use\.name: String should have at most (\d+)",
    "max_arguments_chars": rf"arguments{_TOO_LONG}",
    "max_text_chars": rf"(?:content|text|output){_TOO_LONG}",
    "max_cache_marks": r"maximum of (\d+) blocks with cache_control|allow prompt caching|"
    r"\b(?:system|tools)\.\d\S*cache_control: Extra",
    "media_in_results": r"Multimodal function responses are not supported",
    "image_urls": r"URL sources are not supported|image URLs are not (?:currently )?supported",
    "blank_text": r"must have a text parameter|text content blocks must|text field .{0,80} is blank",
    "adjacent_results": r"No tool output found|must be followed by tool messages",
    "unique_tool_ids": r"ids must be unique|duplicate (?:value for '?)?(?:tool.call.|call_)id",
    "checks_media_labels": r"but the image appears to be",
    "pdfs": r"unknown variant `(?:input_)?file`|support (?:documents|pdf|file input)|unsupported content\[\]\.type|"
    r"Unknown part type: file",
    "images": r"support (?:image|vision|multimodal)|only supported by certain models|"
    r"unknown variant `(?:image_url|input_image|image)`|not a multimodal model|"
    r"image input (?:modality )?is not (?:supported|enabled)|At most 0 image|content.{0,40}must be a string|"
    r"support the image (?:field|content)",
}
# These fields are tighter when they are on.
_DEMANDS = ("adjacent_results", "unique_tool_ids", "checks_media_labels")


class Overflow(NamedTuple):
    """What a refusal says of size, in the provider's tokens or in bytes."""

    limit: int = 0
    used: int = 0
    # Set if the output that was asked for counts against the limit too.
    output: int = 0
    in_bytes: bool = False


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def find(pattern: str, text: str) -> re.Match[str] | None:
    return re.search(pattern, text, re.IGNORECASE | re.MULTILINE)


def numbers_in(text: str) -> set[int]:
    found = re.findall(r"(?<![a-zA-Z0-9_=-])(\d{1,3}(?:,\d{3}){1,3}|\d{1,12})(?![a-zA-Z0-9_-])", text)
    return {int(digits.replace(",", "")) for digits in found}


def read_overflow(text: str, status: int, max_output: int) -> Overflow | None:
    """Reads a refusal that says "too large" in words that we know."""
    for wording in _OVERFLOWS:
        pattern = re.sub(r"\{([LNO])\}", lambda place: rf"(?P<{_FIGURES[place[1]]}>\d[\d,]{{0,15}})", wording)
        if found := find(pattern, text):
            figures = {
                name: int(digits.replace(",", "")[:12])
                for name, digits in found.groupdict().items()
                if digits
            }
            if both := figures.pop("sum", 0):
                figures["used"] = both - figures.setdefault("output", max_output if max_output < both else 0)
            elif not max_output:
                # vLLM names an output that it made up itself, as whatever room the input left.
                figures["output"] = 0
            return Overflow(**figures, in_bytes=False)
    if status != 413 and not find(_TOO_MANY_BYTES, text):
        return None
    stated = find(r"(?:size of|limit(?: of|:| is)?) (\d{1,12}) ?(?:(MB|MiB)|bytes)", text)
    # Whether a megabyte is decimal is not said, so the smaller is taken.
    return Overflow(int(stated[1]) * (1_000_000 if stated[2] else 1) if stated else 0, in_bytes=True)


def read_figures(text: str, tokens: int, size: int) -> Overflow | None:
    """Finds a count near the request's own and a smaller limit, in a refusal in any language."""
    stated = numbers_in(text)
    for own, spread, in_bytes in ((size, 1.15, True), (tokens, 2, False)):
        used = max((number for number in stated if own / spread <= number <= own * spread), default=0)
        if limit := max((number for number in stated if max(used // 50, 1000) <= number < used), default=0):
            return Overflow(limit, used, 0, in_bytes)
    return None


def read_limits(text: str) -> Iterator[tuple[str, int]]:
    """Yields each field of the profile that the refusal speaks of, with the value that it asks for."""
    for name, wording in _LIMITS.items():
        if found := find(wording, text):
            number = float(found[found.lastindex][:12]) if found.lastindex else name in _DEMANDS
            units = {
                "megabytes": number * 2**20,
                "decoded_megabytes": number * 4e6 / 3,
                "patches": number**0.5 // 1 * 32,
            }
            yield name, int(units.get(found.lastgroup or "", number))


def is_tighter(name: str, value: int, profile: Profile) -> bool:
    current = getattr(profile, name)
    if current is None or (profile.asks_first and name not in profile.told):
        return True
    return bool(value != current if isinstance(current, bool) else value < current)
