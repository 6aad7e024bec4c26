"""The digest shows each file once, as the agent's edits left it, and shows nothing else as a file's text."""

import pytest

from tests.budget.digests import digest_after, section, turn
from tests.standin.wire import WIRES

WIRE = WIRES["anthropic"]
SOURCE = "".join(f"setting_{n} = read_option({n})\n" for n in range(16))
OLD, NEW = "setting_3 = read_option(3)", "setting_3 = None"
READ = "Read", {"file_path": "src/a.py"}, SOURCE
SUCCESS = "Success. Updated the following files:\n" + "M /work/src/a.py\n" * 20


def patch(body, output=SUCCESS):
    return "apply_patch", {"input": f"*** Begin Patch\n{body}\n*** End Patch"}, output


def update(output=SUCCESS):
    return patch(f"*** Update File: /work/src/a.py\n@@\n-{OLD}\n+{NEW}", output)


def digest_of(*calls):
    return digest_after(WIRE, turn(WIRE, *calls), budget=5000, later=20)


@pytest.mark.parametrize(
    ("edit", "new"),
    [
        (update(), NEW),
        (("Edit", {"file_path": "/work/src/a.py", "old_string": OLD, "new_string": NEW}), NEW),
        (("Edit", {"file_path": "/work/src/a.py", "old_string": OLD, "new_string": ""}), ""),
    ],
)
def test_a_file_is_shown_once_with_its_edit_made(edit, new):
    excerpts = section(digest_of(READ, edit), "excerpts")
    assert excerpts.strip() == f"--- /work/src/a.py\n{SOURCE.replace(OLD, new)}".strip()


def test_a_patch_that_failed_changes_nothing():
    digest = digest_of(READ, update("apply_patch verification failed: Failed to find expected lines"))
    assert OLD in section(digest, "excerpts") and NEW not in digest
    assert section(digest, "files that were edited") == "/work/src/a.py (failed)"


def test_a_deleted_file_has_no_excerpt():
    assert section(digest_of(READ, patch("*** Delete File: /work/src/a.py")), "excerpts") is None


def test_the_index_holds_names_without_what_clings_to_them():
    output = "\x1b[31mParseFailure\x1b[0m ...baseOptions ...rest https://example.com/guide a/lib/util.py "
    index = section(digest_of(("Bash", {"command": "make"}, output * 9)), "paths and names")
    assert index.split() == ["example.com/guide", "lib/util.py", "ParseFailure", "baseOptions"]
