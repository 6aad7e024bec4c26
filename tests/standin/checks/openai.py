"""What Chat Completions and Responses have in common."""

import json
import math
import re

from tests.standin.checks import files
from tests.standin.checks.base import BaseCheck
from tests.standin.refusal import Refusal, require

MAX_TEXT = 10_485_760
_DATA_URL = re.compile(r"data:([^;,]*);base64,(.*)", re.DOTALL)


class OpenAICheck(BaseCheck):
    BAD_IMAGE = BAD_IMAGE_CODE = None

    def fields(self, path, value, required, optional=""):
        for name in required.split():
            require(
                name in value,
                f"Missing required parameter: '{path}.{name}'.",
                code="missing_required_parameter",
                param=f"{path}.{name}",
            )
        for key in self.unknown_keys(value, f"{required} {optional}".split()):
            raise Refusal(
                f"Unknown parameter: '{path}.{key}'.", code="unknown_parameter", param=f"{path}.{key}"
            )

    def typed(self, path, value, kind, name):
        require(
            isinstance(value, kind),
            f"Invalid type for '{path}': expected {name}.",
            code="invalid_type",
            param=path,
        )

    def string(self, path, value, longest=MAX_TEXT, empty=True):
        self.typed(path, value, str, "a string")
        require(
            value or empty,
            f"Invalid '{path}': empty string. Expected a string with minimum length 1, but got an empty string "
            "instead.",
            code="empty_string",
            param=path,
        )
        require(
            len(value) <= longest,
            f"Invalid '{path}': string too long. Expected a string with maximum length {longest}, but got a "
            f"string with length {len(value)} instead.",
            code="string_above_max_length",
            param=path,
        )
        return value

    def array(self, path, value, longest=math.inf, empty=True):
        self.typed(path, value, list, "an array")
        require(
            value or empty,
            f"Invalid '{path}': empty array. Expected an array with minimum length 1, but got an empty array "
            "instead.",
            code="empty_array",
            param=path,
        )
        require(
            len(value) <= longest,
            f"Invalid '{path}': array too long. Expected an array with maximum length {longest}, but got an "
            f"array with length {len(value)} instead.",
            code="array_above_max_length",
            param=path,
        )
        return value

    def one_of(self, path, value, values):
        *most, last = (f"'{each}'" for each in values)
        listed = f"{', '.join(most)}{',' * (len(most) > 1)} and {last}" if most else last
        require(
            value in values,
            f"Invalid value: '{value}'. Supported values are: {listed}.",
            code="invalid_value",
            param=path,
        )

    def tool_name(self, path, name):
        require(
            re.fullmatch("[a-zA-Z0-9_-]+", self.string(path, name, empty=False)),
            f"Invalid '{path}': string does not match pattern. Expected a string that matches the pattern "
            "'^[a-zA-Z0-9_-]+$'.",
            code="invalid_value",
            param=path,
        )

    def arguments(self, path, text, longest=MAX_TEXT):
        self.string(path, text, longest)
        try:
            json.loads(text)
        except ValueError as error:
            require(self.quirks.server != "vllm", str(error))
            require(self.quirks.server != "llama.cpp", "Failed to parse tool call arguments as JSON", 500)

    def image(self, path, role, url, call_id=""):
        self.typed(path, url, str, "a string")
        if url.startswith(("https://", "http://")):
            require("unreachable" not in url, f"Error while downloading {url}.", code="invalid_image_url")
            self.seen.add(role, "url", url, id=call_id)
            return
        data = self.data_url(path, url, "an image", lambda mime: mime.startswith("image/"))
        picture = files.picture(data)
        require(picture and picture.mime in files.WEB_IMAGES, self.BAD_IMAGE, code=self.BAD_IMAGE_CODE)
        patches = picture.patches(32)
        require(
            patches <= 30_000,
            f"The image you provided requires {patches} patches after processing, exceeding the limit of 30000. "
            "Please resize the image and try again.",
        )
        self.seen.add(role, "image", data=data, id=call_id, tokens=math.ceil(min(patches, 2500) * 1.2))

    def file(self, path, role, file, call_id="", only_pdf=False):
        if reference := file.get("file_id") or file.get("file_url"):
            self.seen.add(role, "url", reference, id=call_id)
            return
        for name in ("file_data", "filename"):
            require(file.get(name), f"Missing required parameter: '{path}.{name}'.", param=f"{path}.{name}")
        url, pdf = file["file_data"], "application/pdf"
        data = self.data_url(f"{path}.file_data", url, f"an {pdf}", lambda mime: mime == pdf or not only_pdf)
        pages = files.pdf_pages(data) if url.startswith(f"data:{pdf}") else 1
        require(pages, "The file you uploaded is badly formatted or corrupted.", code="invalid_file")
        require(
            len(data) <= 50 * files.MIB, "The file exceeds the limit of 50 MB.", code="file_above_max_size"
        )
        self.seen.add(role, "document", data=data, id=call_id, tokens=pages * files.PAGE_TOKENS)

    def data_url(self, path, url, kind, takes):
        def expect(condition, got):
            message = f"Invalid '{path}'. Expected a base64-encoded data URL with {kind} MIME type "
            example = "(e.g. 'data:image/png;base64,aW1nIGJ5dGVzIGhlcmU=')"
            require(condition, f"{message}{example}, but got {got}.", code="invalid_value", param=path)

        match = _DATA_URL.fullmatch(url)
        expect(match, "a value without the 'data:' prefix or the ';base64' separator")
        expect(takes(match[1]), f"unsupported MIME type '{match[1]}'")
        expect(match[2], "empty base64-encoded bytes")
        data = files.decode(match[2])
        expect(data, "an invalid base64-encoded value")
        return data

    def image_total(self):
        limit = self.quirks.max_images or (50 if self.quirks.host == "azure" else 1500)
        require(
            len(self.seen.images) <= limit,
            f"At most {limit} image(s) may be provided in one request."
            if self.quirks.server == "vllm"
            else f"Exceeded maximum number of images ({limit}) allowed in the request.",
        )
