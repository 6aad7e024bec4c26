"""How long an audio or video file plays. Only headers are read, in a bounded number of steps.

tinytag reads MP3, FLAC, Ogg and AIFF. It misreads a WAV or an MP4 that was recorded to a stream, tells no
video track, and knows no AAC, AVI or WebM. The libraries that do are native code, which may not run in the
proxy, so those headers are read here.
"""

import io
import re
import struct
from dataclasses import dataclass
from itertools import islice

from fairlead.sanitizers.media.probe import iso_boxes


@dataclass(frozen=True, slots=True)
class Clip:
    seconds: float
    picture: bool = False
    sound: bool = True


# Nothing tells the length of a linked file. A low guess costs one refusal, and a high one costs history.
_LINKED_SECONDS = 10
# Bytes a second where the header is silent: 1 Mbit/s video, 128 kbit/s audio, 16-bit mono at 24 kHz.
_VIDEO_RATE, _AUDIO_RATE, _RAW_RATE = 125_000, 16_000, 48_000
_RAW = re.compile(r"pcm|l16|wav|aif")
# A header that promises more time than this many bytes a second could hold is wrong.
_LEAST_RATE = 10
_MAX_STEPS, _MAX_READS = 64, 5000
# How far from either end of a file a field is looked for.
_REACH = 1 << 17


def read_clip(data: bytes, mime: str) -> Clip | None:
    """Returns None if neither the bytes nor the declared type say audio or video. It never raises."""
    picture = mime.startswith("video/")
    declared = picture or mime.startswith("audio/")
    found = _SIGNATURES.match(data)
    # A bare frame's two bytes of sync are too few to overrule the declared type.
    if not declared and (found is None or found.lastgroup in ("aac", "mp3")):
        return None
    try:
        clip = _READERS[found.lastgroup or ""](data) if found else None
    except (struct.error, LookupError, ArithmeticError, ValueError):
        clip = None
    if clip and 0 < clip.seconds <= len(data) / _LEAST_RATE:
        return clip
    if not (clip or declared):
        return None
    picture = clip.picture if clip else picture
    rate = _VIDEO_RATE if picture else _RAW_RATE if _RAW.search(mime) else _AUDIO_RATE
    return Clip(len(data) / rate, picture)


def linked_clip(mime: str) -> Clip | None:
    """Guesses at a file that we know only by a link or an id."""
    return Clip(_LINKED_SECONDS, mime.startswith("video/")) if mime.startswith(("audio/", "video/")) else None


class _FewReads(io.BytesIO):
    """A file that ends early for a reader that takes too many steps."""

    reads = 0

    def read(self, size: int | None = -1) -> bytes:
        self.reads += 1
        return super().read(size) if self.reads <= _MAX_READS else b""


def _audio(data: bytes) -> Clip | None:
    from tinytag import TinyTag, TinyTagException  # Few requests hold audio.

    try:
        seconds = TinyTag.get(file_obj=_FewReads(data), tags=False).duration
    except TinyTagException:
        return None
    return Clip(seconds) if seconds else None


def _tagged(data: bytes) -> Clip | None:
    """Reads what follows an ID3 tag. tinytag takes that for MP3, but it may be AAC."""
    size = sum(byte << shift for byte, shift in zip(data[6:10], (21, 14, 7, 0), strict=True))
    found = _SIGNATURES.match(data, 10 + size)
    return _aac(data[found.start() :]) if found and found.lastgroup == "aac" else _audio(data)


def _wav(data: bytes) -> Clip:
    """tinytag believes the stated size, which a recorder that writes to a pipe leaves at 0 or the maximum."""
    (rate,) = struct.unpack_from("<I", data, data.index(b"fmt ", 12, _REACH) + 16)
    start = data.index(b"data", 12, _REACH) + 8
    (size,) = struct.unpack_from("<I", data, start - 4)
    return Clip(min(size or len(data), len(data) - start) / rate)


def _avi(data: bytes) -> Clip:
    microseconds, frames = struct.unpack_from("<I12xI", data, 32)
    return Clip(microseconds * frames / 1e6, True, data.find(b"auds", 0, _REACH) > 0)


def _boxes(data: bytes, span: tuple[int, int], *path: bytes) -> list[tuple[int, int]]:
    """Returns the boxes of the path's last type, inside the first of each type before it."""
    boxes = islice(iso_boxes(data, *span), _MAX_STEPS)
    spans = [(start, end) for kind, start, end in boxes if kind == path[0]]
    return _boxes(data, spans[0], *path[1:]) if spans and path[1:] else spans


def _after_times(data: bytes, at: int) -> tuple[int, int]:
    """Returns the two numbers that follow a header's dates, which are wider in its second version."""
    return struct.unpack_from(">20xIQ" if data[at] else ">12xII", data, at)


