"""The media worker: the only process in which native decoders run. It ends when its input does."""

import os
import signal
import sys
from contextlib import suppress
from importlib import import_module

import msgspec

from fairlead.proxy.media.confine import limit_resources, lock_down
from fairlead.proxy.media.wire import Job, Reply, receive, send
from fairlead.sanitizers.media.refusals import NO_DECODER, OUT_OF_MEMORY, UnusableFile

# Loaded up front, while their files can still be read wherever they are installed.
_DECODERS = (
    *("fairlead.sanitizers.media.decoding.images", "fairlead.sanitizers.media.decoding.pdfs"),
    *("PIL.BmpImagePlugin", "pi_heif"),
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


def _answer(job: Job) -> Reply:
    try:
        return _convert_image(job) if job.task.endswith("_image") else _convert_pdf(job)
    except UnusableFile as error:
        return Reply(unusable=error.reason)
    except MemoryError:
        return Reply(unusable=OUT_OF_MEMORY)
    except (ImportError, OSError):
        return Reply(unusable=NO_DECODER)


def _convert_image(job: Job) -> Reply:
    from fairlead.sanitizers.media.decoding import images

    if job.limits is not None:
        return Reply(picture=images.fit_image(job.data, job.limits))
    images.check_image(job.data)
    return Reply()


def _convert_pdf(job: Job) -> Reply:
    from fairlead.sanitizers.media.decoding import pdfs

    if job.task == "inspect_pdf":
        return Reply(facts=pdfs.inspect_pdf(job.data))
    if job.task == "first_pages":
        return Reply(pdf=pdfs.first_pages(job.data, job.pages))
    return Reply(text=pdfs.pdf_text(job.data))


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
