import argparse
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "build" / "fuzz"
# An input that takes longer is a finding.
PATIENCE_SECONDS = 10


def fuzz(name, seconds):
    """It never returns."""
    import atheris

    with atheris.instrument_imports(include=["fairlead"]):
        from tests.fuzz.targets import TARGETS

    check, seeds = TARGETS[name]
    corpus = FOLDER / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = {
        "max_total_time": seconds,
        "timeout": PATIENCE_SECONDS,
        "max_len": 8192,
        "artifact_prefix": f"{corpus}-",
        "verbosity": 0,
        "print_final_stats": 1,
    }
    atheris.Setup([name, str(corpus), *(f"-{key}={value}" for key, value in options.items())], check)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz")
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="default: all")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one saved input")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.here:
        fuzz(args.targets[0], args.seconds)

    from tests.fuzz.targets import TARGETS

    if unknown := set(args.targets) - set(TARGETS):
        parser.error(f"no target {', '.join(unknown)}: choose from {', '.join(TARGETS)}")
    failed = []
    for name in args.targets or TARGETS:
        print(f"== {name}", flush=True)
        if args.replay:
            TARGETS[name].check(args.replay.read_bytes())
        elif subprocess.call(
            [sys.executable, "-m", "tests.fuzz", name, "--here", f"--seconds={args.seconds}"]
        ):
            failed.append(name)
    return f"Findings in {', '.join(failed)}. The inputs are in {FOLDER}." if failed else 0


sys.exit(main())
