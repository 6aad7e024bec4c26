"""Everything that does I/O. The names exported here are the whole of Fairlead's Python API."""

from fairlead.budget.report import LadderReport, RungReport, Unfittable
from fairlead.proxy.pipeline import Result, repair
from fairlead.sanitizers.changes import Change
from fairlead.sanitizers.request import UnreadableRequest

__all__ = ["Change", "LadderReport", "Result", "RungReport", "Unfittable", "UnreadableRequest", "repair"]
