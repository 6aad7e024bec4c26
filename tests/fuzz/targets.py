from collections.abc import Callable, Iterable
from typing import NamedTuple

from tests.fuzz import files, replies, requests


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: Callable[[], Iterable[bytes]]


TARGETS = {
    "body": Target(requests.body, requests.bodies),
    "history": Target(requests.history, requests.choices),
    "split": Target(requests.splitting, requests.pairs),
    "data-url": Target(files.data_url, files.data_urls),
    "header": Target(files.header, files.files),
    "compression": Target(files.compression, files.archives),
    "opening": Target(replies.opening, replies.streams),
    "usage": Target(replies.usage, replies.streams),
    "refusal": Target(replies.refusal, replies.refusals),
}
