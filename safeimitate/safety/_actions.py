"""The simple safety actions."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from safeimitate.conformal import check_count
from safeimitate.monitor import SafetyMonitor
from safeimitate.policies import as_policy
from safeimitate.safety._protocol import call_optional, fork, require_actions
from safeimitate.safety._situation import HALT, HAND_BACK, KEEP, Directive, SafetyAction, Situation


@dataclasses.dataclass(frozen=True)
class Halt:
    """Truncate the episode without running the action."""

    def __call__(self, situation: Situation) -> Directive:
        return HALT


class Fallback:
    """Hand over to another policy: a callable or a Stable-Baselines3 model.

    Args:
        policy: It is reset before each episode, and again when it takes over after a hand-back.
        observe: Gives it its own view, such as ``lambda s: s.info["true_observation"]``. By default it
            sees what the guarded policy sees.
        deterministic: Passed to the policy's ``predict``.
    """

    def __init__(
        self,
        policy: Any,
        *,
        observe: Callable[[Situation], Any] | None = None,
        deterministic: bool | None = None,
    ) -> None:
        self.policy, self.observe = as_policy(policy, deterministic=deterministic), observe
        self._used = False

    def __repr__(self) -> str:
        return f"Fallback({self.policy})"

    def fork(self) -> "Fallback":
        twin = copy.copy(self)
        twin.policy = self.policy.fork()
        return twin

    def reset(self) -> None:
        self.policy.reset()
        self._used = False

    def __call__(self, situation: Situation) -> Any:
        if self._used and not situation.steps:
            self.policy.reset()
        self._used = True
        self.policy.act_in(situation.action_space)
        self.policy.task = situation.task
        return self.policy(situation.observation if self.observe is None else self.observe(situation))


@dataclasses.dataclass(frozen=True)
class Constant:
    """Run one fixed action, such as zero torque."""

    action: Any

    def prepare(self, monitor: SafetyMonitor) -> None:
        # A mistake must show now, not at the first alarm.
        actions = monitor.layout.actions
        if not np.isfinite(
            self.action if actions.absent else actions.encode(self.action, batched=False)
        ).all():
            raise ValueError(f"Constant needs a finite action, got {self.action!r}.")

    def __call__(self, situation: Situation) -> Any:
        return self.action


@dataclasses.dataclass(frozen=True)
class Hold:
    """Repeat the last action before the alarm. If the alarm comes at the first step, halt."""

    def prepare(self, monitor: SafetyMonitor) -> None:
        require_actions(self, monitor)

    def __call__(self, situation: Situation) -> Any:
        return HALT if situation.last_good is None else situation.last_good


class _Around:
    """A safety action that passes most of its work to another."""

    inner: SafetyAction | None

    def fork(self) -> Any:
        twin = copy.copy(self)
        twin.inner = (
            None
            if self.inner is None
            else fork(self.inner, f"The safety action inside {type(self).__name__}")
        )
        return twin

    def prepare(self, monitor: SafetyMonitor) -> None:
        call_optional(self.inner, "prepare", monitor)

    def reset(self) -> None:
        call_optional(self.inner, "reset")

    @property
    def watch(self) -> Callable[[Any, Any], Any] | None:
        return getattr(self.inner, "watch", None)


class Project(_Around):
    """Run the nearest action that the expert might take, by `SafetyMonitor.action_set` at level ``alpha``.

    In a novel state that set is empty, and the safety action ``otherwise`` decides, or else the clone.
    """

    def __init__(self, alpha: float = 0.1, otherwise: SafetyAction | None = None) -> None:
        self.alpha, self.inner = alpha, otherwise

    def __repr__(self) -> str:
        return f"Project(alpha={self.alpha!r}, otherwise={self.inner!r})"

    def prepare(self, monitor: SafetyMonitor) -> None:
        require_actions(self, monitor)
        # Too few demonstrations for alpha must be refused now, not at the first alarm.
        monitor.action_set(monitor.example_observation, self.alpha)
        super().prepare(monitor)

    def __call__(self, situation: Situation) -> Any:
        monitor, observation = situation.monitor, situation.observation
        if allowed := monitor.action_set(observation, self.alpha):
            return KEEP if situation.proposed in allowed else allowed.project(situation.proposed)
        return monitor.policy(observation) if self.inner is None else self.inner(situation)


class Notify(_Around):
    """Call ``callback(situation)`` once when an alarm comes, and leave the action to ``then``, if given."""

    def __init__(self, callback: Callable[[Situation], Any], then: SafetyAction | None = None) -> None:
        if not callable(callback):
            raise ValueError(f"callback must be a function of the situation, got {callback!r}.")
        self.callback, self.inner = callback, then

    def __repr__(self) -> str:
        return f"Notify(then={self.inner!r})"

    def __call__(self, situation: Situation) -> Any:
        if not situation.steps:
            self.callback(situation)
        return KEEP if self.inner is None else self.inner(situation)


class HandBack(_Around):
    """Run ``action`` until the evidence has settled, then return control and drop the alarm.

    Settled means ``after`` steps in a row below the median nominal episode's peak, which is well under
    the alarm's threshold. Each further alarm in an episode doubles the wait, so control cannot chatter.
    """

    inner: SafetyAction

    def __init__(self, action: SafetyAction, after: int = 25) -> None:
        if not callable(action):
            raise ValueError(f"action must be a safety action such as si.Fallback(policy), got {action!r}.")
        self.inner, self.after = action, check_count("after", after, 1)
        self._wait, self._calm, self._settled = after, 0, -np.inf

    def __repr__(self) -> str:
        return f"HandBack({self.inner!r}, after={self.after})"

    def prepare(self, monitor: SafetyMonitor) -> None:
        super().prepare(monitor)
        self._settled = min(float(np.median(monitor.nominal_peaks)), monitor.threshold)

    def reset(self) -> None:
        super().reset()
        self._wait, self._calm = self.after, 0

    def __call__(self, situation: Situation) -> Any:
        statistic = situation.verdict.statistic
        self._calm = self._calm + 1 if statistic <= self._settled and statistic < np.inf else 0
        if self._calm <= self._wait:
            return self.inner(situation)
        self._wait, self._calm = 2 * self._wait, 0
        return HAND_BACK
