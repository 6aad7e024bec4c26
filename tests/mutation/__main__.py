import argparse
import gc
import importlib
import json
import sys
import zlib
from collections import Counter
from pathlib import Path

import pytest

from tests.mutation.mutants import loaded_functions, mutants_of
from tests.mutation.trial import Trials

FOLDER = Path("build/mutation")
VERDICTS, SURVIVORS = FOLDER / "verdicts.json", FOLDER / "survivors.txt"
SOURCES = ["sanitizers", "budget"]
TESTS = ["tests/sanitizers", "tests/budget", "tests/proxy/test_library.py"]
# It runs in worker processes, which no mutant reaches.
LEFT_OUT = Path("sanitizers/media/decoding")


def files_in(sources):
    files = (file for source in sources for file in ([source] if source.is_file() else source.rglob("*.py")))
    return sorted(file for file in files if LEFT_OUT not in file.parents)


class Run:
    """A pytest plugin that takes over once the tests are collected."""

    def __init__(self, args):
        self.args = args
        self.verdicts = json.loads(VERDICTS.read_text()) if args.again else {}

    def chosen(self, mutant):
        if self.args.again:
            return self.verdicts.get(mutant.name, "killed") != "killed"
        return zlib.crc32(mutant.name.encode()) % 100 < self.args.percent

    def pytest_runtestloop(self, session):
        if session.testsfailed:
            raise session.Failed("some tests could not be collected")
        files = files_in(self.args.sources)
        for file in files:
            importlib.import_module(
                ".".join(["fairlead", *file.with_suffix("").parts]).removesuffix(".__init__")
            )
        functions = loaded_functions()
        # Or each fork would copy the whole heap when it first collects garbage.
        gc.freeze()
        tests = [test for test in session.items if "provider" not in test.fixturenames]
        trials = Trials(tests, self.args.seconds)
        print(f"{len(trials.costs)} of {len(session.items)} tests are quick and need no server.", flush=True)
        with SURVIVORS.open("w", buffering=1) as survivors:
            for file in files:
                tally = Counter()
                for mutant in filter(self.chosen, mutants_of(file)):
                    if code := mutant.code():
                        function = functions[file.resolve(), mutant.function]
                        verdict = self.verdicts[mutant.name] = trials.verdict(mutant, function, code)
                        tally[verdict] += 1
                        if verdict != "killed":
                            print(f"{file}:{mutant.line} {verdict}\n{mutant.diff()}", file=survivors)
                VERDICTS.write_text(json.dumps(self.verdicts))
                print(file, dict(tally), flush=True)
        print(f"{dict(Counter(self.verdicts.values()))} of {len(self.verdicts)}. See {SURVIVORS}.")
        return True


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.mutation")
    parser.add_argument("sources", nargs="*", type=Path, default=list(map(Path, SOURCES)), metavar="PATH")
    parser.add_argument("--tests", nargs="+", default=TESTS, metavar="PATH")
    parser.add_argument("--percent", type=int, default=100, help="a sample, the same in every run")
    parser.add_argument("--seconds", type=float, default=1, help="of CPU, after which a mutant has survived")
    parser.add_argument("--again", action="store_true", help="only the mutants that are not yet killed")
    args = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    return pytest.main(["-q", "-n0", "-p", "no:cacheprovider", *args.tests], plugins=[Run(args)])


sys.exit(main())
