"""A file that is written to other decimals than those of training holds no fault.

Readings with more decimals are rounded like the training data. Those with fewer carry an error that the
models never saw, and each reading allows for it. Rounding that sets in during an episode is still a fault:
what counts is the most decimals that any sensor has shown since the episode began.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from safeimitate._compile import disjoint, inlined
from safeimitate.models import (
    UNROUNDED,
    Dynamics,
    Inputs,
    Roles,
    Steps,
    Units,
    decimals_shown,
    forecast_errors,
    rounded,
)
from safeimitate.signals._interface import Data
from safeimitate.signals.transition._joint import Joint
from safeimitate.storage import expect, require

_MARGIN = 2.0  # on the measured effect, which is larger in some states than in others
_COARSEST = 6.0  # standard deviations; a larger step leaves a sensor constant, and does no further harm
_SAMPLE, _PARTS = 600, 6  # steps, from so many episodes
_CHANCE = 1000  # steps; a run of repeats that rounding gives some sensor once in so many is no evidence
_PROOF = 6  # missing digits; an episode may lack fewer by chance


def to_decimals(data: Data, decimals: int) -> list[list[Steps]]:
    """The episodes to learn from, those to check on, and the probes, with no more decimals than these."""
    parts = [*data.steps, [steps for _, steps in data.probes]]
    if decimals == UNROUNDED:
        return parts
    return [
        [own._replace(observations=own.observations.astype(float).round(decimals)) for own in part]
        for part in parts
    ]


def _jittered(units: Units, steps: Steps, widths: np.ndarray, rng: np.random.Generator) -> Steps:
    """With the errors of rounding, but at every step: a slow sensor shows its own only now and then."""
    seen, (sensed, taken) = steps.observations.astype(float), np.split(widths, [len(units.columns)])
    seen[:, units.columns] += units.scale * sensed * rng.uniform(-0.5, 0.5, (len(seen), len(sensed)))
    actions = steps.actions + units.action_scale * taken * rng.uniform(-0.5, 0.5, steps.actions.shape)
    return steps._replace(observations=seen, actions=actions)


class Rounding(NamedTuple):
    """The arrays have an entry for one decimal fewer than in training, then for two fewer, and so on."""

    decimals: int
    blur: np.ndarray  # per column: the spread that rounding adds to the dynamics' error
    weights: np.ndarray  # of the relations

    @classmethod
    def fit(
        cls,
        units: Units,
        dynamics: Dynamics,
        linear: tuple[Joint, Roles],
        decimals: int,
        episodes: Sequence[Steps],
        rng: np.random.Generator,
    ) -> "Rounding":
        (joint, roles), length = linear, _SAMPLE // min(len(episodes), _PARTS)
        sample = [Steps(*(part[:length] for part in steps)) for steps in episodes[:_PARTS]]
        # Round numbers that would leave most sensors constant are no rounding, but a fault.
        grains = [grain for grain in 0.1 ** np.arange(decimals)[::-1] if grain <= np.median(units.scale)]
        exact = forecast_errors(units, dynamics, sample)[0]
        rows = np.concatenate([own.observations[:, units.columns] for own in sample])
        # Rounding leaves switches and choices as they are.
        whole = np.append((rows == rows.round()).all(axis=0), units.classes > 0) & ~roles.forecast
        added = np.zeros((len(grains), len(units.scale)))
        weights = np.zeros((len(grains), *joint.relations.weights.shape), np.float32)
        for at, grain in enumerate(grains):
            widths = np.minimum(grain / np.append(units.scale, units.action_scale), _COARSEST) * ~whole
            errors = forecast_errors(units, dynamics, [_jittered(units, own, widths, rng) for own in sample])
            added[at] = _MARGIN * np.sqrt(np.square(errors[0] - exact).mean(axis=0))
            weights[at] = joint.in_noise(roles, _MARGIN * widths / np.sqrt(12))
        return cls(decimals, added, weights)

    def checked(self, count: int, joint: Joint) -> "Rounding":
        levels = self.blur.size // count
        require(levels <= self.decimals <= UNROUNDED, "the rounding")
        expect("the rounding", float, (levels, count), self.blur, low=0)
        expect("the rounding", np.float32, (levels, *joint.relations.weights.shape), self.weights)
        return self


@disjoint
def write_state(
    units: Units, rounding: Rounding, inputs: Inputs, row: int, state: Any, plausible: Any
) -> None:
    """The row's ``state`` and ``plausible`` state, with no more decimals than in training."""
    given, shown = inputs.states[row], inputs.plausible[row]
    for j in range(len(state)):
        state[j], plausible[j] = given[j], shown[j]
    if rounding.decimals < UNROUNDED:
        power = 10.0**rounding.decimals
        for j, column in enumerate(units.columns):
            state[j] = (rounded(inputs.observations[row, column], power) - units.centre[j]) / units.scale[j]
            plausible[j] = state[j] if shown[j] == given[j] else shown[j]


