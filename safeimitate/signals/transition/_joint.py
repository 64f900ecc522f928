"""The transition signal's readings from the linear relations: what only the sensors together show.

- ``joint``: the Mahalanobis length of the innovations.
- ``parity``: each sensor's parity residual, averaged, less its level earlier in the episode. Payload, weather
  and wear set that level anew each time, so it is the change that counts.
- ``imbalance``: the length of those changes over a longer time, each softened so that many outweigh one.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from safeimitate._compile import disjoint, inlined
from safeimitate.models import (
    WARM_UP,
    Inputs,
    Layout,
    Relations,
    Roles,
    multiply,
    product_space,
    recent_space,
    remember,
    solved,
    tiled,
)
from safeimitate.statistic import NAMED, Reading
from safeimitate.storage import expect

_ONE = np.float32(1)
_BLAME, _BRIEF, _LASTING = (np.float32(1 / steps) for steps in (10, 16, 32))  # the averages' rates
_LEVEL = 500  # steps
_WILD, _LARGE = np.float32(1 / 30), np.float32(1 / 4)  # per spread: where residuals are softened
_OVERRIDDEN = 1e-3  # standard units between a proposed and an executed action


class _Memory(NamedTuple):
    """The first five are per slot."""

    age: np.ndarray  # how many rows the relations have seen
    proposed: np.ndarray
    last: np.ndarray
    features: np.ndarray
    averages: np.ndarray  # (blocks, 4, size): the level, the brief and lasting change, the squared innovation
    sensors: np.ndarray  # (blocks, size), with -1 for none
    row: np.ndarray
    found: np.ndarray


@disjoint
def follow(parities: np.ndarray, blunt: np.ndarray, count: int, level: Any, brief: Any, lasting: Any) -> None:
    """Take one block's ``count``-th parity residuals into its first three averages."""
    rate = _ONE / np.float32(min(count, _LEVEL))
    for i in range(len(blunt)):
        residual = parities[i] / np.sqrt(_ONE + _WILD * abs(parities[i]))
        level[i] += rate * (residual - level[i])
        brief[i] += _BRIEF * (residual - level[i] - brief[i])
        change = blunt[i] * (residual - level[i])
        lasting[i] += _LASTING * (change / np.sqrt(_ONE + _LARGE * abs(change)) - lasting[i])


class Joint(NamedTuple):
    """The arrays are (blocks, size), and 0 for a column with no parity residual."""

    relations: Relations
    usual: float  # the innovations' mean length
    steepness: np.ndarray  # of `joint` and of `imbalance`
    blunt: np.ndarray  # how much a parity residual counts in `imbalance`
    per_brief: np.ndarray  # the inverses of the averages' usual spreads
    per_lasting: np.ndarray

    def in_noise(self, roles: Roles, noise: np.ndarray) -> np.ndarray:
        """The relations' weights for columns with this much more noise. They rely less on what it ruins."""
        exact, size = self.relations, self.blunt.shape[1]
        weights = solved(exact, roles._replace(slack=np.hypot(roles.slack, noise)), exact.moments).weights
        before, after = (own[:, size : 2 * size, size:].diagonal(0, 1, 2) for own in (exact.weights, weights))
        # The noise may be slow, and then averaging does not shrink its share of a parity residual.
        share = (1 - np.square(after / np.where(before, before, 1))).clip(0)
        weights[..., size:] /= np.sqrt(1 + share * np.square(self.per_brief))[:, None]
        return weights

    def declare(self, layout: Layout) -> dict[str, Reading]:
        # One faulty sensor upsets every relation that it is in, so its own forecast tells better which it is.
        linear = functools.partial(Reading, sensor=NAMED, precedes=False, on_policy=not layout.actions.absent)
        balanced = np.isin(np.arange(len(layout.owners)), self.relations.columns[self.blunt > 0])
        named = Reading(steps=(), sensor=np.array([-1]))
        fast, slow = self.steepness.tolist()
        return {
            "parity": linear(
                1, True, sensor=layout.owners, floor=2.0, limit=np.inf, steepness=2.0, where=balanced
            ),
            "joint": linear((1, 3, 10) * bool(self.blunt.size), floor=0.1, steepness=fast),
            "joint_sensor": named,
            "imbalance": linear([1] * int(self.blunt.any()), floor=0.3, limit=np.inf, steepness=slow),
            "imbalance_sensor": named,
        }

    def memory(self, slots: int, layout: Layout) -> _Memory:
        (blocks, size), a = self.blunt.shape, layout.actions.size
        sensors = np.pad(layout.owners, (0, a + 1), constant_values=-1)
        return _Memory(
            np.zeros(slots, np.int64),
            np.zeros((slots, a)),
            *recent_space(self.relations, slots),
            np.zeros((slots, blocks, 4, size), np.float32),
            sensors[self.relations.columns],
            np.zeros(len(sensors)),
            product_space(tiled(self.relations.weights)),
        )

    def checked(self, count: int) -> "Joint":
        relations = self.relations.checked(count)
        expect("the relations", np.float32, relations.columns.shape, *self[3:], low=0)
        expect("the relations", float, (2,), self.steepness, low=1, high=100)
        return self._replace(relations=relations)


