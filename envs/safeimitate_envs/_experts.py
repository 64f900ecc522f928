"""The experts: stateless functions of one observation."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

DATA = Path(__file__).parent / "data"


def _limit(value: float, bound: float) -> float:
    return max(-bound, min(bound, value))


def cart_pole(observation: np.ndarray) -> int:
    """Pushes under the pole, which it lets lean towards the middle of the track."""
    position, speed, angle, spin = observation.tolist()
    return int(angle + 0.25 * spin + 0.06 * _limit(position, 1.0) + 0.09 * speed > 0)


def pendulum(observation: np.ndarray) -> np.ndarray:
    """Pumps energy until it suffices to reach the top, where a PD law takes over."""
    cos, sin, spin = observation.tolist()
    lack = 15 * (1 - cos) - 0.5 * spin**2
    pump = 2 * math.tanh(0.6 * lack) * math.tanh(4 * spin)
    hold = _limit(-10 * math.atan2(sin, cos) - 2 * spin, 2.0)
    near_top = 0.5 + 0.5 * math.tanh(20 * (cos - 0.8))
    return np.array([near_top * hold + (1 - near_top) * pump], np.float32)


def acrobot(observation: np.ndarray) -> int:
    """Pumps energy: the torque follows the elbow's motion and opposes the shoulder's."""
    return 2 if observation[5] - 2 * observation[4] > 0 else 0


def mountain_car(observation: np.ndarray) -> int:
    """Pumps energy by pushing the way the car rolls."""
    return 2 if observation[1] > 0 else 0


def mountain_car_continuous(observation: np.ndarray) -> np.ndarray:
    """Pumps energy smoothly, and backs off from a standstill."""
    return np.array([0.8 * math.tanh(150 * observation[1] - 0.3)], np.float32)


def _descent(observation: np.ndarray) -> tuple[float, float]:
    """The lift and the turn that a lander needs; 1 is about an engine's full force."""
    x, height, vx, vy, angle, spin, left_leg, right_leg = observation.tolist()
    if left_leg > 0.5 or right_leg > 0.5:
        return 0.0, 0.0
    # Tilt to close in on the pad, and sink more slowly when low or far from it.
    tilt = _limit(1.2 * (vx + _limit(0.8 * x, 0.5)), 0.45)
    sink = 0.12 + 0.55 * min(max(height, 0.0), 1.0) - 0.9 * min(abs(x), 0.5)
    return 0.55 - 6 * (vy + sink), 7 * (tilt - angle) - 8 * spin


def lunar_lander(observation: np.ndarray) -> int:
    """Fires the one engine that is needed most."""
    lift, turn = _descent(observation)
    if max(lift, abs(turn)) < 0.5:
        return 0
    return 2 if lift > abs(turn) else 1 if turn > 0 else 3


def lunar_lander_continuous(observation: np.ndarray) -> np.ndarray:
    """The main engine starts at half force above 0, and the side engines beyond ±0.5."""
    lift, turn = _descent(observation)
    return np.array([_limit(2 * lift - 1, 1.0), _limit(-1.5 * turn, 1.0)], np.float32)


def reacher(observation: np.ndarray) -> np.ndarray:
    """A critically damped PD law towards the inverse kinematics, with the elbow bent to the left."""
    cos1, cos2, sin1, sin2, x, y, spin1, spin2 = observation[:8].tolist()
    upper, lower = 0.1, 0.11
    elbow = math.acos(max(-0.985, min(1.0, (x**2 + y**2 - upper**2 - lower**2) / (2 * upper * lower))))
    shoulder = math.atan2(y, x) - math.atan2(lower * math.sin(elbow), upper + lower * math.cos(elbow))
    errors = (math.remainder(shoulder - math.atan2(sin1, cos1), math.tau), elbow - math.atan2(sin2, cos2))
    torques = [
        _limit(0.25 * error - 0.065 * spin, 1.0) for error, spin in zip(errors, (spin1, spin2), strict=True)
    ]
    return np.array(torques, np.float32)


@dataclass(frozen=True)
class StoredPolicy:
    """Tanh layers with a linear output in [-1, 1], from the arrays that ``train_experts`` writes."""

    name: str

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        mean, scale, layers = _load(self.name)
        values = ((observation - mean) / scale).clip(-10, 10)
        for weight, bias in layers[:-1]:
            values = np.tanh(values @ weight + bias)
        weight, bias = layers[-1]
        return (values @ weight + bias).clip(-1, 1).astype(np.float32)


@functools.cache
def _load(name: str) -> tuple[np.ndarray, np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    with np.load(DATA / f"{name}.npz") as stored:
        arrays = {key: values.astype(float) for key, values in stored.items()}
    layers = [(arrays[f"weight{i}"], arrays[f"bias{i}"]) for i in range(len(arrays) // 2 - 1)]
    return arrays["mean"], arrays["scale"], layers


@dataclass(frozen=True)
class Redirected:
    """A policy for another goal or another robot: the expert, with ``{sensor: (gain, shift)}`` applied."""

    expert: Callable[[np.ndarray], Any]
    changes: dict[int, tuple[float, float]]

    def __call__(self, observation: np.ndarray) -> Any:
        seen = observation.astype(float)
        for sensor, (gain, shift) in self.changes.items():
            seen[sensor] = gain * seen[sensor] + shift
        return self.expert(seen)