@inlined
def coarseness(units: Units, rounding: Rounding, inputs: Inputs, row: int, shown: np.ndarray) -> int:
    """The entry of ``rounding`` that suits this episode, or -1. Keeps each slot's decimals in ``shown``."""
    slot = inputs.slot[row]
    if shown[slot] < rounding.decimals and inputs.known[row] >= 0:
        shown[slot] = decimals_shown(inputs.observations[row], units.columns, shown[slot], rounding.decimals)
    entry = rounding.decimals - 1 - shown[slot]
    return int(entry) if entry < len(rounding.blur) else -1


@inlined
def blur(added: np.ndarray, spread: np.ndarray, sharpness: np.ndarray) -> None:
    """Widen a forecast's ``spread``. Its ``sharpness`` is the share of the variance that it had before."""
    for j in range(len(spread)):
        variance = spread[j] ** 2 + added[j] ** 2
        sharpness[j], spread[j] = spread[j] ** 2 / variance, np.sqrt(variance)


@inlined
def _less(value: float, allowance: float) -> float:
    return np.copysign(max(abs(value) - allowance, 0.0), value)


@inlined
def allow(
    units: Units, rounding: Rounding, entry: int, pace: Any, expected: Any, seen: Any, out: Any, at: Any
) -> None:
    """Take from the readings what rounding explains, where a wider spread has not done so."""
    grain = 10.0 ** (entry + 1 - rounding.decimals)
    for j, added in enumerate(rounding.blur[entry]):
        out[at.residual + j] = _less(out[at.residual + j], 2 * added)
        out[at.jump + j] = _less(out[at.jump + j], 2 * added / pace[j])
        out[at.shift + j] = _less(out[at.shift + j], 2 * added / pace[j])
        out[at.offset + j] = _less(out[at.offset + j], 4 * added / pace[j])
        if not seen.change[j]:  # the surprise that the change was less than the grain, by the normal density
            chance = grain / units.scale[j] / (np.sqrt(2 * np.pi) * expected.spread[j])
            surprise = 0.5 * (expected.change[j] / expected.spread[j]) ** 2 - np.log(chance)
            for first in (at.stuck, at.repeat):
                out[first + j] = min(out[first + j], max(surprise, 0.0))
        for first in (at.stuck, at.smooth, at.along):
            out[first + j] *= seen.sharpness[j]


@inlined
def excuse_repeats(entry: int, change: Any, missing: int, runs: np.ndarray, out: Any, at: Any) -> int:
    """Leave in ``stuck`` only what a run of repeats holds beyond chance. ``runs`` keeps their surprise.

    Finer episodes may have shown no repeat at all, and then one would pass their record, however likely it
    has become. Returns how many digits the episode's new readings have lacked, from those ``missing`` so far.
    """
    for j in range(len(runs)):
        missing += (entry + 1) * (change[j] != 0)
    allowance = np.log(_CHANCE * len(runs)) if missing >= _PROOF else 0.0
    for j in range(len(runs)):
        surprise = out[at.stuck + j]
        if not change[j]:
            runs[j] += surprise
            out[at.stuck + j] = min(surprise, _less(runs[j], allowance))
        elif runs[j]:  # the dynamics may have taken the run for a rest, and expect it to go on
            out[at.stuck + j], runs[j] = _less(surprise, allowance), 0.0
    return missing
