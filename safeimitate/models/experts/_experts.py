"""Small policy ensembles, each of which sees other evidence: Kittler and Zor's experts.

A member is linear in the features of a few recent steps. So each step's features are multiplied once, for
every expert and every later step that reads them, and the products wait in a ring until they are due.
"""

from typing import NamedTuple

import numpy as np

from safeimitate._compile import disjoint, inlined
from safeimitate.models.experts._groups import MOST_GROUPS
from safeimitate.models.inputs._units import Units, control_bounds, show_state
from safeimitate.models.parts._products import BLOCK, multiply, packed, product_space
from safeimitate.storage import TINY, expect, require

MEMBERS = 2  # per expert; `_poll` takes them as a pair
MEMORY = 9  # steps before the present one that an expert may read: 8 states, and the action before those
MOST_QUESTIONS = 32
_RING = 16
_HALF = np.float32(0.5)


class Experts(NamedTuple):
    """Experts 0 and 1 see the present and the context. Each later pair sees a group of sensors and the rest.

    A *question* is a continuous action dimension, or one choice of a discrete one. A step's features are its
    encoded state, of which all but the first ``straight`` are bent, and the last action's answers.
    """

    encoder: np.ndarray  # (columns + 1, encoded)
    straight: int
    questions: np.ndarray  # (questions, 2): the action dimension, and the choice if it is discrete
    taps: np.ndarray  # (taps, 2): an expert, and how many steps later it reads the features
    weights: np.ndarray  # (features + 1, taps × questions × members)
    errors: np.ndarray  # (experts, questions): the mean squared error on episodes that a member never saw

    @classmethod
    def none(cls) -> "Experts":
        empty, pairs = np.zeros((0, 0), np.float32), np.zeros((0, 2), np.int64)
        return cls(empty, 0, pairs, pairs, empty, np.zeros((0, 0)))

    def checked(self, units: Units) -> "Experts":
        """As read from a file."""
        if not self.errors.size:
            return self.none()
        what, (experts, count), taps = "an expert", self.errors.shape[:2], self.taps.size // 2
        encoded = self.encoder.size // (len(units.columns) + 1)
        require(experts % 2 == 0 and experts <= 2 + 2 * MOST_GROUPS and self.straight <= encoded, what)
        require(count <= min(units.action_features, MOST_QUESTIONS), what)
        expect(what, float, (experts, count), self.errors, low=TINY)
        expect(what, np.float32, (len(units.columns) + 1, encoded), self.encoder)
        expect(what, np.float32, (encoded + count + 1, taps * MEMBERS * count), self.weights)
        expect(what, np.int64, (count, 2), self.questions, low=0)
        expect(what, np.int64, (taps, 2), self.taps, low=0)
        require((self.questions[:, 0] < len(units.classes)).all(), what)
        require((self.taps < [experts, MEMORY]).all(), what)
        return self


class Opinions(NamedTuple):
    """The first three are (2 sides, comparisons × questions). Then come the slots' rings and scratch space.

    ``chance`` is an expert's probability of a choice, or of an action above the midpoint of the two means.
    """

    mean: np.ndarray
    chance: np.ndarray
    errors: np.ndarray
    pending: np.ndarray  # (slots, ring, places): per side, comparison, question and member
    places: np.ndarray  # of each tap's products
    tiles: tuple[np.ndarray, ...]  # of the encoder and the weights
    state: np.ndarray
    encoded: np.ndarray
    features: np.ndarray
    products: np.ndarray


def opinions(experts: Experts, slots: int) -> Opinions:
    errors = np.array([experts.errors[side::2].ravel() for side in range(2)], np.float32)
    pair, side = np.divmod(experts.taps[:, 0], 2)
    places = MEMBERS * (side * errors.shape[1] + pair * len(experts.questions))
    pending = np.zeros((slots, _RING, MEMBERS * errors.size), np.float32)
    tiles = tuple(own[None] for own in packed([experts.encoder, experts.weights]))
    state, row = (np.zeros((BLOCK, 1, own.shape[2]), np.float32) for own in tiles)
    scratch = state, product_space(tiles[0], BLOCK), row, product_space(tiles[1], BLOCK)
    return Opinions(0 * errors, 0 * errors, errors, pending, places.astype(np.uint64), tiles, *scratch)


