"""Audio and video files with real headers around silence."""

import io
import struct
import wave


def wav(seconds, hertz=8000):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, hertz, 0, "NONE", ""))
        writer.writeframes(bytes(2 * hertz * seconds))
    return file.getvalue()


def mp3(seconds, counted=False):
    """Frames of 24 ms at 32 kbit/s. With a count, the file is cut short so that only the count can tell."""
    header, frames = b"\xff\xfb\x14\x00", round(seconds / 0.024)
    if counted:
        return (
            header
            + bytes(32)
            + b"Xing\0\0\0\3"
            + frames.to_bytes(4)
            + (96 * frames).to_bytes(4)
            + bytes(2000)
        )
    return (header + bytes(92)) * frames


def aac(seconds):
    return (b"\xff\xf1\x60\x40\x04\x1f\xfc" + bytes(25)) * round(seconds * 16_000 / 1024)


def flac(seconds):
    return b"fLaC\x80\0\0\x22" + bytes(10) + (44_100 << 44 | 44_100 * seconds).to_bytes(8) + bytes(2000)


def aiff(seconds):
    rate = bytes.fromhex("400eac44000000000000")
    return b"FORM\0\0\0\0AIFFCOMM" + struct.pack(">IHIH", 18, 1, 44_100 * seconds, 16) + rate + bytes(2000)


def ogg(samples, first_packet):
    def page(position, packet, flags=0):
        return b"OggS\0" + struct.pack("<Bq12xBB", flags, position, 1, len(packet)) + packet

    first = page(0, first_packet.ljust(30, b"\0"), flags=2)
    return first + page(0, bytes(200)) * 10 + page(samples, b"\0", flags=4)


def avi(seconds):
    return b"RIFF\0\0\0\0AVI LIST\0\0\0\0hdrlavih8\0\0\0" + struct.pack("<I12xI2000x", 40_000, 25 * seconds)


def box(kind, *content):
    return (8 + sum(map(len, content))).to_bytes(4) + kind + b"".join(content)


def mp4(seconds, handlers=(b"vide", b"soun"), *more):
    tracks = [box(b"trak", box(b"mdia", box(b"hdlr", bytes(8), each))) for each in handlers]
    movie = box(b"moov", box(b"mvhd", struct.pack(">12xII", 600, 600 * seconds)), *tracks, *more)
    return box(b"ftyp", b"isom") + box(b"mdat", bytes(2000)) + movie


def fragmented_mp4(header, run):
    """Its last fragment starts at 10 s. `header` and `run` are what its two boxes hold."""
    media = box(b"mdia", box(b"mdhd", struct.pack(">12xII", 1000, 0)), box(b"hdlr", bytes(8), b"vide"))
    track = box(b"trak", box(b"tkhd", struct.pack(">12xII", 7, 0)), media)
    defaults = box(b"mvex", box(b"trex", struct.pack(">4xIII", 7, 1, 40)))
    last = box(b"traf", box(b"tfhd", header), box(b"tfdt", struct.pack(">4xI", 10_000)), box(b"trun", run))
    return mp4(0, (), track, defaults) + box(b"moof", box(b"mfhd", bytes(8)), last)


def webm(seconds, live=False):
    duration = b"" if live else b"\x44\x89\x88" + struct.pack(">d", seconds * 1000)
    last = b"\x1f\x43\xb6\x75\x01" + b"\xff" * 7 + b"\xe7\x83" + (seconds * 1000 * live).to_bytes(3)
    return b"\x1a\x45\xdf\xa3\x2a\xd7\xb1\x83\x0f\x42\x40" + duration + b"\x86\x85V_VP9" + last + bytes(2000)
