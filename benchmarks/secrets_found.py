"""How many made-up secrets are masked, and how many false alarms real source and conversations raise.

    uv run python benchmarks/secrets_found.py [--show] [FOLDER | CONVERSATIONS.jsonl.xz ...]

A folder's text files are taken to hold no secret, and so is each line of a file, which is an object with
Anthropic `messages`. A value counts once for each file or conversation in which it is masked.
"""

import argparse
import json
import lzma
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fairlead.proxy import Result, repair

sys.path.append(str(Path(__file__).parents[1]))

from tests.made_up import SURROUNDINGS, MadeUp

_SAMPLES, _MOST_ALARMS_A_MB = 10, 0.3
# Nobody reads these, and they would only dilute the count.
_BUILT = re.compile(r"\.min\.|\.map$|\.svg$|/RECORD$")
_LARGEST_FILE = 500_000


def _masked(messages: list[object]) -> Result:
    return repair({"messages": messages}, "anthropic", mode="report", secrets="mask", secrets_key="benchmark")


def _misses() -> tuple[Counter[str], int]:
    misses, count = Counter[str](), 0
    for seed in range(_SAMPLES):
        made = MadeUp(seed)
        cases = [
            (name, key, form.format(key)) for name, key in made.tokens().items() for form in SURROUNDINGS
        ]
        for name, value, text in cases + [(name, *case) for name, case in made.settings().items()]:
            seen = json.loads(_masked([{"role": "user", "content": text}]).body)["messages"][0]["content"]
            misses[name] += value[-8:] in seen
            count += 1
    return +misses, count


def _conversations(path: Path) -> Iterator[tuple[str, list[object], int]]:
    """Yields each with its name and its size. A folder's files are read one by one."""
    if path.is_file():
        for line in lzma.decompress(path.read_bytes()).splitlines():
            yield path.name, json.loads(line)["messages"], len(line)
    for file in sorted(path.rglob("*")):
        if file.is_file() and not _BUILT.search(str(file)) and (size := file.stat().st_size) < _LARGEST_FILE:
            with suppress(UnicodeDecodeError):
                yield str(file), [{"role": "user", "content": file.read_text("utf-8")}], size


def main(paths: list[Path], show: bool) -> int:
    if not paths:
        misses, count = _misses()
        print(f"{count - misses.total()} of {count} made-up secrets masked. Missed: {dict(misses)}")
    totals: Counter[str] = Counter()
    for path in paths:
        own: Counter[str] = Counter()
        for name, messages, size in _conversations(path):
            result = _masked(messages)
            alarms = {change.replacement for change in result.changes if change.rule == "secret"}
            own.update(alarms=len(alarms), size=size)
            for placeholder in sorted(alarms) if show else ():
                place = re.search(f".{{0,50}}{placeholder}.{{0,20}}", result.body.decode())[0]
                line = json.loads(result.restore(json.dumps({"text": place}).encode()))["text"]
                print(f"  {name[-40:]}: {placeholder.split('_')[1]}: {line}")
        print(f"{path.name:<45}{own['size'] / 1e6:>6.1f} MB{own['alarms']:>5} false alarms")
        totals += own
    if paths:
        print(f"{totals['alarms'] / totals['size'] * 1e6:.2f} in each of {totals['size'] / 1e6:.0f} MB")
    return totals["alarms"] > _MOST_ALARMS_A_MB * totals["size"] / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--show", action="store_true", help="print each false alarm")
    sys.exit(main(**vars(parser.parse_args())))
