import random

from fairlead.proxy.audit.stored import Blob, Entry, Purge, StoredRecord
from fairlead.proxy.audit.writing.spool import Spool, entries_in, entries_of, line_of


def entry_of(*sizes, caller="ann"):
    blobs = [Blob([b"[", memoryview(random.Random(size).randbytes(size)), b"\n"]) for size in sizes]
    record = StoredRecord("a", 1, caller=caller)
    return Entry(record, lists={1: b"\n"}, originals={"a": blobs[0], "b": blobs[1]}, whole={"c": blobs[2]})


def test_a_line_comes_back_whole_after_one_that_a_crash_cut_short():
    line = line_of(entry := entry_of(0, 10, 20))
    (found, empty), damaged = entries_in(line[:-3] + line + line_of(Entry(StoredRecord())))
    assert (found.record, found.lists, empty, damaged) == (
        entry.record,
        entry.lists,
        Entry(StoredRecord()),
        1,
    )
    assert list(map(bytes, found.blobs)) == list(map(bytes, entry.blobs))


def test_a_large_entry_is_a_file_that_is_read_in_chunks_purged_and_known_when_cut_short(tmp_path):
    spool, entry = Spool(tmp_path), entry_of(2_500_000, 5, 900_000)
    spool.add_bulk(entry)
    spool.add_bulk(entry_of(1, 2, 3, caller="bob"))
    assert spool.purge(Purge(2, "bob"), 1) == 1
    [file] = set(spool.files())
    with entries_of(file) as ([found], damaged):
        assert list(map(bytes, found.blobs)) == list(map(bytes, entry.blobs)) and not damaged
        assert max(len(chunk) for blob in found.blobs for chunk in blob.chunks()) == 1 << 20
    file.write_bytes(file.read_bytes()[:-1])
    with entries_of(file) as found:
        assert found == ([], 1)
