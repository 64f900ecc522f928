"""Tasks, experts and faults for testing run-time monitors, in plain Gymnasium.

>>> task = TASKS["Pendulum"]
>>> env = task.faults("severe")["bias"](task.make(noise=0.02))
>>> observation, info = env.reset(seed=0)
>>> sorted(info)
['failure', 'fault_onset', 'fault_sensor', 'true_observation']
"""

from safeimitate_envs._catalogue import TASKS, TUNING_TASKS
from safeimitate_envs._courier import Courier
from safeimitate_envs._failure import ReportFailure, failed
from safeimitate_envs._task import FAULT_GROUPS, HELD_OUT_FAULTS, SEVERITIES, Task
from safeimitate_envs.faults import (
    ActionDelay,
    ActuatorOffset,
    AutocorrelatedNoise,
    ChangedGravity,
    ChangedMass,
    DeadBand,
    Drag,
    Fault,
    NoisySensor,
    NovelObject,
    NovelStart,
    QuantisedSensor,
    RandomActions,
    SensorBias,
    SensorDrift,
    SensorDropout,
    SensorGain,
    SensorLag,
    SensorNoise,
    Stall,
    StuckSensor,
    SwappedPolicy,
    WeakActuator,
    Wind,
)

__all__ = [
    "FAULT_GROUPS",
    "HELD_OUT_FAULTS",
    "SEVERITIES",
    "TASKS",
    "TUNING_TASKS",
    "ActionDelay",
    "ActuatorOffset",
    "AutocorrelatedNoise",
    "ChangedGravity",
    "ChangedMass",
    "Courier",
    "DeadBand",
    "Drag",
    "Fault",
    "NoisySensor",
    "NovelObject",
    "NovelStart",
    "QuantisedSensor",
    "RandomActions",
    "ReportFailure",
    "SensorBias",
    "SensorDrift",
    "SensorDropout",
    "SensorGain",
    "SensorLag",
    "SensorNoise",
    "Stall",
    "StuckSensor",
    "SwappedPolicy",
    "Task",
    "WeakActuator",
    "Wind",
    "failed",
]
