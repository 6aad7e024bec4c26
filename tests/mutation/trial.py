"""Runs collected tests in forked processes, so that no mutant and no memo outlives its trial."""

import os
import pickle
import resource
import signal
import time
from collections import Counter, defaultdict
from pathlib import Path

import coverage
from _pytest.runner import runtestprotocol

# A mutant that needs more has made a loop endless.
PATIENCE_SECONDS = 5
MEMORY_BYTES = 3 << 30


def _forked(work, *arguments):
    """What `work` returns, or None if its process died."""
    read, write = os.pipe()
    if not (child := os.fork()):
        try:
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
            with open(write, "wb") as pipe:
                pipe.write(pickle.dumps(work(*arguments)))
        finally:
            os._exit(0)
    os.close(write)
    with open(read, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(answer) if answer else None


def _passes(test):
    # Wording a failure takes pytest longer than most tests take.
    test.repr_failure = lambda *_, **__: ""
    return not any(report.failed for report in runtestprotocol(test, log=False))


def _trace(test, most_seconds):
    signal.setitimer(signal.ITIMER_PROF, most_seconds)
    tracer = coverage.Coverage(data_file=None, config_file=False, include=["*/sanitizers/*", "*/budget/*"])
    tracer.set_option("run:disable_warnings", ["no-data-collected"])
    with tracer.collect():
        # By the clock, so that starting a media worker counts.
        start = time.perf_counter()
        passed = _passes(test)
        seconds = time.perf_counter() - start
    data = tracer.get_data()
    return passed, seconds, {Path(file).resolve(): data.lines(file) for file in data.measured_files()}


class Trials:
    def __init__(self, tests, seconds):
        self.seconds, self.costs, self.reaching = seconds, {}, defaultdict(list)
        self.kills = Counter()
        for test in tests:
            # A test that would use up a mutant's time by itself is left out. Tracing doubles its time.
            if not (traced := _forked(_trace, test, 2 * seconds)):
                continue
            passed, self.costs[test], files = traced
            if not passed:
                raise SystemExit(f"{test.nodeid} fails with no mutant")
            for path, lines in files.items():
                for line in lines:
                    self.reaching[path, line].append(test)

    def verdict(self, mutant, function, code):
        """Whether it was killed, survived, or is unreached by any test."""
        tests = self._likeliest(mutant, function)
        if not tests:
            return "unreached"
        passed = _forked(self._try, tests, function, code)
        if passed is None:
            return "killed"
        if passed < 0:
            return "survived"
        self.kills.update([(tests[passed], mutant.path), (tests[passed], mutant.path, mutant.function)])
        return "killed"

    def _likeliest(self, mutant, function):
        # Within a long expression, not every line is one that runs.
        lines = [line for *_, line in function.__code__.co_lines() if line and line <= mutant.line]
        path = mutant.path.resolve()
        tests = self.reaching.get((path, mutant.line)) or self.reaching[path, max(lines, default=0)]
        cases, odds = Counter(), {}
        for test in sorted(tests, key=self.costs.get):
            # Another case of the same test is less likely to tell anything new.
            cases[test.function] += 1
            kills = self.kills[test, mutant.path] + 10 * self.kills[test, mutant.path, mutant.function]
            odds[test] = (kills + cases[test.function] ** -0.5) / self.costs[test]
        return sorted(odds, key=odds.get, reverse=True)

    def _try(self, tests, function, code):
        """The index of the test that failed, or -1."""
        function.__code__ = code
        for index, test in enumerate(tests):
            signal.setitimer(signal.ITIMER_PROF, PATIENCE_SECONDS + 2 * self.costs[test])
            if not _passes(test):
                return index
            if time.process_time() > self.seconds:
                break
        return -1
