"""Carrying on with no expert and no backup."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from safeimitate.monitor import SafetyMonitor
from safeimitate.policies import Policy, as_policy
from safeimitate.safety._protocol import require_actions
from safeimitate.safety._situation import KEEP, Situation
from safeimitate.safety.diagnosis._diagnoser import prepare_diagnosis
from safeimitate.safety.diagnosis._plant import Plant

# The clone's error in the guarded policy's actions, as a root mean square in their standard deviations.
# Clones that failed where their policy did not had errors of 0.13 and more.
_FAITHFUL, _THE_SAME = 0.08, 1e-4
_FAMILIAR_STEPS = 3


def clone_error(monitor: SafetyMonitor) -> float:
    """How far the clone is from reproducing the guarded policy's actions in the calibration episodes."""
    nominal = monitor.nominal_steps
    if not nominal:
        return np.inf
    units = monitor.layout.units
    seen = np.concatenate([steps.observations[: len(steps.actions)] for steps in nominal])
    taken = np.concatenate([steps.actions for steps in nominal])
    actions = monitor.layout.actions
    errors = monitor.policy.act_on_rows(seen) - taken.clip(actions.low, actions.high)
    errors = (
        errors != 0
        if actions.categorical
        else errors / np.maximum(taken.std(axis=0), 0.05 * units.action_scale)
    )
    return float(np.sqrt(np.square(errors).max(axis=1).mean()))


def _at_its_best(policy: Any) -> Policy:
    """A Stable-Baselines3 model samples by default, which a user who did not ask for it would not expect."""
    policy = as_policy(policy)
    predict = getattr(policy.wrapped, "predict", None)
    if (
        policy.options.deterministic is None
        and predict
        and "deterministic" in inspect.signature(predict).parameters
    ):
        return as_policy(policy, deterministic=True)
    return policy


class Recover:
    """Undo the fault as far as it can be diagnosed, and otherwise leave the action alone.

    - Faulty sensors: the policy acts on the repaired observation.
    - Corrupted actions: the policy is asked again.
    - A faulty actuator or changed physics, if the monitor has probes: the command is corrected, and under
      a delay the policy acts on the observation that its action will meet.

    Args:
        policy: The guarded policy, as `as_policy` takes it. Each environment gets a copy. Without it, the
            clone stands in, but only if it reproduced the guarded policy's actions in the calibration.
    """

    def __init__(self, policy: Any = None) -> None:
        self.policy = None if policy is None else _at_its_best(policy)
        self._error, self._compensates = np.inf, False
        self._following = self._strayed = False

    def __repr__(self) -> str:
        return f"Recover({self.policy or ''})"

    def fork(self) -> "Recover":
        twin = copy.copy(self)
        twin.policy = self.policy and self.policy.fork()
        return twin

    def prepare(self, monitor: SafetyMonitor) -> None:
        require_actions(self, monitor)
        prepare_diagnosis(monitor)
        self._compensates = Plant.of(monitor).response is not None
        if self.policy is None:
            self._error = clone_error(monitor)
        else:
            self.policy.act_in(monitor.action_space)

    def reset(self) -> None:
        if self.policy is not None:
            self.policy.reset()

    @property
    def watch(self) -> Callable[[Any, Any], None] | None:
        """A policy with a memory must see the whole episode, so that its copy remembers the same."""
        return self._keep_up if self.policy is not None and self.policy.remembers else None

    def _keep_up(self, observation: Any, task: Any) -> None:
        if self.policy is not None and self.policy.remembers:
            self.policy.task = task
            self.policy(observation)

    def _follows(self, situation: Situation) -> bool:
        """Whether the actions have turned surprising, in a state in which the clone is known to be right.

        In a novel one the two may just disagree, and either may be the better.
        """
        high = situation.diagnoser.high
        if not situation.steps:
            self._following = False
            self._strayed = len(situation.batch.recent(situation.slot)[1]) < _FAMILIAR_STEPS
        if not self._following:
            self._strayed |= high("state") or high("transition")
            self._following = high("action") and (self._error <= _THE_SAME or not self._strayed)
        return self._following

    def _driver(self, situation: Situation, proposed: np.ndarray) -> Callable[[Any], Any] | None:
        """Who acts in place of the proposed action, if anyone."""
        policy, diagnoser = self.policy, situation.diagnoser
        if policy is not None:
            if not situation.steps and not policy.remembers:
                policy.reset()  # it may hold a chunk from an earlier alarm
            policy.act_in(situation.action_space)
            policy.task = situation.task
            return policy
        if self._error <= _FAITHFUL and (
            self._follows(situation) or diagnoser.blames_sensors or diagnoser.delay
        ):
            return situation.monitor.policy
        # Any clone is better than an action that is not even a number.
        return None if np.isfinite(proposed).all() else situation.monitor.policy

    def __call__(self, situation: Situation) -> Any:
        diagnoser, actions = situation.diagnoser, situation.diagnoser.actions
        proposed = np.empty(actions.size)
        actions.write(situation.proposed, proposed)
        chosen = proposed.copy()
        if (driver := self._driver(situation, proposed)) is not None:
            seen = diagnoser.foreseen(situation.observation)
            actions.write(driver(seen), chosen)
            if not np.isfinite(chosen).all():
                actions.write(situation.monitor.policy(seen), chosen)
        if self._compensates:
            chosen = diagnoser.compensated(chosen)
        same = (np.abs(chosen - proposed) <= 1e-7 + 1e-5 * np.abs(chosen)).all()
        return KEEP if same else actions.decode(chosen)
