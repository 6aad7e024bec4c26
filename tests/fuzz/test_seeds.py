import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_finds_nothing_in_its_seeds(name):
    check, seeds = TARGETS[name]
    inputs = list(seeds())
    assert inputs
    for data in inputs:
        check(data)
