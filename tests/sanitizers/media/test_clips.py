import random
from struct import pack

import pytest

from fairlead.sanitizers.media.clips import Clip, read_clip
from tests.sanitizers.media import clips

WAV = clips.wav(12)
SOUND, PICTURE, BOTH = (False, True), (True, False), (True, True)
FILES = {
    "wav": (WAV, SOUND),
    "wav from a pipe": (WAV[:40] + b"\xff" * 4 + WAV[44:], SOUND),
    "wav with a comment": (WAV[:36] + b"LIST\3\0\0\0abc\0" + WAV[36:], SOUND),
    "mp3": (clips.mp3(12), SOUND),
    "mp3 with a count": (clips.mp3(12, counted=True), SOUND),
    "mp3 with a cover": (b"ID3\3\0\0\0\4\0\0" + b"\xff" * (4 << 14) + clips.mp3(12), SOUND),
    "aac": (clips.aac(12), SOUND),
    "aac with a title": (b"ID3\4\0\0\0\0\1\2" + bytes(130) + clips.aac(12), SOUND),
    "flac": (clips.flac(12), SOUND),
    "aiff": (clips.aiff(12), SOUND),
    "opus": (clips.ogg(12 * 48_000, b"OpusHead\1\1"), SOUND),
    "vorbis": (clips.ogg(12 * 8000, b"\1vorbis\0\0\0\0\1\x40\x1f\0\0"), SOUND),
    "m4a": (clips.mp4(12, [b"soun"]), SOUND),
    "mp4": (clips.mp4(12), BOTH),
    "mp4 in fragments": (
        clips.mp4(1, [b"vide"], clips.box(b"mvex", clips.box(b"mehd", (7200).to_bytes(8)))),
        PICTURE,
    ),
    "mp4 timed by its track": (clips.fragmented_mp4(pack(">II", 0, 7), pack(">II", 0, 50)), PICTURE),
    "mp4 timed by its fragment": (
        clips.fragmented_mp4(pack(">II8xI", 9, 7, 100), pack(">II", 0, 20)),
        PICTURE,
    ),
    "mp4 timed by its samples": (
        clips.fragmented_mp4(pack(">II", 0, 7), pack(">II4xI", 0x101, 4, 500)),
        PICTURE,
    ),
    "avi": (clips.avi(12), PICTURE),
    "webm": (clips.webm(12), PICTURE),
    "webm from a browser": (clips.webm(12, live=True), PICTURE),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("label", ["audio/wav", "video/mp4"])
def test_the_header_tells_the_duration_and_the_tracks_whatever_the_label(name, label):
    data, tracks = FILES[name]
    clip = read_clip(data, label)
    assert (clip.seconds, (clip.picture, clip.sound)) == (pytest.approx(12, abs=0.1), tracks)


@pytest.mark.parametrize(("label", "seconds"), [("audio/amr", 30), ("audio/pcm", 10), ("video/x-flv", 3.84)])
def test_a_file_with_no_known_header_is_guessed_at_a_usual_bitrate(label, seconds):
    assert read_clip(bytes(480_000), label).seconds == seconds


def test_a_header_that_promises_more_than_the_file_could_hold_is_not_believed():
    assert read_clip(clips.mp4(1_000_000), "video/mp4").seconds < 1


def test_an_unlabelled_file_is_a_clip_only_by_a_sure_signature():
    assert read_clip(WAV, "application/octet-stream") == Clip(12)
    assert read_clip(b"\xff\xfb" + bytes(999), "application/octet-stream") is None
    assert read_clip(b"OggS is how each page starts", "text/plain") is None


@pytest.mark.parametrize("name", FILES)
def test_damage_never_raises_nor_inflates(name):
    dice = random.Random(name)
    for _ in range(200):
        data = bytearray(FILES[name][0][: dice.choice([9, 30, 50, 4000])])
        for _ in range(3):
            data[dice.randrange(-min(len(data), 99), min(len(data), 60))] = dice.choice([0, 1, 128, 255])
        assert 0 < read_clip(bytes(data), "audio/mpeg").seconds <= len(data) / 10
