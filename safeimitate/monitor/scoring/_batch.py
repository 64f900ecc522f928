"""Episodes under way, side by side: their buffers, their memory, and the one call that steps them all."""

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from safeimitate._pinned import Stage, link
from safeimitate.monitor.scoring._explanation import Alarm, explain
from safeimitate.monitor.scoring._intake import HISTORY, Causes, buffers, take_in
from safeimitate.monitor.scoring._state_blame import name_state
from safeimitate.signals import OwnSignal

if TYPE_CHECKING:
    from safeimitate.monitor.scoring._scorer import Scorer

CAUSES = ("state", "action")  # of an alarm on an observation, and on an action, that is not finite


class Batch:
    """The one path behind live steps, vector steps, `score` and calibration. Every run has its own.

    Live, each of ``slots`` episodes has one row. For a replay, one slot has many ``rows``.

    Attributes:
        observations, proposed: The rows to fill before `step`, through ``layout``'s sensors and actions.
        tasks, extras: Likewise, through `set_task` and `write_extras`, if ``layout`` has any.
        previous: The actions that ran before them. `step` leaves the proposed ones here.
        verdicts: Each row's ``p_value``, ``statistic``, ``cause`` and ``sensor``, with -1 for none.
        names: The signal behind each cause.
        covered: If the guarantee is only for some tasks: those. The first other one draws a warning.
        own: Per slot, the user's signals. If there are any, `supply` must be called before `step`.
    """

    def __init__(self, scorer: "Scorer", slots: int, rows: int | None = None) -> None:
        self._scorer, self.layout, self.names = scorer, scorer.layout, scorer.names
        own = [signal for signal in scorer.running.values() if isinstance(signal, OwnSignal) and rows is None]
        self.own = [[(signal, signal.fork()) for signal in own] for _ in range(slots if own else 0)]
        rows = rows or slots
        self._history, self._inputs = buffers(self.layout, slots, rows)
        self._memory, self.verdicts = scorer.statistic.buffers(slots, rows, len(self.names))
        self._memories = [signal.memory(slots) for signal in scorer.running.values()]
        self.observations, self.readings = self._inputs.observations, np.zeros((rows, len(scorer.owners)))
        self.tasks, self.extras = self._inputs.task, self._inputs.extras
        self.proposed, self.previous = (np.zeros((rows, self.layout.actions.size)) for _ in range(2))
        self._gaps = np.zeros((slots, len(self.layout.owners)))
        self.covered: Sequence[str] = ()
        self._explained: dict[int, str] = {}
        self._link()

    def _link(self) -> None:
        scorer, layout, inputs, readings = self._scorer, self.layout, self._inputs, self.readings
        signals, values = scorer.running, scorer.values
        causes = Causes(
            signal=np.array([scorer.names.index(name) for name in CAUSES]),
            position=np.array([values.get(name, -1) for name in CAUSES]),
        )
        compiled = sum(len(own) for (name, _), own in scorer.positions.items() if not signals[name].compiled)
        fixed = layout.units, layout.plausible, layout.owners, causes
        rows = inputs, self.proposed, self.previous, readings, compiled, self.verdicts
        stages = [Stage(take_in, (*fixed, self._history, *rows))]
        if any(signal.needs_clone for signal in signals.values()):
            stages.append(scorer.clone().stage(inputs))
        each = zip(signals.values(), signals, self._memories, strict=True)
        for signal, name, memory in sorted(each, key=lambda entry: entry[0].reads_signals):
            keys = [*((name, reading) for reading in signal.readings), *signal.sources]
            stages.append(
                signal.stage(memory, inputs, readings, [scorer.positions[key].start for key in keys])
            )
        steps = inputs.slot, inputs.step, inputs.fresh, inputs.task
        stages.append(scorer.statistic.stage(self._memory, steps, readings, scorer.owners, self.verdicts))
        state = scorer.built_in["state"]
        if any(signal is state for signal in scorer.signals.values()):
            known = state.weights.free_low, state.weights.free_high, state.weights.landmarks
            naming = scorer.names.index("state"), scorer.names_states, known, layout.owners
            stages.append(Stage(name_state, (*naming, inputs, self._memory, self._gaps, self.verdicts)))
        out, kernels = self.verdicts, [stage for stage in stages if isinstance(stage, Stage)]
        in_python = [*filter(callable, stages)]
        self._linked = in_python, link(kernels, (out.p_value, out.statistic, out.cause, out.sensor))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_linked"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._link()

    def supply(self, slot: int, observation: Any, action: Any, previous: np.ndarray) -> None:
        """Step the slot's `own` signals. ``previous`` is its row of that buffer."""
        first = self._history.fresh[slot]
        with np.errstate(invalid="ignore"):
            executed = None if first or self.layout.actions.absent else self.layout.actions.decode(previous)
        action = None if self.layout.actions.absent else action
        for fitted, signal in self.own[slot]:
            if first:
                signal.reset()
            values = fitted.numbers(signal.step(observation, action, executed))
            at = self._scorer.values[fitted.name]
            self.readings[slot, at : at + len(values)] = values

    def set_task(self, slot: int, task: object) -> None:
        """Name the task of the slot's episode. It stays until the next is named."""
        self.tasks[slot] = index = self.layout.task_index(task)
        if index < 0 and task is not None and self.covered:
            known, self.covered = ", ".join(map(repr, self.covered[:10])), ()
            warnings.warn(
                f"The task {task!r} was not in the calibration, so it is judged leniently, with no "
                f"guarantee. The tasks there include {known}.",
                stacklevel=4,
            )

    def write_extras(self, slot: int, extras: Mapping[str, Any] | None) -> None:
        """Take the policy's extras for the slot's next step."""
        self.layout.extras.write(extras, self.extras[slot], bool(self._history.fresh[slot]))

    def step(self, count: int) -> tuple[float, float, int, int]:
        """Judge the first ``count`` rows in order; the first's p-value, statistic, cause and sensor."""
        functions, run = self._linked
        for function in functions:
            function(count)
        return run(count)

    def reset(self, slots: Any, step: int = 0) -> None:
        """Begin a new episode in ``slots``, an index or a mask, as if at this step of it."""
        self._history.steps[slots], self._history.fresh[slots] = step, True
        if self.extras.size:
            self.extras[slots] = 0.0
        if self._explained:
            for slot in np.atleast_1d(np.arange(len(self._gaps))[slots]).tolist():
                self._explained.pop(slot, None)

    def repeat(self) -> None:
        """The last step was judged but did not run, so the next one shows no transition."""
        self._history.known[:] = 0

    def release(self, slot: int) -> None:
        """Drop the slot's alarm, and start its p-value afresh. The channels keep their levels."""
        self._memory.p_values[slot], self._memory.blame[slot] = 1.0, -1
        self._explained.pop(slot, None)

    def _alarms(self, slot: int) -> list[Alarm | None]:
        """One per fold."""
        return [self.alarm(slot)]

    def alarm(self, slot: int) -> Alarm | None:
        """What was noted when the slot's alarm came, if it is on."""
        memory = self._memory
        if memory.blame[slot, 0] < 0:
            return None
        facts = *memory.blame[slot].tolist(), *memory.alarm[slot].tolist()
        return Alarm._make([self._scorer, *facts, *memory.at_alarm[slot].copy(), self._gaps[slot].copy()])

    def explanation(self, slot: int) -> str | None:
        """The slot's alarm in a sentence, if it is on."""
        if slot not in self._explained:
            cause, sensor = self._memory.blame[slot].tolist()
            if cause < 0 or self._history.fresh[slot]:
                return None
            self._explained[slot], _ = explain(self._alarms(slot), cause, sensor)
        return self._explained[slot]

    def recent(self, slot: int) -> tuple[np.ndarray, np.ndarray]:
        """The slot's states up to the one just judged, and the controls between them, in standard units."""
        history = self._history
        order = np.arange(max(history.steps[slot] - HISTORY, 0), history.steps[slot]) % HISTORY
        return history.states[slot, order], history.controls[slot, order[:-1]]

    def last_executed(self, slot: int) -> Any:
        """The action that ran before the step just judged; None if there was none, or it was not finite."""
        units = self.layout.units
        if self.layout.actions.absent:
            return None
        rows = units.action_centre + units.action_scale * self.recent(slot)[1][-1:]
        return self.layout.actions.decode(rows[0]) if len(rows) and np.isfinite(rows).all() else None

    def signals(self, slot: int) -> dict[str, float]:
        """Each signal's value at the slot's step just judged."""
        return {
            name: float(self.readings[slot, at])
            for name, at in self._scorer.values.items()
            if name in self._scorer.signals
        }

    def evidence(self, slot: int) -> dict[str, float]:
        """Each signal's part in the statistic at that step."""
        return dict(zip(self._scorer.signals, self.verdicts.evidence[slot].tolist(), strict=False))
