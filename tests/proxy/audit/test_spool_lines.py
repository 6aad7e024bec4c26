import random

import pytest

from fairlead.proxy.audit.entries import Entry
from fairlead.proxy.audit.writing.spool import entries_in, line_of


@pytest.mark.parametrize("sizes", [(), (0,), (10, 20), (900_000, 5, 900_000)], ids=str)
def test_an_entry_of_any_size_comes_back_whole_after_one_that_a_crash_cut_short(sizes):
    originals = {f"hash {number}": random.Random(number).randbytes(size) for number, size in enumerate(sizes)}
    entry = Entry({"request_id": "a"}, lists={1: b"\n"}, originals=originals)
    line = line_of(entry)
    assert entries_in(line[:-3] + line + line_of(Entry({}))) == ([entry, Entry({})], 1)
