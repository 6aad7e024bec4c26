import base64
import io

from PIL import Image


def text_of(result):
    assert not result.is_error, result.content
    return result.content[0].text


def error_of(result):
    assert result.is_error, result.content
    return result.content[0].text


def images_of(result):
    assert not result.is_error, result.content
    blocks = [block for block in result.content if block.type == "image"]
    images = [Image.open(io.BytesIO(base64.b64decode(block.data))) for block in blocks]
    assert [image.get_format_mimetype() for image in images] == [block.mime_type for block in blocks]
    return images
