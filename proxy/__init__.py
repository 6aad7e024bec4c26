"""Everything that does I/O. The names exported here are the whole of Fairlead's Python API."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fairlead.proxy.library import (
        Change,
        LadderReport,
        Result,
        RungReport,
        Unfittable,
        UnreadableRequest,
        repair,
    )

__all__ = ["Change", "LadderReport", "Result", "RungReport", "Unfittable", "UnreadableRequest", "repair"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The pipeline is loaded on first use, since commands such as `status` must start at once."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module("fairlead.proxy.library"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
