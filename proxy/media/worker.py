"""The decoder process, the only one in which native decoders run. It ends when its input does.

Before it reads its first file, it gives up as many rights as the system allows.
"""

import ctypes
import os
import signal
import struct
import sys
from contextlib import suppress
from importlib import import_module

import msgspec
import PIL

from fairlead.proxy.media.pool import receive, send
from fairlead.sanitizers.media.jobs import NO_DECODER, OUT_OF_MEMORY, Job, UnusableFile

_IMAGES = "fairlead.sanitizers.media.image_decoder"
_PDFS = "fairlead.sanitizers.media.pdf_decoder"
# Loaded up front, while their files can still be read wherever they are installed.
_DECODERS = (_IMAGES, _PDFS, "PIL.BmpImagePlugin", "PIL.PngImagePlugin", "pi_heif")
_NICENESS = 5

# Landlock, from Linux 5.13. Its calls have the same numbers on every common processor.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_NO_NEW_PRIVILEGES = 38
_FILE_RIGHTS, _READ_RIGHTS, _TCP_RIGHTS, _SIGNALS_AND_SOCKETS = 0x1FFF, 0b1100, 0b11, 0b11
# Libraries, and the fonts that an SVG's text is drawn in.
_READABLE = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/nix/store"),
    *(f"{sys.prefix}/lib", f"{sys.base_prefix}/lib"),
    # Pillow loads its parts as it needs them, and `pip install --user` puts it outside those folders.
    *PIL.__path__,
    *("/usr/share", "/usr/local/share/fonts", "/etc/fonts", "/var/cache/fontconfig"),
)


def main(memory_bytes: int, cpu_seconds: float) -> None:
    # A library that prints must not write into the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    limit_resources(memory_bytes)
    for module in _DECODERS:
        with suppress(ImportError, OSError):  # The others still work.
            import_module(module)
    lock_down()
    with suppress(EOFError, BrokenPipeError):
        while True:
            job = msgspec.msgpack.decode(receive(sys.stdin.buffer), type=Job)
            if sys.platform != "win32":
                # Nothing handles the signal, so it ends the process even inside native code.
                signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
            send(replies, _answer(job))


def _answer(job: Job) -> object:
    try:
        decoder = import_module(_IMAGES if job.task.endswith("_image") else _PDFS)
        return getattr(decoder, job.task)(job.data, *job.arguments)
    except UnusableFile as error:
        return error.reason
    except MemoryError:
        return OUT_OF_MEMORY
    except (ImportError, OSError):
        return NO_DECODER


def limit_resources(memory_bytes: int) -> None:
    if sys.platform == "win32":
        return
    import resource

    os.nice(_NICENESS)
    limits = {resource.RLIMIT_DATA: memory_bytes, resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: 0}
    for kind, limit in limits.items():
        with suppress(ValueError, OSError):  # A tighter limit is in force, or the system has none.
            resource.setrlimit(kind, (limit, limit))
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # If the machine runs out of memory, it takes us and spares the proxy.


def lock_down() -> bool:
    """Gives up the user's files, the proxy's memory and TCP, for good. False if the kernel can't do that."""
    if sys.platform != "linux":
        return False
    libc = ctypes.CDLL(None)

    def call(*arguments: int | bytes) -> int:
        return int(libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)))

    version = call(_CREATE_RULESET, 0, 0, _ASK_VERSION)
    denied = struct.pack(
        "=QQQ", _FILE_RIGHTS, _TCP_RIGHTS if version >= 4 else 0, _SIGNALS_AND_SOCKETS if version >= 6 else 0
    )
    ruleset = call(_CREATE_RULESET, denied, len(denied), 0)
    if ruleset < 0:
        return False
    for path in _READABLE:
        with suppress(OSError):
            folder = os.open(path, os.O_PATH)
            call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", _READ_RIGHTS, folder), 0)
            os.close(folder)
    libc.prctl(*map(ctypes.c_ulong, (_NO_NEW_PRIVILEGES, 1, 0, 0, 0)))
    locked = call(_RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)
    return locked


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
