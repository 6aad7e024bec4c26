"""Fits `budget/framing.json`: a robust regression of providers' counts on what each request holds."""

from typing import get_args

import numpy as np
from recordings import Recording, preamble
from scipy.optimize import lsq_linear

from fairlead.budget.meter import Framing, Meter
from fairlead.sanitizers.profiles import Tokenizer

# What stands where the recordings say little, and how far each number is expected to stray from it.
_PRIOR = np.array(Framing(3, 3, 4, 15, 8, 5, 0, 100, 0), float)
_SPREAD = np.array(Framing(30, 3, 1, 5, 5, 5, 500, 10, 20), float)
# Errors beyond this share count for less and less, since some hosts add a long prompt of their own.
_OUTLIER = 0.05
_ROUNDS = 30


def fit_framing(training: list[Recording]) -> dict[str, dict[str, int]]:
    plain = [each for each in training if each.kind in ("Text", "Tools")]
    return {
        family: _fit([each for each in plain if each.profile.tokenizer == family])._asdict()
        for family in get_args(Tokenizer)
    }


def _fit(own: list[Recording]) -> Framing:
    # An estimate is linear in the framing, so the meter itself tells what each number is multiplied by.
    steps = 100 * np.vstack([np.zeros(len(_PRIOR), int), np.eye(len(_PRIOR), dtype=int)])
    estimates = np.array([[estimate(each, Framing(*map(int, step))) for step in steps] for each in own])
    estimates = estimates.reshape(-1, len(steps))
    bare, counts = estimates[:, 0], (estimates[:, 1:] - estimates[:, :1]) / 100
    real = np.array([each.tokens for each in own])

    # No message is free, or a history of empty ones would have no size.
    least = Framing(0, 0, 1, 1, 1, 0, 0, 0, 0)
    weights = np.full(len(own), 1 / 500)
    for step in range(_ROUNDS):
        numbers = lsq_linear(
            np.vstack([counts * weights[:, None], np.diag(_OUTLIER / _SPREAD)]),
            np.concatenate([(real - bare) * weights, _OUTLIER * _PRIOR / _SPREAD]),
            bounds=(least, np.inf),
            method="bvls",
        ).x
        fitted = bare + counts @ numbers
        # Against the larger of the two, so that a host that drops the tools does not outweigh all others.
        scale = np.maximum(fitted, real) + 20
        # The first rounds find the median, and the later ones let go of the outliers.
        power = 0.25 if step < _ROUNDS // 2 else 0.5
        weights = (1 + ((fitted - real) / scale / _OUTLIER) ** 2) ** -power / scale
    return Framing(*map(round, numbers))


def estimate(recording: Recording, framing: Framing) -> int:
    meter = Meter(recording.profile.tokenizer, recording.profile.image_pricing)
    meter.framing = framing
    fields = sum(meter.field(name, value) for name, value in preamble(recording.request).items())
    return framing.request + fields + sum(meter.message(each).tokens for each in recording.request.messages)
