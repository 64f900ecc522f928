"""The incongruence signal: Kittler and Zor's Δmax between policy ensembles that have different evidence.

Three comparisons are made: the present observation against its context, a group of sensors against the rest,
and the clone's two ensembles, which learned from different demonstrations.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple, Self

import numpy as np

from safeimitate._compile import disjoint, inlined
from safeimitate.incongruence import delta_max_row, equation_3
from safeimitate.models import BLOCK, Experts, Layout, consult, opine, opinions, train_experts
from safeimitate.signals._interface import Data, FittedSignal
from safeimitate.statistic import Reading

BINS = 32  # across the range of each continuous action dimension


class _Weights(NamedTuple):
    experts: Experts


class _Readings(NamedTuple):
    largest: Any
    delta_max: Any
    context: Any
    groups: Any
    lean: Any  # per comparison and question: Δmax, with a sign for which of the two experts favours more


@inlined
def _erf(x: float) -> float:
    """To within 3e-7, with no call or branch: Abramowitz and Stegun, 7.1.28."""
    z = min(abs(x), 10.0)
    tail = 0.0092705272 + z * (0.0001520143 + z * (0.0002765672 + z * 0.0000430638))
    return np.copysign(1 - 1 / (1 + z * (0.0705230784 + z * (0.0422820123 + z * tail))) ** 16, x)


@inlined
def _edges(index: float, mean: float, spread: float) -> tuple[float, float]:
    """A bin's, as arguments of `_erf`."""
    scale = 1 / (math.sqrt(2) * spread)
    return (index - mean) * scale, (index + 1 - mean) * scale


@inlined
def bin_mass(index: float, mean: float, spread: float) -> float:
    low, high = _edges(index, mean, spread)
    return 0.5 * (_erf(high) - _erf(low))


@inlined
def _between_choices(classes: np.ndarray, chances: np.ndarray, watched: np.ndarray) -> float:
    """Δmax between the clone's two ensembles, in the dimension where it is largest."""
    first, largest = 0, 0.0
    for k, count in enumerate(classes):
        if watched[k]:
            p, q = chances[0, first : first + count], chances[1, first : first + count]
            largest = max(largest, delta_max_row(p, q))
        first += count
    return largest


@disjoint
def _between_controls(widths: Any, means: Any, variances: Any, watched: Any, at: np.ndarray) -> float:
    """The same in bins of these ``widths``. ``at`` is scratch space, for 8 edges of each dimension."""
    for k, width in enumerate(widths):
        # Equation 3 reads only the two dominant bins, which are those that hold the two means.
        one = means[0, k] / width, max(np.sqrt(variances[0, k]) / width, 1.0)
        two = means[1, k] / width, max(np.sqrt(variances[1, k]) / width, 1.0)
        mu, nu, own = np.floor(one[0]), np.floor(two[0]), at[8 * k :]
        (own[0], own[1]), (own[2], own[3]) = _edges(mu, *one), _edges(mu, *two)
        (own[4], own[5]), (own[6], own[7]) = _edges(nu, *one), _edges(nu, *two)
    for i in range(len(at)):
        at[i] = 0.5 * _erf(at[i])
    largest = 0.0
    for k in range(len(widths)):
        if watched[k]:
            own = at[8 * k :]
            largest = max(
                largest, equation_3(own[1] - own[0], own[3] - own[2], own[5] - own[4], own[7] - own[6])
            )
    return largest


@inlined
def _lean(p: float, q: float) -> float:
    """Δmax over two classes, given each expert's probability of the first, with the sign of ``p - q``."""
    p_mu, q_mu = (p, q) if p >= 0.5 else (1 - p, 1 - q)
    p_nu, q_nu = (p, q) if q >= 0.5 else (1 - p, 1 - q)
    return np.copysign(equation_3(p_mu, q_mu, p_nu, q_nu), p - q)


@inlined
def _step(arguments: tuple, count: int) -> None:
    units, (experts,), (watched, widths, edges, heard), inputs, readings, at = arguments
    questions, (p, q) = len(experts.questions), (heard.chance[0], heard.chance[1])
    for row in range(count):
        if questions and row % BLOCK == 0:
            end = min(row + BLOCK, count)
            consult(units, experts, inputs.plausible[row:end], inputs.executed[row:end], heard)
        out, slot, known = readings[row], inputs.slot[row], inputs.known[row]
        if known < 0:
            continue
        if units.classes[0]:
            clone = _between_choices(units.classes, inputs.mean[row], watched)
        else:
            clone = _between_controls(widths, inputs.mean[row], inputs.variance[row], watched, edges)
        context = groups = 0.0
        if questions and opine(units, experts, row % BLOCK, slot, known, heard):
            leans = out[at.lean :]
            for i in range(len(p)):
                leans[i] = _lean(p[i], q[i])
            for i in range(questions):
                context = max(context, abs(leans[i]))
            for i in range(questions, len(p)):
                groups = max(groups, abs(leans[i]))
        out[at.delta_max], out[at.context], out[at.groups] = clone, context, groups
        out[at.largest] = max(clone, context, groups)


class CloneIncongruence(FittedSignal):
    name, step, Weights, needs_clone = "incongruence", _step, _Weights, True

    @classmethod
    def fit(cls, layout: Layout, data: Data, rng: np.random.Generator) -> Self:
        return cls(layout, _Weights(train_experts(layout, data.steps[0], rng)))

    def adapt(self, data: Data, rng: np.random.Generator) -> Self:
        adapted = self.fit(self.layout, data, rng)
        return adapted if adapted.weights.experts.errors.size else self

    def declare(self) -> _Readings:
        errors = self.weights.experts.errors
        pairs = len(errors) // 2
        # Only a lasting disagreement counts. Contacts make brief ones, and a jump is for the transition
        # signal to find first, since that names the sensor.
        between = functools.partial(Reading, floor=0.005, smoothing=6, limit=1.2, growth=0.0, steepness=0.15)
        return _Readings(
            largest=Reading(steps=()),
            delta_max=Reading(steps=12, floor=0.3),
            context=between(10 if pairs else ()),
            groups=between(10 if pairs > 1 else ()),
            lean=between(12 if pairs else (), True, sensor=np.full(errors.size // 2, -1)),
        )

    def memory(self, slots: int) -> tuple:
        units = self.layout.units
        widths = ((units.action_high - units.action_low) / units.action_scale).clip(1e-3, 8.0) / BINS
        return self.layout.watched, widths, np.zeros(8 * len(widths)), opinions(self.weights.experts, slots)

    def checked(self) -> Self:
        return dataclasses.replace(self, weights=_Weights(self.weights.experts.checked(self.layout.units)))