def _mp4(data: bytes) -> Clip:
    movie = _boxes(data, (0, len(data)), b"moov")[0]
    tracks = _boxes(data, movie, b"trak")[:8]
    kinds = {data[at + 8 : at + 12] for track in tracks for at, _ in _boxes(data, track, b"mdia", b"hdlr")}
    scale, ticks = _after_times(data, _boxes(data, movie, b"mvhd")[0][0])
    seconds = ticks / scale
    # The header of a fragmented file covers no more than its first fragment, unless it has this box.
    if whole := _boxes(data, movie, b"mvex", b"mehd"):
        seconds = _wide_or_narrow(data, whole[0][0]) / scale
    elif _boxes(data, movie, b"mvex"):
        seconds = _end_of_last_fragment(data, movie, tracks)
    return Clip(seconds, b"vide" in kinds, b"soun" in kinds)


def _wide_or_narrow(data: bytes, at: int) -> int:
    return int(struct.unpack_from(">4xQ" if data[at] else ">4xI", data, at)[0])


def _end_of_last_fragment(data: bytes, movie: tuple[int, int], tracks: list[tuple[int, int]]) -> float:
    """Returns when it starts, plus its samples, each taken to be as long as the first."""
    start = data.rindex(b"moof\0\0\0\x10mfhd") + 4
    fragment = _boxes(data, (start, len(data)), b"traf")[0]
    header, time, run = (_boxes(data, fragment, kind)[0][0] for kind in (b"tfhd", b"tfdt", b"trun"))
    flags, id = struct.unpack_from(">II", data, header)
    run_flags, samples = struct.unpack_from(">II", data, run)
    # Each flag that is set puts a field before the one that is wanted.
    if run_flags & 0x100:
        at = run + 8 + 4 * (run_flags & 0x5).bit_count()
    elif flags & 0x8:
        at = header + 8 + 8 * (flags & 0x1) + 2 * (flags & 0x2)
    else:
        at = {
            int.from_bytes(data[at + 4 : at + 8]): at + 12 for at, _ in _boxes(data, movie, b"mvex", b"trex")
        }[id]
    by_id = {_after_times(data, _boxes(data, track, b"tkhd")[0][0])[0]: track for track in tracks}
    scale, _ = _after_times(data, _boxes(data, by_id[id], b"mdia", b"mdhd")[0][0])
    ticks: int = _wide_or_narrow(data, time) + samples * int.from_bytes(data[at : at + 4])
    return ticks / scale


_CLUSTER = b"\x1f\x43\xb6\x75"
_TICK = re.compile(rb"\x2a\xd7\xb1([\x81-\x88])")
_DURATION = re.compile(rb"\x44\x89(?:\x84(.{4})|\x88(.{8}))", re.DOTALL)
_CODEC = re.compile(rb"\x86[\x83-\x9f]([AV])_")
# What follows a cluster's size: perhaps a checksum, then its time.
_CLUSTER_TIME = re.compile(rb"(?:\xbf\x84.{4})?\xe7([\x81-\x88])", re.DOTALL)


def _matroska(data: bytes) -> Clip:
    def number(field: re.Match[bytes]) -> int:
        return int.from_bytes(field.string[field.end() : field.end() + field[1][0] - 0x80])

    head = data[:8192].partition(_CLUSTER)[0]
    nanoseconds = number(tick) if (tick := _TICK.search(head)) else 1_000_000
    ticks = 0.0
    if duration := _DURATION.search(head):
        (ticks,) = struct.unpack(">f" if duration[1] else ">d", duration[1] or duration[2])
    if not ticks and (last := data.rfind(_CLUSTER, -16 * _REACH)) > 0:
        # A browser's recorder writes no duration, so the start of the last cluster stands in.
        time = _CLUSTER_TIME.match(data, last + 13 - data[last + 4].bit_length())
        ticks = number(time) if time else 0
    codecs = _CODEC.findall(head)
    return Clip(ticks * nanoseconds / 1e9, b"V" in codecs, b"A" in codecs or b"V" not in codecs)


def _aac(data: bytes) -> Clip:
    """A bare AAC stream states no length, so the rate of its first frames stands for the whole."""
    at, seconds = 0, 0.0
    for _ in range(4 * _MAX_STEPS):
        if at + 7 > len(data) or data[at] != 0xFF:
            break
        seconds += 1024 / _AAC_HERTZ[data[at + 2] >> 2 & 15]
        at += int.from_bytes(data[at + 3 : at + 6]) >> 5 & 0x1FFF
    return Clip(seconds * len(data) / at)


_AAC_HERTZ = (96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000, 7350)
_SIGNATURES = re.compile(
    rb"(?P<wav>(?:RIFF|RF64)....WAVE)"
    rb"|(?P<audio>FORM....AIF[FC]|fLaC|OggS)"
    rb"|(?P<tagged>ID3[\2-\4])"
    rb"|(?P<avi>RIFF....AVI )"
    rb"|(?P<mp4>....(?:ftyp|moov|mdat|wide))"
    rb"|(?P<matroska>\x1a\x45\xdf\xa3)"
    rb"|(?P<aac>\xff[\xf0\xf1\xf8\xf9])"
    rb"|(?P<mp3>\xff[\xe2\xe3\xf2\xf3\xfa\xfb])",
    re.DOTALL,
)
_READERS = {
    "wav": _wav,
    "audio": _audio,
    "mp3": _audio,
    "tagged": _tagged,
    "aac": _aac,
    "avi": _avi,
    "mp4": _mp4,
    "matroska": _matroska,
}
