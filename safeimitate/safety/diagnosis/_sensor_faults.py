"""Are some sensors lying, and if so, what are their true values?

Explanations that blame sensors compete, by how well they predict each next observation, with one in which
every sensor is sound and the dynamics are off. That one is always the first row.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from safeimitate.safety.diagnosis._plant import Plant
from safeimitate.safety.diagnosis._sensor_filters import (
    DRIFT,
    GAIN,
    MISSING,
    MOST_FAULTS,
    NOISE,
    OFFSET,
    Explanations,
    advance,
)

KINDS = ("offset", "drift", "gain", "noise", "missing")

_ONSETS, _RECENT = (0, 1, 4, 12), 2  # in steps before the alarm
_SUSPECTS = 5  # sensors that are tried for a gradual fault
_SURVIVORS = 8  # explanations that are kept, beside the sound one
_TRIAL_STEPS = 8  # after which the poorer explanations are dropped
_PROVING = 4  # steps for which a fault must have held, to count as established
_MARGIN = 4.0  # the log-likelihood by which a faulty sensor must beat a sound one
_LATER = 8.0  # the same for one that fails once the alarm is on
_SETTLED = 4.0  # the inflation of the variances up to which an explanation counts as good
_CORROBORATING = 2.0  # how much less the other sensors' variances must be inflated, in logarithms
_AS_A_FORCE = 1.0  # more, for a drift: a steady force also relieves the others, each by a little
_OUTLANDISH = 2.0  # half the demonstrated range beyond it, where nobody would put an object
_UNDONE = 0.35  # the share of a jump that may be left, for it to count as taken back
_LEEWAY = 1.25  # on the largest nominal move
_STALE = 0.3  # the share of the stale reading's error that filling a gap may leave
_VAGUE = 0.5  # a spread of the true value beyond which only a larger repair is made
_STARTLING = 6.0  # the surprise at which a further sensor is suspected
# By kind, the steps before one faulty sensor is repaired, and several. Noise at first looks like any
# trouble, and can wait. A force moves several speeds at once, and the positions take a while to confirm it.
_PATIENCE = (0, 0, 0, 20, 0), (2, 8, 8, 20, 0)

Faults = Sequence[tuple[Sequence[int], int]]
"""Sets of columns, each with the kind of their fault."""


def _sound(state: np.ndarray) -> Explanations:
    """The explanation that blames no sensor."""
    d, faults = len(state), (1, MOST_FAULTS)
    sensor, kind, age = np.full((3, *faults), -1)
    return Explanations(
        sensor,
        kind,
        age,
        mean=np.zeros((*faults, 3)),
        covariance=np.zeros((*faults, 3, 3)),
        record=np.zeros((*faults, 2)),
        believed=np.where(np.isfinite(state), state, 0.0)[None],
        inflation=np.ones((1, d)),
        surprise=np.zeros((1, d)),
        cost=np.zeros(1),
        vagueness=np.zeros(1),
    )


def _rows(found: Explanations, rows: Any) -> Explanations:
    return Explanations(*[field.take(rows, axis=0) for field in found])


def _joined(first: Explanations, second: Explanations) -> Explanations:
    return Explanations(*map(np.concatenate, zip(first, second, strict=True)))


def _best(found: Explanations, count: int) -> list[int]:
    """The rows of the sound explanation, and of the best others."""
    return [0, *(found.cost[1:].argsort()[:count] + 1).tolist()]


def _branched(
    found: Explanations, kept: Sequence[int], faults: Faults, margin: float = _MARGIN
) -> Explanations:
    """The rows ``kept``, and for each of ``faults`` a copy of row 0 in which it begins at the next step."""
    used = sum(sensor >= 0 for sensor in found.sensor[0].tolist())
    out, new = _rows(found, [*kept, *[0] * len(faults)]), np.s_[len(kept) :, used:]
    if faults:
        room = MOST_FAULTS - used
        table = np.array([[kind, len(own), *own, *[-1] * (room - len(own))] for own, kind in faults])
        kinds, counts, sensors = table[:, :1], table[:, 1], table[:, 2:]
        out.sensor[new], out.kind[new], out.mean[(*new, 0)] = sensors, kinds, found.believed[0].take(sensors)
        out.cost[len(kept) :] += margin * counts
    return out


def _highest(surprise: np.ndarray, most: int, least: float) -> list[int]:
    """The columns that surprised by more than ``least``, in order."""
    return [k for k in (-surprise).argsort()[:most].tolist() if surprise[k] > least]


def _suspects(surprise: np.ndarray, most: int, kinds: Sequence[int]) -> Faults:
    """The sensors that surprised most, alone, and together if several did."""
    ranked = _highest(surprise, most, 0.0)
    sets = [[column] for column in ranked]
    sets += [ranked[:n] for n in range(2, min(len(ranked), MOST_FAULTS) + 1) if surprise[ranked[n - 1]] > 3]
    return [(own, kind) for own in sets for kind in kinds]


def _beyond(moved: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Which readings did what nominal ones do not: stood still, or moved by more than is ``usual``."""
    return (moved == 0) | (np.abs(moved) >= _LEEWAY * usual)


