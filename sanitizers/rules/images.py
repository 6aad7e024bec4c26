"""Images that are damaged, too large, or of a type that the target does not take."""

import pybase64

from fairlead.sanitizers.media.attachments import bytes_of
from fairlead.sanitizers.media.jobs import ImageLimits, Unusable
from fairlead.sanitizers.model.message import Has
from fairlead.sanitizers.model.parts import Attachment, Part
from fairlead.sanitizers.rules.rule import (
    Context,
    Edit,
    Surroundings,
    history_rule,
    omitted,
    part_rule,
    repaired,
)

_PLAIN_IMAGES = frozenset({"image/png", "image/jpeg"})


@part_rule(
    Attachment,
    errors=(
        "Could not process image",
        "Unable to process input image.",
    ),
)
def corrupt_image(part: Attachment, where: Surroundings) -> Edit | None:
    """Decodes an image that looks cut off or damaged, and puts a placeholder there if it is."""
    return verify_images.fix(part, where) if part.suspect else None


@part_rule(
    Attachment,
    on_refusal=r"(not|unable to) process (input )?image|valid image|image is not valid|image_parse_error|invalid_image|unsupported image|load image",
    errors=(
        "Could not process image",
        "The image data you provided does not represent a valid image.",
        "Provided image is not valid",
    ),
)
def verify_images(part: Attachment, where: Surroundings) -> Edit | None:
    """Decodes every image, to find the damaged one that a refusal did not name."""
    if part.kind != "image" or not part.data or part.problem:
        return None
    fault = where.media.check_image(bytes_of(part))
    return omitted(part, "image", fault.why) if fault and not fault.our_fault else None


@part_rule(
    Attachment,
    limits=("image_types", "max_image_side", "max_image_bytes"),
    errors=(
        "Input should be 'image/jpeg', 'image/png', 'image/gif' or 'image/webp'",
        "image exceeds 10 MB maximum",
        "At least one of the image dimensions exceed max allowed size: 8000 pixels",
        "You uploaded an unsupported image.",
        "The image you provided requires N patches after processing, exceeding the limit of 30000.",
    ),
)
def convert_image(part: Attachment, where: Surroundings) -> Edit | None:
    """Converts an image to a type that the target takes, and scales down one with too many bytes or pixels."""
    return _fit(part, where, where.profile.image_types, where.profile.max_image_side)


@part_rule(
    Attachment,
    group="spelling",
    on_refusal=r"image/(gif|webp|avif|hei[cf])|image (type|format)|load image",
    errors=(
        "Failed to load image or audio file",
        "Unsupported MIME type: image/gif",
    ),
)
def plain_images(part: Attachment, where: Surroundings) -> Edit | None:
    """Converts an image to PNG or JPEG, for servers that read nothing else."""
    return (
        None if part.mime in _PLAIN_IMAGES else _fit(part, where, _PLAIN_IMAGES, where.profile.max_image_side)
    )


@part_rule(
    Attachment,
    dialects=("chat", "responses"),
    on_refusal=r"unsupported image|represent a valid image|animated",
    errors=(
        "You uploaded an unsupported image.",
        "The image data you provided does not represent a valid image.",
    ),
)
def animated_gif(part: Attachment, where: Surroundings) -> Edit | None:
    """Sends the first frame of an animated GIF, where only still ones are taken."""
    if part.mime != "image/gif":
        return None
    edit = _fit(part, where, where.profile.image_types - {"image/gif"}, None)
    # Only an animation loses anything as a PNG.
    if edit and edit.lossy and edit.action == "repaired":
        return edit._replace(reason="this provider takes no animation; its first frame was sent")
    return None


@history_rule(
    limits=("many_images", "many_images_side"),
    errors=(
        "At least one of the image dimensions exceed max allowed size for many-image requests: 3000 pixels",
    ),
)
def many_images(context: Context) -> None:
    """Scales images down to the tighter limit that holds when a request has many of them."""
    where, side = context.where, context.profile.many_images_side
    holders = context.holding(Has.ATTACHMENT)
    if side and sum(message.facts.images for message in holders) > context.profile.many_images:
        large = [message for message in holders if message.facts.longest_side > side]
        context.replace_parts(large, lambda part: _fit(part, where, where.profile.image_types, side))


def _fit(part: Part, where: Surroundings, types: frozenset[str], max_side: int | None) -> Edit | None:
    profile = where.profile
    if not isinstance(part, Attachment) or part.kind != "image" or not part.data or part.problem:
        return None
    if part.mime not in types:
        why = f"this provider takes no {part.mime}"
    elif max_side and max(part.width, part.height) > max_side:
        why = f"a side was over {max_side} pixels"
    elif profile.max_image_bytes and len(part.data) > profile.max_image_bytes:
        why = f"it was over {profile.max_image_bytes} bytes of base64"
    else:
        return None
    picture = where.media.fit_image(bytes_of(part), ImageLimits(types, max_side, profile.max_image_bytes))
    if isinstance(picture, Unusable):
        return omitted(part, "image", f"{why}, and {picture.why}")
    data = pybase64.b64encode_as_string(picture.data)
    new = part.edit(data=data, mime=picture.mime, width=picture.width, height=picture.height, suspect=False)
    return repaired(new, f"{why}; now {picture.mime}, {picture.width}×{picture.height}", picture.lossy)
