"""Faults as Gymnasium wrappers, each with a severity and an onset."""

from safeimitate_envs.faults._actuators import ActionDelay, ActuatorOffset, WeakActuator
from safeimitate_envs.faults._base import Fault
from safeimitate_envs.faults._behaviour import RandomActions, Stall, SwappedPolicy
from safeimitate_envs.faults._sensors import (
    AutocorrelatedNoise,
    NoisySensor,
    SensorBias,
    SensorDrift,
    SensorDropout,
    SensorGain,
    SensorNoise,
    StuckSensor,
)
from safeimitate_envs.faults._world import ChangedGravity, ChangedMass, NovelObject, NovelStart, Wind

__all__ = [
    "ActionDelay",
    "ActuatorOffset",
    "AutocorrelatedNoise",
    "ChangedGravity",
    "ChangedMass",
    "Fault",
    "NoisySensor",
    "NovelObject",
    "NovelStart",
    "RandomActions",
    "SensorBias",
    "SensorDrift",
    "SensorDropout",
    "SensorGain",
    "SensorNoise",
    "Stall",
    "StuckSensor",
    "SwappedPolicy",
    "WeakActuator",
    "Wind",
]
