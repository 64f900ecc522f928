"""A safety action for each cause of an alarm."""

import copy
import dataclasses
import difflib
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from safeimitate.monitor import SafetyMonitor
from safeimitate.safety._protocol import call_optional, fork
from safeimitate.safety._situation import KEEP, SafetyAction, Situation
from safeimitate.safety.diagnosis._diagnoser import prepare_diagnosis
from safeimitate.signals import BUILT_IN

_GROUPS = {
    "camera": "sensor",
    "transition": "physics",
    "action": "behaviour",
    "state": "novelty",
    "incongruence": "novelty",
    **dict.fromkeys(("risk", "progress", "chunk", "embedding"), "failure"),
}
_OTHERWISE = "otherwise"
_WAIT = 6  # steps for which unexpected motion may go undiagnosed, before it is put down to the physics
_SETTLED = 8  # steps for which a fault must be diagnosed, before that holds for the rest of the alarm


def _no_such_group(name: str, groups: list[str]) -> TypeError:
    if name in BUILT_IN:
        guess = f" Give a signal's action in a dict: Route({{{name!r}: ...}})."
    else:
        guess = "".join(f" Did you mean {close}=?" for close in difflib.get_close_matches(name, groups, 1))
    return TypeError(f"Route has no keyword {name!r}.{guess} Its keywords are {', '.join(groups)}.")


class Route:
    """Choose a safety action by the alarm's cause. None leaves the proposed action alone.

    The choice is made at every step, since a diagnosis can take a few. Each action counts `Situation.steps`
    from when it took over.

    Args:
        signals: By a signal's name, such as that of your own. These go before the groups.
        sensor: A sensor that the diagnosis blames, whichever signal noticed it first, or a faulty camera.
        physics: Unexpected motion with sound sensors: a faulty actuator, or changed physics.
        behaviour: Actions unlike the demonstrations'.
        novelty: A state unlike the demonstrations', or one on which the models disagree.
        failure: A predicted failure of the policy: "risk", "progress", "chunk" and "embedding".
        otherwise: Every cause for which nothing is given.
    """

    def __init__(
        self,
        signals: Mapping[str, SafetyAction | None] | None = None,
        *,
        sensor: Any = ...,
        physics: Any = ...,
        behaviour: Any = ...,
        novelty: Any = ...,
        failure: Any = ...,
        otherwise: SafetyAction | None = None,
        **misnamed: NoReturn,
    ) -> None:
        if not isinstance(signals, Mapping | None):
            raise ValueError(
                f"Route takes safety actions by cause, as in Route(sensor=si.Recover()); got {signals!r}."
            )
        groups = {"sensor": sensor, "physics": physics, "behaviour": behaviour, "novelty": novelty}
        groups |= {"failure": failure, _OTHERWISE: otherwise}
        for name in misnamed:
            raise _no_such_group(name, [*groups])
        self.signals = dict(signals or {})
        self.groups = {name: action for name, action in groups.items() if action is not ...}
        self._acting: SafetyAction | None = None
        self._took_over = 0  # the alarm's step at which it did
        self._sensor_steps = self._actuator_steps = self._unsuspected_steps = 0  # each in a row
        for name, action in (*self.signals.items(), *self.groups.items()):
            if action is not None:
                fork(action, f"Route's action for {name!r}")  # refuses what is no safety action

    def __repr__(self) -> str:
        given = [f"{name}={action!r}" for name, action in self.groups.items() if action or name != _OTHERWISE]
        return f"Route({', '.join([repr(self.signals)] * bool(self.signals) + given)})"

    @property
    def actions(self) -> list[SafetyAction]:
        """Each one once, however many causes it serves."""
        given = [*self.signals.values(), *self.groups.values()]
        return list({id(action): action for action in given if action is not None}.values())

    def fork(self) -> "Route":
        twin, forks = copy.copy(self), {id(action): fork(action) for action in self.actions}
        twin.signals, twin.groups = (
            {name: forks.get(id(action)) for name, action in own.items()}
            for own in (self.signals, self.groups)
        )
        return twin

    def prepare(self, monitor: SafetyMonitor) -> None:
        if unknown := self.signals.keys() - {*monitor.signals, *BUILT_IN}:
            raise ValueError(
                f"Route names the signal {min(unknown, key=str)!r}, but the monitor's are "
                f"{list(monitor.signals)}. Give a group of causes as a keyword, such as sensor=."
            )
        prepare_diagnosis(monitor)
        for action in self.actions:
            call_optional(action, "prepare", monitor)

    def reset(self) -> None:
        for action in self.actions:
            call_optional(action, "reset")

    @property
    def watch(self) -> Callable[[Any, Any], None] | None:
        return self._watch if any(getattr(action, "watch", None) for action in self.actions) else None

    def _watch(self, observation: Any, task: Any, acting: Any = None) -> None:
        for action in self.actions:
            if action is not acting and (watch := getattr(action, "watch", None)):
                watch(observation, task)

    def _for(self, group: str) -> SafetyAction | None:
        return self.groups.get(group, self.groups[_OTHERWISE])

    def _diagnosed(self, situation: Situation, cause: str) -> SafetyAction | None:
        """The action of the group that the diagnosis so far points to, or else the cause."""
        diagnoser = situation.diagnoser
        if not situation.steps:
            self._sensor_steps = self._actuator_steps = self._unsuspected_steps = 0
        if self._sensor_steps < _SETTLED:
            self._sensor_steps = self._sensor_steps + 1 if diagnoser.blames_sensors else 0
        suspected = self._sensor_steps or diagnoser.suspects_sensors
        if not suspected and self.groups.get("physics") and diagnoser.blames_actuators:
            self._actuator_steps += 1
        elif self._actuator_steps < _SETTLED:
            self._actuator_steps = 0
        self._unsuspected_steps = 0 if suspected else self._unsuspected_steps + 1
        if suspected:
            return self._for("sensor")
        action = self._for("physics" if self._actuator_steps >= _SETTLED else _GROUPS.get(cause, _OTHERWISE))
        # Noise and drift take a few steps to tell from changed physics, and a halt cannot be taken back.
        early = cause == "transition" and self._unsuspected_steps <= _WAIT
        return (
            None if early and action is not self._for("sensor") and not diagnoser.blames_actuators else action
        )

    def __call__(self, situation: Situation) -> Any:
        cause = str(situation.verdict.cause)
        action = self.signals[cause] if cause in self.signals else self._diagnosed(situation, cause)
        if action is not self._acting or not situation.steps:
            self._acting, self._took_over = action, situation.steps
        self._watch(situation.observation, situation.task, action)
        if action is None:
            return KEEP
        return action(dataclasses.replace(situation, steps=situation.steps - self._took_over))
