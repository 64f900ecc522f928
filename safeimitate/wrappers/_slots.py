"""The core of both vector wrappers: one kernel call judges every slot, and only alarmed slots cost Python."""

import copy
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from safeimitate.episodes import map_leaves
from safeimitate.monitor import Verdict
from safeimitate.safety import HALT, KEEP, Halt, Hold, Responder, Route, SafetyAction
from safeimitate.spaces import Actions
from safeimitate.wrappers._binding import MonitorOrPath, as_monitor, bind
from safeimitate.wrappers._brake import Brake
from safeimitate.wrappers._context import Context
from safeimitate.wrappers._info import register_conversions
from safeimitate.wrappers._stack import Members, survey
from safeimitate.wrappers._units import check_wrappers

InfosOf = Callable[[list[int]], Sequence[Mapping[str, Any]]]
"""For each of these slots, the info that came with its observation."""

_NO_BRAKE = (
    "this vector environment cannot stop one of its slots. Use one that holds separate environments "
    '(make_vec(..., vectorization_mode="sync" or "async"), DummyVecEnv or SubprocVecEnv), '
    "or a safety action that never halts, such as si.Fallback or si.Constant."
)


class Alarms(NamedTuple):
    """The fields of ``info["safety"]`` that only an alarm changes, each with one entry per slot."""

    alarm: np.ndarray
    cause: np.ndarray
    sensor: np.ndarray
    intervened: np.ndarray
    halted: np.ndarray
    explanation: np.ndarray


class Result(NamedTuple):
    """What one slot's step led to. ``final`` gives the last observation of an episode that has ended."""

    reward: Any
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]
    final: Callable[[], Any]


def _halts(action: Any) -> bool:
    inner = action.actions if isinstance(action, Route) else [getattr(action, "inner", None)]
    return action is not None and (isinstance(action, Halt | Hold) or any(map(_halts, inner)))


def _copied(batch: Any) -> Any:
    """Observations as a tree of new arrays. A batch of texts is a tuple too, but is one leaf."""
    if isinstance(batch, np.ndarray):
        return batch.copy()
    if isinstance(batch, dict):
        return {key: _copied(part) for key, part in batch.items()}
    if not isinstance(batch, tuple):
        return np.asarray(batch).copy()
    return np.array(batch, object) if batch and isinstance(batch[0], str) else tuple(map(_copied, batch))


def row_of(observations: Any, slot: int) -> Any:
    """One slot's part of a batch as the environment gave it."""
    return _row(_copied(observations), slot)


def _row(observations: Any, slot: int) -> Any:
    if type(observations) is np.ndarray:
        return observations[slot]
    return map_leaves(operator.itemgetter(slot), observations)


