"""Prints the figures as Markdown tables."""

from collections.abc import Iterable, Mapping, Sequence

from compare import Requests, Streams
from targets import Target


def figure(value: float) -> str:
    """About three digits."""
    return f"{value:,.{0 if abs(value) >= 100 or not value else 1 if abs(value) >= 10 else 2}f}"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = (f"| {' | '.join(row)} |" for row in rows)
    print(
        f"\n{title}\n", f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines, sep="\n", flush=True
    )


def by_row(title: str, corner: str, columns: Mapping[str, Mapping[str, float]]) -> None:
    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = (
        [name, *(figure(column[name]) if name in column else "" for column in columns.values())]
        for name in names
    )
    table(title, [corner, *columns], rows)


def requests(title: str, measured: Requests) -> None:
    about = f"{measured.body_bytes / 1000:,.0f} KB, {measured.messages:,.0f} messages"
    columns = {
        "CPU, ms": measured.cpu_ms,
        "added p50, ms": measured.added_p50_ms,
        "added p99, ms": measured.added_p99_ms,
    }
    by_row(f"{title} ({about}; json.loads takes {figure(measured.json_loads_ms)} ms)", "through", columns)


def streams(measured: Streams) -> None:
    columns = {"CPU an event, µs": measured.cpu_us_an_event, "events a second": measured.events_a_second}
    by_row("streams", "through", columns)


def targets(judged: Iterable[Target]) -> None:
    rows = (
        [
            *(each.work, each.rule),
            *(f"{figure(value)} {each.unit}".strip() for value in (each.limit, each.figure)),
            "yes" if each.is_met else "**no**",
        ]
        for each in judged
    )
    table("targets", ["work", "target", "at most", "measured", "met"], rows)
