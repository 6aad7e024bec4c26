"""Generated conversations for the property tests: valid ones full of legal oddities, and broken ones."""

from functools import cache

from hypothesis import strategies as st

from tests.histories.author import Author, History
from tests.histories.faults import CarelessAuthor, ForeignAuthor

__all__ = ["History", "broken", "hopeless", "valid"]


@st.composite
def valid(draw, wire, **options):
    """The provider takes it as it is. The options are Author's."""
    return Author(_chooser(draw), wire, **options).write()


@st.composite
def broken(draw, wire, **options):
    """With faults that anyone can see."""
    return CarelessAuthor(_chooser(draw), wire, **options).write()


@st.composite
def hopeless(draw, wire, **options):
    """Also with faults that only the provider can tell, such as a foreign signature."""
    return ForeignAuthor(_chooser(draw), wire, **options).write()


def _chooser(draw):
    return lambda count: draw(_below(count))


@cache
def _below(count):
    return st.integers(0, count - 1)