class Slots:
    """Guards the vector ``env``. ``spaces`` are one member's, and ``members`` is None if there are none.

    ``make_brake`` gives None where single slots cannot be halted.

    Attributes:
        p_value, statistic, alarms: The verdicts of the last `decide`. Copy them, since the arrays are reused.
        executed: The actions of the last `decide`, in a new array.
        records: Whether `record` must be called after each step.
        quiet: What ``alarms`` is whenever no slot has an alarm.
    """

    executed: np.ndarray

    def __init__(
        self,
        env: Any,
        spaces: tuple[gym.Space, gym.Space],
        members: Members | None,
        monitor: MonitorOrPath,
        on_alarm: SafetyAction | None,
        penalty: float,
        make_brake: Callable[[], Brake | None],
        context: Context,
    ) -> None:
        if not isinstance(penalty, int | float | np.number) or not 0 <= penalty < math.inf:
            raise ValueError(f"penalty is taken off the reward, so it must be 0 or more, got {penalty!r}.")
        if penalty and on_alarm is None:
            raise ValueError("penalty is for steps that a safety action overrides. Pass on_alarm as well.")
        # A copy, since a VecNormalize outside rewrites the parts of a Dict space.
        self.monitor, self._observation_space = as_monitor(monitor), copy.deepcopy(spaces[0])
        count = env.num_envs
        self._count, self._on_alarm, self._penalty = count, on_alarm, float(penalty)
        self._actions, self.context = Actions(spaces[1]), context
        self.records = bool(context.journals)
        no, nothing = np.zeros(count, bool), np.full(count, None)
        self.alarms = self.quiet = Alarms(no, nothing, nothing, no, no, nothing)
        self._observations: Any = None
        self._judged = False  # whether these observations have been; twice only after a step has raised
        self._open()
        check_wrappers(self.monitor, spaces, [survey(env), *(members(survey) if members else ())])
        register_conversions()
        self._brake = None if on_alarm is None else make_brake()
        if self._brake is None and _halts(on_alarm):
            raise ValueError(f"{on_alarm!r} can halt an episode, but {_NO_BRAKE}")

    def _open(self) -> None:
        action, space = self._on_alarm, self._actions.space
        monitor = bind(self.monitor, self._observation_space, space)
        batch, slots = monitor.start_batch(self._count), range(self._count)
        self._responders = (
            [] if action is None else [Responder(action, monitor, space, batch, i) for i in slots]
        )
        self._batch, self._guarantee, self._layout = batch, monitor.guarantee, monitor.layout
        self._reads_extras = bool(monitor.layout.extras.names)
        self._needs_tasks = bool(monitor.layout.tasks or self._responders) or self.context.follows_episodes
        self.p_value, self.statistic = batch.verdicts.p_value, batch.verdicts.statistic
        # The kernel's -1 for "none" picks the last entry.
        self._causes = np.array([*batch.names, None], object)
        self._sensors = np.array([*range(len(monitor.sensor_names)), None], object)
        self._no_cause = np.full_like(batch.verdicts.cause, -1).tobytes()

    @property
    def ready(self) -> bool:
        """Whether every slot has an observation."""
        return self._observations is not None

    def restart(self) -> None:
        """Take up the monitor's latest calibration, before all slots are reset."""
        if self.monitor.guarantee is not self._guarantee:
            self._open()
        self._observations = self.context.written = None

    def begin(self, slots: np.ndarray, observations: Any, infos_of: InfosOf) -> None:
        """Begin an episode in the slots of this mask, with the batch that holds their first observations."""
        self._batch.reset(slots)
        if not self._needs_tasks:
            return
        begun, observations = slots.nonzero()[0].tolist(), _copied(observations)
        for slot, info in zip(begun, infos_of(begun), strict=True):
            task = self.context.begin(slot, _row(observations, slot), info)
            self._batch.set_task(slot, task)
            if self._responders:
                self._responders[slot].reset(task)

    def see(self, observations: Any) -> None:
        """Take the batch that the next actions will answer."""
        self._layout.sensors.write_batch(observations, self._batch.observations)
        # The environment may reuse its buffers, and the caller may change them.
        keep = self._responders or self._batch.own or self.records
        self._observations = _copied(observations) if keep else ()
        self._judged = False

    def numbers(self) -> np.ndarray:
        """A copy of the last batch seen, as (slots, columns)."""
        return self._batch.observations.copy()

    def _observation(self, slot: int) -> Any:
        return _row(self._observations, slot)

    def decide(
        self, actions: Any, infos_of: InfosOf, idle: np.ndarray | None = None, extras: Any = None
    ) -> Any:
        """Judge a batch, and return the one to run. ``idle`` masks the slots that ignore their action."""
        if self._observations is None:
            raise gym.error.ResetNeeded("Call reset() on the safety wrapper before step().")
        batch, count = self._batch, self._count
        rows, proposed = batch.verdicts, self._layout.actions.write_batch(actions, batch.proposed, idle)
        if self._layout.actions.absent:  # so the monitor has not checked them
            proposed = self._actions.write_batch(actions, np.empty((count, self._actions.size)), idle)
        if self._reads_extras or self.records:
            self._extras, self._proposed = self.context.extras(extras, self._reads_extras), proposed.copy()
            for slot in self._active(idle) if self._reads_extras else ():
                batch.write_extras(slot, self._extras[slot])
        if batch.own:
            for slot in self._active(idle):
                batch.supply(slot, self._observation(slot), proposed[slot], batch.previous[slot])
        if self._judged:
            batch.repeat()
        self._judged = True
        # Idle rows go through the kernel too, since it costs less than packing the others. `begin` undoes it.
        batch.step(count)
        if idle is not None:
            rows.cause[idle], rows.p_value[idle], rows.statistic[idle] = -1, 1.0, 0.0
        if self._responders and self._responders[0].watches:
            for slot in self._active(idle):
                if rows.cause[slot] < 0:
                    self._responders[slot].watch(self._observation(slot))
        self.alarms, self.executed = self.quiet, proposed.copy()
        if rows.cause.tobytes() == self._no_cause:  # much faster than comparing arrays
            return actions
        alarm = rows.cause >= 0
        sensor, no = self._sensors[np.where(alarm, rows.sensor, -1)], self.quiet.alarm
        explanation = self.quiet.explanation.copy()
        explanation[alarm] = [batch.explanation(slot) for slot in alarm.nonzero()[0].tolist()]
        self.alarms = Alarms(alarm, self._causes[rows.cause], sensor, no, no, explanation)
        return self.executed.copy() if self._responders and self._respond(proposed, infos_of) else actions

    def _active(self, idle: np.ndarray | None) -> Sequence[int]:
        return range(self._count) if idle is None else np.flatnonzero(~idle).tolist()

    def record(self, results: Callable[[int], Result], idle: np.ndarray | None = None) -> None:
        """Write the step that has just run, before `see` takes the next observations."""
        intervened, halted = self.alarms.intervened, self.alarms.halted
        for slot in self._active(idle):
            journal, (reward, terminated, truncated, info, final) = self.context.journals[slot], results(slot)
            executed = self.executed[slot] if intervened[slot] and not halted[slot] else None
            judged = self._observation(slot), self._proposed[slot], self._extras[slot]
            journal.step(*judged, executed=executed, reward=reward, info=None if halted[slot] else info)
            if terminated or truncated:
                journal.end(final(), terminated=terminated, truncated=truncated, halted=halted[slot])

    def _respond(self, proposed: np.ndarray, infos_of: InfosOf) -> bool:
        """Ask the safety action of each alarmed slot; whether any intervened."""
        alarm, cause, sensor, *_ = self.alarms
        actions, alarmed = self._actions, alarm.nonzero()[0].tolist()
        executed = proposed.astype(np.result_type(proposed, actions.dtype))
        intervened, halted = np.zeros(self._count, bool), np.zeros(self._count, bool)
        self.alarms, self.executed = self.alarms._replace(intervened=intervened, halted=halted), executed
        for slot in alarmed:
            self._responders[slot].note_alarm()
        for slot, info in zip(alarmed, infos_of(alarmed), strict=True):
            said = Verdict(
                True, self.p_value.item(slot), self.statistic.item(slot), cause[slot], sensor[slot]
            )
            answer = self._responders[slot].respond(self._observation(slot), proposed[slot], said, info)
            if answer is HALT:
                # A valid stand-in, which the brake drops, keeps the suspect action from inner wrappers.
                halted[slot] = True
                answer = actions.decode(np.zeros(actions.size).clip(actions.low, actions.high))
            if answer is not KEEP:
                intervened[slot], executed[slot] = True, answer
        if np.count_nonzero(halted):
            if self._brake is None:
                raise ValueError(f"The safety action returned si.HALT, so no action was run: {_NO_BRAKE}")
            self._brake(halted.copy())
        if not self._layout.actions.absent:
            self._batch.previous[...] = executed.reshape(self._count, -1)
        return bool(np.count_nonzero(intervened))

    def charge(self, rewards: np.ndarray) -> np.ndarray:
        """``rewards``, less the penalty where the safety action intervened."""
        if not self._penalty:
            return rewards
        return np.where(self.alarms.intervened, rewards - self._penalty, rewards)
