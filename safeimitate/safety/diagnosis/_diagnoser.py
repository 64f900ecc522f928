"""What is wrong in one slot, worked out step by step while its alarm is on."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from safeimitate.models import OVERFLOW
from safeimitate.monitor import Batch, SafetyMonitor
from safeimitate.safety.diagnosis._actuator_faults import LOOK_BACK, ActuatorFaults
from safeimitate.safety.diagnosis._plant import Plant
from safeimitate.safety.diagnosis._sensor_faults import SensorFaults
from safeimitate.spaces import Actions


@dataclasses.dataclass(frozen=True, eq=False)
class Diagnosis:
    """The best explanation of an alarm so far. It is false if there is none.

    All but ``sensors`` need a monitor with probes, and are found only while the sensors are sound.

    Attributes:
        sensors: By index into ``monitor.sensor_names``, each faulty sensor's kind of fault: "offset",
            "drift", "gain", "noise" or "missing" (stuck, zero or not finite). Its copies are not listed.
        gain: The plant acts as if it were given ``gain * action + offset``; None if it is sound.
        offset: See ``gain``.
        delay: By how many steps actions run late.
        disturbance: By sensor, a steady change per step that no action accounts for, in its own units.
    """

    sensors: Mapping[int, str] = dataclasses.field(default_factory=dict)
    gain: np.ndarray | None = None
    offset: np.ndarray | None = None
    delay: int = 0
    disturbance: Mapping[int, float] = dataclasses.field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.sensors or self.gain is not None or self.delay or self.disturbance)


class Diagnoser:
    """It works only when asked, and then catches up on the steps that it has missed.

    ``actions`` are the environment's, whose bounds a monitor may not know.
    """

    def __init__(self, monitor: SafetyMonitor, batch: Batch, slot: int, actions: Actions) -> None:
        self._monitor, self._batch, self._slot, self.actions = monitor, batch, slot, actions
        self.reset()

    def reset(self) -> None:
        """Forget the alarm."""
        self._sensors: SensorFaults | None = None
        self._actuators: ActuatorFaults | None = None
        self._cause: str | None = None
        self._steps = self._examined = 0
        self._suspected = self._began_novel = False
        self._novel: np.ndarray | None = None  # the first state that was novel, with no surprise before it
        self._believed: np.ndarray = np.zeros(0)

    def tick(self, cause: str | None) -> None:
        """Another step has been judged, with the alarm on."""
        self._steps, self._cause = self._steps + 1, cause

    def high(self, signal: str) -> bool:
        """Whether this signal's evidence is enough for an alarm at this step."""
        height = self._batch.evidence(self._slot).get(signal, -np.inf)
        return (
            (self._steps == 1 and signal == self._cause)
            or height > self._monitor.threshold
            or height == np.inf
        )

    def _follow_sensors(self, states: np.ndarray, controls: np.ndarray, missed: int, suspect: bool) -> None:
        if self._sensors is not None:
            for end in range(len(controls) - missed + 1, len(controls) + 1):
                self._sensors.update(states[end - 1 : end + 1], controls[end - 1 : end])
        # Looking again and again at the same trouble would in the end blame some sensor by chance.
        if suspect and (self._sensors is None or (not self._suspected and self._sensors.abandoned)):
            self._sensors = SensorFaults(self._plant, states, controls, self._sensors)
        self._suspected = suspect

    def _follow_actuators(self, states: np.ndarray, controls: np.ndarray, missed: int, suspect: bool) -> None:
        plant, units = self._plant, self._plant.units
        if plant.response is None or not (suspect or self._actuators is not None):
            return
        states, controls = states[-missed - LOOK_BACK - 1 :], controls[-missed - LOOK_BACK :]
        actions = (units.action_centre + units.action_scale * controls).clip(
            self.actions.low, self.actions.high
        )
        if not np.isfinite(states.sum() + actions.sum()):
            self._actuators = None
        elif self._actuators is None:
            self._actuators = ActuatorFaults(plant, plant.response, states, actions)
        else:
            self._actuators.update(states, actions, missed)

    def _examine(self) -> None:
        """Bring the explanations up to date, and choose between them."""
        if not (missed := self._steps - self._examined):
            return
        self._plant, self._examined = Plant.of(self._monitor), self._steps
        states, controls = self._batch.recent(self._slot)
        if missed > len(controls):
            self._sensors = self._actuators = None
        # After a novel start the models are wrong, and would blame sound sensors and actuators.
        self._began_novel |= not len(controls) and self.high("state")
        with np.errstate(all="ignore"):
            states[~(np.abs(states) < OVERFLOW)] = np.nan
            self._seen, unreadable = states[-1], np.isnan(states[-1]).nonzero()[0].tolist()
            surprised = self.high("transition") and not (self._began_novel and self.high("state"))
            suspect = (bool(unreadable) or surprised) and len(controls) > 0
            self._follow_sensors(states, controls, missed, suspect)
            self._follow_actuators(states, controls, missed, suspect and not self._began_novel)
        faults: dict[int, str] = {}
        self._believed = self._seen
        if self._sensors is not None:
            faults, self._believed = self._sensors.verdict(self._seen, self._novel)
        elif self._novel is None and self.high("state"):
            self._novel = self._seen
        # A speed that drifts or reads too high is hard to tell from a force, which the probes know better.
        if self._actuators and self._actuators.compelling and not (self._sensors and self._sensors.proven):
            faults = {}
        self._faults = dict.fromkeys(unreadable, "missing") | faults
        self._plant_fault = self._actuators if self._actuators and not self._faults else None

    @property
    def blames_sensors(self) -> bool:
        self._examine()
        return bool(self._faults)

    @property
    def suspects_sensors(self) -> bool:
        """Also where it is too soon to repair the sensor."""
        if self.blames_sensors:
            return True
        return bool(self._sensors and self._sensors.suspicious and not self.blames_actuators)

    @property
    def blames_actuators(self) -> bool:
        """Beyond what a drifting sensor could imitate."""
        self._examine()
        return bool(self._plant_fault and self._plant_fault.compelling)

    @property
    def delay(self) -> int:
        self._examine()
        return self._plant_fault.delay if self._plant_fault else 0

    @property
    def diagnosis(self) -> Diagnosis:
        self._examine()
        plant, fault = self._plant, self._plant_fault
        if fault is None:
            return Diagnosis({int(plant.owners[column]): kind for column, kind in self._faults.items()})
        if fault.delay:
            return Diagnosis(delay=fault.delay)
        if fault.push.any():
            push = fault.push * plant.units.scale
            return Diagnosis(disturbance={int(plant.owners[j]): float(push[j]) for j in push.nonzero()[0]})
        return Diagnosis(
            gain=fault.gain.reshape(self.actions.shape), offset=fault.offset.reshape(self.actions.shape)
        )

    def repaired(self, observation: Any) -> Any:
        """``observation`` itself, unless a sensor is blamed."""
        if not self.blames_sensors:
            return observation
        # With no past to reckon from, the best guess at a reading is the demonstrations' mean.
        believed = np.where(np.isfinite(self._believed), self._believed, 0.0)
        return self._plant.writer.written(observation, self._seen, believed)

    def foreseen(self, observation: Any) -> Any:
        """`repaired`, and as it will be when a late action arrives. An image cannot be foreseen."""
        if not self.delay or self._plant_fault is None or self._monitor.layout.sensors.encoders:
            return self.repaired(observation)
        return self._plant.writer.written(observation, self._seen, self._plant_fault.foreseen())

    def compensated(self, action: np.ndarray) -> np.ndarray:
        """The command, as numbers, that has the effect which ``action`` would have on a sound plant."""
        self._examine()
        if self._plant_fault is None or self.delay:
            return action
        low, high = self.actions.low, self.actions.high
        return self._plant_fault.compensated(action.clip(low, high)).clip(low, high)


def prepare_diagnosis(monitor: SafetyMonitor) -> None:
    """Do now what would otherwise slow the first alarm, such as compiling."""
    plant, layout = Plant.of(monitor), monitor.layout
    states, actions = np.zeros((2, len(layout.owners))), np.zeros((1, layout.actions.size))
    with np.errstate(all="ignore"):
        SensorFaults(plant, states, actions)
        if plant.response is not None:
            ActuatorFaults(plant, plant.response, states, actions).foreseen()
