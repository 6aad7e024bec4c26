"""What each family of models charges for images, PDF pages, audio and video.

A provider scales an image first and bills what is left. It bills a clip by its duration, never by its bytes.
"""

from math import ceil, sqrt

from fairlead.sanitizers.media.clips import Clip
from fairlead.sanitizers.profiles import ImagePricing

# For an image that we know only by a link or an id: a laptop's screen.
_TYPICAL = 1440, 900
# Tokens for a second of sound, and for a frame. Providers look at one frame a second.
_RATES = {"gemini-crops": (25, 258), "gemini-tiles": (32, 263), "gemini": (25, 70)}
_OTHER_RATES = 10, 263


def image_tokens(width: int, height: int, pricing: ImagePricing, detail: str = "") -> int:
    if not (width and height):
        width, height = _TYPICAL
    match pricing:
        case "claude":
            return _patches(width, height, patch=28, longest=1568, most=1568)
        case "claude-large":
            return _patches(width, height, patch=28, longest=2576, most=4784)
        case "openai-patches":
            longest, most = {"low": (512, 256), "high": (2048, 2500)}.get(detail, (6000, 10_000))
            return ceil(1.2 * _patches(width, height, patch=32, longest=longest, most=most))
        case "openai-tiles":
            scale = min(1, 2048 / max(width, height), 768 / min(width, height))
            return (
                85 if detail == "low" else 85 + 170 * ceil(width * scale / 512) * ceil(height * scale / 512)
            )
        case "gemini-crops":
            # The whole picture, and crops of two thirds of its shorter side.
            side = min(max(min(width, height) * 2 // 3, 256), 768)
            crops = 0 if max(width, height) <= 384 else ceil(width / side) * ceil(height / side)
            return 258 * (1 + min(crops, 12))
        case "gemini-tiles":
            return 258 * min(ceil(width / 768), 4) * min(ceil(height / 768), 4)
        case "gemini":
            return 1120
        case "llama":
            tiles = min(ceil(width / 336) * ceil(height / 336), 16)
            return 145 * (tiles + (tiles > 1))
        case "mistral":
            return _patches(width, height, patch=28, longest=1540, most=3025)


def page_tokens(pricing: ImagePricing) -> int:
    """Gemini charges a page as a picture. The others read its text and look at it too."""
    prices = {"gemini": 560, "gemini-tiles": 258, "gemini-crops": 258, "claude": 2300, "claude-large": 3000}
    return prices.get(pricing, 1200)


def _patches(width: int, height: int, patch: int, longest: int, most: int) -> int:
    scale = min(1, longest / max(width, height), sqrt(most * patch * patch / (width * height)))
    return min(most, ceil(width * scale / patch) * ceil(height * scale / patch))


def clip_tokens(clip: Clip, pricing: ImagePricing) -> int:
    second, frame = _RATES.get(pricing, _OTHER_RATES)
    # Voxtral pads its audio to a multiple of 30 seconds.
    sound = 375 * ceil(clip.seconds / 30) if pricing == "mistral" else ceil(second * clip.seconds)
    return sound * clip.sound + frame * max(round(clip.seconds), 1) * clip.picture