@inlined
def _take_row(memory: _Memory, inputs: Inputs, row: int, state: np.ndarray) -> int:
    """Write the step's row, and return how many came before it; -1 if it has none.

    The relations hold under the policy, so they start afresh where its action was overridden.
    """
    slot, follows, d = inputs.slot[row], inputs.known[row] > 0, len(state)
    for j in range(d):
        memory.row[j] = state[j]
    for k in range(memory.proposed.shape[1]):
        follows &= abs(inputs.executed[row, k] - memory.proposed[slot, k]) <= _OVERRIDDEN
        memory.row[d + k], memory.proposed[slot, k] = inputs.executed[row, k], inputs.proposed[row, k]
    memory.age[slot] = memory.age[slot] + 1 if follows else 0
    return int(memory.age[slot] - 1)


@disjoint
def _squares(innovations: Any, lasting: Any, per_lasting: Any, averaged: np.ndarray) -> tuple[float, float]:
    """A block's sums of squares: of the innovations, which are also ``averaged``, and the lasting changes."""
    length = imbalance = 0.0
    for i in range(len(averaged)):
        square, change = innovations[i] * innovations[i], lasting[i] * per_lasting[i]
        averaged[i] += _BLAME * (square - averaged[i])
        length, imbalance = length + square, imbalance + change * change
    return length, imbalance


@inlined
def read_joint(
    joint: Joint, memory: _Memory, inputs: Inputs, row: int, state: Any, tiles: np.ndarray, out: Any, at: Any
) -> None:
    """The ``tiles`` are of the relations' own weights, or of those `in_noise`."""
    slot, age, (blocks, size) = inputs.slot[row], _take_row(memory, inputs, row, state), joint.blunt.shape
    if age <= 0:
        memory.averages[slot, :, :, :] = 0.0
    out[at.joint_sensor] = out[at.imbalance_sensor] = -1
    if age >= 0:
        remember(joint.relations, memory.row, age == 0, memory.last[slot], memory.features[slot])
    if not blocks or age < WARM_UP:
        return
    multiply(tiles, memory.features[slot:], memory.found, 1)
    length, imbalance, largest, furthest, worst, farthest = 0.0, 0.0, np.float32(0), np.float32(0), -1, -1
    for block in range(blocks):
        found, averages, per_lasting = (
            memory.found[0, block],
            memory.averages[slot, block],
            joint.per_lasting[block],
        )
        level, brief, lasting, squares = averages[0], averages[1], averages[2], averages[3]
        follow(found[size:], joint.blunt[block], age - WARM_UP + 1, level, brief, lasting)
        sums = _squares(found, lasting, per_lasting, squares)
        length, imbalance = length + sums[0], imbalance + sums[1]
        for i in range(size):
            sensor, change = memory.sensors[block, i], abs(lasting[i] * per_lasting[i])
            worst, largest = sensor if squares[i] > largest else worst, max(largest, squares[i])
            farthest, furthest = sensor if change > furthest else farthest, max(furthest, change)
            if sensor >= 0:
                column = np.uint64(at.parity + joint.relations.columns[block, i])
                out[column] = brief[i] * joint.per_brief[block, i]
    out[at.joint], out[at.imbalance] = np.sqrt(length / (blocks * size)) - joint.usual, np.sqrt(imbalance)
    out[at.joint_sensor], out[at.imbalance_sensor] = worst, farthest