def answers(units: Units, questions: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """(steps, questions): whether the choice was made, or the action as the environment clips it."""
    dimensions, choices = questions.T
    if units.classes[0]:
        return (controls[:, dimensions] == choices).astype(float)
    return controls.clip(units.controls(units.action_low), units.controls(units.action_high))[:, dimensions]


def features(experts: Experts, shown: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """Those of consecutive steps, from their states as networks see them and their actions' `answers`."""
    encoded = shown @ experts.encoder[:-1] + experts.encoder[-1]
    encoded[:, experts.straight :] = np.hypot(1, encoded[:, experts.straight :])
    return np.concatenate([encoded, np.roll(taken, 1, axis=0)], axis=1)


@disjoint
def _encode(units: Units, experts: Experts, sums: np.ndarray, executed: np.ndarray, row: np.ndarray) -> None:
    """One ``row`` of `features`, from the encoder's ``sums``."""
    encoded = experts.encoder.shape[1]
    for j in range(encoded):
        row[j] = sums[j] if j < experts.straight else np.sqrt(np.float32(1) + sums[j] * sums[j])
    for i in range(len(experts.questions)):
        k = experts.questions[i, 0]
        if units.classes[k]:
            row[encoded + i] = executed[k] == experts.questions[i, 1]
        else:
            low, high = control_bounds(units, k)
            row[encoded + i] = min(max(executed[k], low), high)


@inlined
def _above(excess: float, variance: float) -> float:
    """Student's t with ν = 2, whose tails keep a growing difference from saturating."""
    return _HALF + _HALF * excess / np.sqrt(variance + variance + excess * excess)


@disjoint
def _poll(outputs: np.ndarray, choices: bool, out: Opinions) -> None:
    """From the members' outputs to the ensembles' opinions."""
    n = out.mean.shape[1]
    ones, twos = outputs[: 2 * n], outputs[2 * n :]
    for i in range(n):
        one, one_gap = _HALF * (ones[2 * i] + ones[2 * i + 1]), _HALF * (ones[2 * i] - ones[2 * i + 1])
        two, two_gap = _HALF * (twos[2 * i] + twos[2 * i + 1]), _HALF * (twos[2 * i] - twos[2 * i + 1])
        edge = _HALF if choices else _HALF * (one + two)
        out.mean[0, i], out.chance[0, i] = one, _above(one - edge, out.errors[0, i] + one_gap * one_gap)
        out.mean[1, i], out.chance[1, i] = two, _above(two - edge, out.errors[1, i] + two_gap * two_gap)


@inlined
def consult(units: Units, experts: Experts, states: np.ndarray, executed: np.ndarray, out: Opinions) -> None:
    """Multiply the features of up to a `BLOCK` of steps, each with the action that led to it."""
    for row in range(len(states)):
        show_state(units, states[row], out.state[row, 0])
    multiply(out.tiles[0], out.state, out.encoded, len(states))
    for row in range(len(states)):
        _encode(units, experts, out.encoded[row, 0], executed[row], out.features[row, 0])
    multiply(out.tiles[1], out.features, out.products, len(states))


@disjoint
def opine(units: Units, experts: Experts, row: int, slot: int, known: int, out: Opinions) -> bool:
    """Take in a ``row`` of those consulted, after ``known`` sound steps. Whether there are opinions yet."""
    pending, size = out.pending[slot], np.uint64(MEMBERS * len(experts.questions))
    if known <= 0:  # no sound action led here
        pending[:] = 0
        return False
    products = out.products[row, 0]
    for tap in range(len(experts.taps)):
        due, start = (
            pending[np.uint64(known + experts.taps[tap, 1]) % np.uint64(_RING)],
            np.uint64(tap) * size,
        )
        place = out.places[tap]
        for j in range(size):
            due[place + j] += products[start + j]
    now = pending[known % _RING]
    _poll(now, units.classes[0] > 0, out)
    for j in range(len(now)):
        now[j] = 0
    return known >= MEMORY