class SensorFaults:
    """Starts from the latest ``states`` and the ``controls`` executed between them, in standard units."""

    def __init__(
        self, plant: Plant, states: np.ndarray, controls: np.ndarray, earlier: "SensorFaults | None" = None
    ) -> None:
        self._plant = plant
        self._states, self._controls = states[-max(_ONSETS) - 2 :], controls[-max(_ONSETS) - 1 :]
        self._steps = self._startled = 0
        self._jumped: np.ndarray = self._jumps(states) if earlier is None else earlier._jumped
        self._changed_at = np.full(states.shape[1], -np.inf)
        self._relapsing: np.ndarray = (
            np.zeros(states.shape[1], bool) if earlier is None else earlier._relapsing
        )
        onsets = self._onsets(earlier is None)
        # Earlier onsets wait, and join one at a time, so that no one step is slow.
        self._early = [
            (step, onsets.pop(step)) for step in sorted(onsets) if step < len(self._controls) - _RECENT
        ]
        self._unfilled = np.zeros(states.shape[1], bool)  # where filling gaps has proved no better
        self._confirmed: set[int] = set()
        # These columns' faults would account for errors in the others, which then bear out no further fault.
        self._faulty: set[int] = set() if earlier is None else earlier._faulty
        self._blamed: tuple | None = None
        self._noisy: int = 0 if earlier is None else earlier._noisy
        self._choose(self._replay(onsets))

    def _advance(self, found: Explanations, states: np.ndarray, controls: np.ndarray) -> Explanations:
        plant = self._plant
        if len(controls):
            advance(
                plant.units,
                plant.dynamics,
                plant.forecast,
                plant.copies,
                plant.middle,
                found,
                states,
                controls,
            )
        return found

    def _jumps(self, states: np.ndarray) -> np.ndarray:
        """Each column's net leap in the steps before those kept."""
        moved = self._plant.moves(states[: len(states) - len(self._controls)])
        return (moved * (np.abs(moved) > _LEEWAY * self._plant.strides)).sum(axis=0)

    def _undone(self, moved: np.ndarray) -> np.ndarray:
        """Which of these changes have been taken back by another jump, or take one back."""
        return np.abs(self._jumped) < _UNDONE * np.abs(moved)

    def _onsets(self, first: bool) -> dict[int, Faults]:
        """The faults to try, by the step at which they begin. An offset begins with a surprise."""
        surprise = self._plant.surprise(self._states, self._controls) * self._plant.writer.writable
        last, lately = len(surprise) - 1, 0.8 ** np.arange(len(surprise))[::-1] @ surprise
        gradual = _suspects(lately, _SUSPECTS, (DRIFT, GAIN, NOISE, MISSING))
        onsets = {max(last - before, 0): gradual for before in _ONSETS}
        moved = self._plant.moves(self._states)
        if first:
            self._jumped += (moved * (surprise > _STARTLING)).sum(axis=0)
        surprise *= _beyond(moved, self._plant.leaps) & ~(self._undone(moved) & (surprise > _STARTLING))
        for step in {last, max(last - 1, 0), int(surprise.max(axis=1).argmax())}:
            kinds = (OFFSET,) if step in onsets else (OFFSET, GAIN, MISSING)
            onsets[step] = [*onsets.get(step, ()), *_suspects(surprise[step], MOST_FAULTS, kinds)]
        return onsets

    def _replay(self, onsets: Mapping[int, Faults]) -> Explanations:
        """The explanations with these onsets, at the end of the steps kept."""
        states, controls, done = self._states, self._controls, 0
        found = _sound(states[0])
        for onset in sorted(onsets):
            self._advance(found, states[done : onset + 1], controls[done:onset])
            found, done = _branched(found, _best(found, _SURVIVORS), onsets[onset]), onset
            if (end := onset + _PROVING) < min([step for step in onsets if step > onset] + [len(controls)]):
                self._advance(found, states[done : end + 1], controls[done:end])
                found, done = _rows(found, _best(found, _SURVIVORS)), end
        return self._advance(found, states[done:], controls[done:])

    def _further(self, before: Explanations, row: int, least: float, moved: np.ndarray) -> Faults:
        """Sudden faults that would account for what the explanation in ``row`` did not expect.

        No calibrated alarm speaks for these, so they must be more than any nominal motion.
        """
        possible = self._plant.writer.writable & (_beyond(moved, self._plant.strides) | self._relapsing)
        possible &= ~self._undone(moved)
        surprise, blamed = np.where(possible, self._found.surprise[row], 0.0), before.sensor[0]
        surprise[blamed[blamed >= 0]] = 0.0
        ranked = _highest(surprise, blamed.tolist().count(-1), least)
        return [(ranked[: n + 1], kind) for n in range(len(ranked)) for kind in (OFFSET, MISSING)]

    def _changed(
        self, before: Explanations, m: int, states: np.ndarray, controls: np.ndarray
    ) -> Explanations:
        """The explanations once a blamed sensor has jumped again: its fault has ended, or has a new size.

        One that keeps jumping is noisy.
        """
        column, fields = before.sensor[0, m], before[:6]
        error, cost = states[0, column] - before.believed[0, column], before.cost[0]
        kind = NOISE if self._steps - self._changed_at[column] <= _PROVING else OFFSET
        self._changed_at[column] = self._steps
        before.kind[0, m], before.age[0, m] = kind, -1
        before.mean[0, m, 1:] = before.covariance[0, m] = 0.0
        self._advance(before, states, controls)
        self._early, before.cost[0] = [], cost
        if kind == OFFSET and abs(before.mean[0, m, 1]) < _UNDONE * abs(error):
            self._relapsing[column], self._jumped[column] = True, 0.0
            before.believed[0, column] = states[1, column]
            for field, unused in zip(fields, _sound(states[1]), strict=False):
                field[0, m:] = [*field[0, m + 1 :], unused[0, 0]]
        if before.sensor[0, 0] < 0:
            # Two jumps that cancel may also be the beginning of noise.
            return _branched(_sound(before.believed[0]), [0], [([column], NOISE)])
        self._blamed = before.sensor[0, 0], before.kind[0, 0]
        noises = np.flatnonzero(self._found.kind[:, 0] == NOISE)
        return _joined(_rows(self._found, [0, *noises]), before)

    def _unforeseen(self, row: int, column: int) -> bool:
        """Whether the last reading startled this explanation, and no better one of a lasting fault."""
        found = self._found
        if not found.surprise[row, column] > _STARTLING:
            return False
        rivals = ((found.sensor == column) & (found.kind != NOISE)).any(axis=1) & (
            found.cost < found.cost[row]
        )
        return not (found.surprise[rivals, column] < _STARTLING / 2).any()

    def update(self, states: np.ndarray, controls: np.ndarray) -> None:
        """Take in one step: the last two ``states``, and the one control between them."""
        self._steps += 1
        row = self._winner
        before = _rows(self._found, [row])
        found = self._advance(self._found, states, controls)
        moved = self._plant.moves(states)[0]
        self._jumped += moved * (found.surprise[row] > _STARTLING)
        for m, (j, kind) in enumerate(zip(before.sensor[0].tolist(), before.kind[0].tolist(), strict=True)):
            # A small surprise is the model's own error, which must not be added to the fault.
            error = states[0, j] - before.believed[0, j]
            large = j >= 0 and kind in (OFFSET, DRIFT, GAIN) and abs(moved[j]) > _UNDONE * abs(error) > 0
            undone = abs(error + moved[j]) < _UNDONE * abs(error) and found.surprise[row, j] > _STARTLING / 2
            if large and (undone or self._unforeseen(row, j)):
                self._choose(self._changed(before, m, states, controls))
                return
        # What a poor explanation fails to expect is mostly its own error, and no further fault.
        settled = row and before.inflation.max() < _SETTLED
        least = _STARTLING * (1 if settled else 2)
        if self._steps > self._startled and found.surprise[row].max() > least:
            further = _branched(before, [], self._further(before, row, least, moved), _LATER)
            found, self._startled = _joined(found, self._advance(further, states, controls)), self._steps + 1
        if self._early:
            self._states = np.concatenate([self._states, states[1:]])
            self._controls = np.concatenate([self._controls, controls])
            early = self._replay(dict([self._early.pop()]))
            found = _joined(found, _rows(early, _best(early, _SURVIVORS)[1:]))
        self._choose(found)

    def _choose(self, found: Explanations) -> None:
        """Adopt the best of ``found``, and pick the explanation to believe."""
        if len(found.cost) > 1 + (most := _SURVIVORS * (1 if self._steps >= _TRIAL_STEPS else 2)):
            found = _rows(found, _best(found, most))
        row = int(np.fmin(found.cost, np.inf).argmin())
        # The dynamics are sharpest in familiar states, which must not be reason enough to believe in one.
        sure = found.cost[row] - found.vagueness[row] < found.cost[0] - found.vagueness[0]
        # But an offset shows only at its onset, so one that has stood its trial is not asked to show again.
        blamed = found.sensor[row, 0], found.kind[row, 0]
        proven = blamed == self._blamed and blamed[1] == OFFSET and found.age[row, 0] > _PROVING
        self._found, self._winner = found, row if sure or proven else 0
        self._blamed = blamed if self._winner else None
        self._noisy += blamed[1] == NOISE  # noise is soon expected by all explanations, so its lead fades

    @property
    def proven(self) -> bool:
        """Whether it blames a fault that no force could imitate."""
        kind, age = self._found.kind[self._winner, 0], self._found.age[self._winner, 0]
        return bool(kind == MISSING or (kind == OFFSET and age >= _PROVING))

    @property
    def abandoned(self) -> bool:
        """Whether it has had its time and blames no sensor."""
        return self._steps >= _TRIAL_STEPS and not self._winner

    def _worthwhile(self, row: int, m: int, reading: float) -> bool:
        """Whether the estimate of this fault's true value is likely to be better than the reading."""
        found, column = self._found, self._found.sensor[row, m]
        (missed, stale), spread = found.record[row, m], found.covariance[row, m, 0, 0] ** 0.5
        if stale:
            self._unfilled[column] = missed > _STALE * stale / (3 if self._unfilled[column] else 1)
        if found.kind[row, m] == MISSING and self._unfilled[column]:
            return False
        return spread <= max(abs(found.mean[row, m, 0] - reading), _VAGUE)

    @property
    def suspicious(self) -> bool:
        """Whether a sensor explains the alarm best, though it is too soon to repair it."""
        row = int(np.fmin(self._found.cost, np.inf).argmin())
        return bool(self._noisy >= _TRIAL_STEPS) or (bool(row) and self._steps < 2 * _TRIAL_STEPS)

    def _ended(self, column: int, novel: np.ndarray) -> bool:
        """Whether the column's jumps would bring the ``novel`` state's reading back into the known range.

        Then they are the end of an offset that was there all along, and not the onset of one.
        """
        before, after = (
            self._plant.remoteness(column, novel[column] + by) - 1 for by in (0, self._jumped[column])
        )
        return before > 0 and after < _UNDONE * before

    def _credible(self, row: int, state: np.ndarray, novel: np.ndarray | None) -> dict[int, int]:
        """The place of each of this explanation's faults that is to be repaired, by its column.

        A drift reads as a steady force does, and an offset as a real jump. The machine does not jump, nor
        drift without its speed showing it, so there the sensor is blamed. An object or a goal may well be
        moved, so its reading is believed until the motion that follows says otherwise. If the episode should
        long have ended, the other guess has its turn.
        """
        found, plant = self._found, self._plant
        places = {j: m for m, j in enumerate(found.sensor[row].tolist()) if j >= 0}
        kinds, ages = found.kind[row].tolist(), found.age[row].tolist()
        if novel is not None:
            places = {
                j: m for j, m in places.items() if kinds[m] in (NOISE, MISSING) or not self._ended(j, novel)
            }
        plain = {j for j, m in places.items() if plant.rules_out(j, KINDS[kinds[m]], state[j])}
        self._faulty |= {j for j in plain if ages[places[j]] >= _PROVING}
        if unsure := [j for j in places.keys() - plain - self._confirmed if kinds[places[j]] != MISSING]:
            # A contact is one event, which the dynamics may well place wrongly. Lasting errors count more.
            relief = np.log(found.inflation[0] / found.inflation[row]) * plant.moving
            others = np.delete(relief, [*places]) * ((plain | self._faulty) <= {*unsure})
            for j in unsure:
                if kinds[places[j]] == DRIFT:
                    evidence = others.max(initial=0.0) - _AS_A_FORCE
                else:  # its own errors count once the jump itself has faded
                    evidence = others.max(initial=relief[j] * (ages[places[j]] >= _TRIAL_STEPS))
                    read, true = (plant.remoteness(j, own[j]) for own in (state, found.believed[row]))
                    evidence = np.inf if read > _OUTLANDISH and true <= 1 else evidence
                if evidence > _CORROBORATING:
                    self._confirmed.add(j)
        if any(kinds[places[j]] == DRIFT for j in {*unsure} - self._confirmed):
            return {}  # the force that may be at work would move the others too
        overdue = {j for j, m in places.items() if kinds[m] == OFFSET and ages[m] > plant.patience}
        return {j: m for j, m in places.items() if j in self._confirmed or j in plain ^ overdue}

    def verdict(self, state: np.ndarray, novel: np.ndarray | None) -> tuple[dict[int, str], np.ndarray]:
        """The kind of each faulty column's fault, and the last ``state`` as it is believed to be.

        ``novel`` is a state from before any surprise, if the monitor found it unlike the demonstrations'.
        """
        found, row = self._found, self._winner
        places = self._credible(row, state, novel) if row else {}
        if not places or found.age[row, 0] < _PATIENCE[int(found.sensor[row, 1] >= 0)][found.kind[row, 0]]:
            return {}, found.believed[0]
        useful = all(np.isnan(state[j]) or self._worthwhile(row, m, state[j]) for j, m in places.items())
        believed = found.believed[row if useful else 0].copy()
        for j in {*found.sensor[row].tolist()} - {-1, *places}:
            left = self._plant.copies.root == j
            believed[left] = found.believed[0, left]
        return {j: KINDS[found.kind[row, m]] for j, m in places.items()}, believed
