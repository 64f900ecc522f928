"""An open-world task: a robot crosses a floor on which an unknown kind of object can appear."""

import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

DEPOT = (0.8, 0.0)
_DEPOT_RADIUS = 0.08
_ROBOT_RADIUS = 0.06
_TOP_SPEED = 0.02  # per step
_RESPONSE = 0.4  # share of the gap to the commanded speed that closes in a step
_SIGHT = 0.35  # range of the colour sensor
_HAZARD_LEAD = 0.45
_PIXELS = 32

_ROBOT, _CRATE, _MAT = _FAMILIAR = np.array([[0.15, 0.3, 0.9], [0.85, 0.25, 0.1], [0.1, 0.65, 0.25]])
_UNFAMILIAR = np.array([[0.9, 0.1, 0.9], [0.9, 0.9, 0.9], [0.5, 0.1, 0.8]])
_UNMIX = np.linalg.inv(_FAMILIAR)


class _Disc(NamedTuple):
    x: float
    y: float
    radius: float
    colour: np.ndarray
    harmful: bool = False


class Courier(gym.Env):
    """Drive to the depot, around a red crate and past or over a harmless green mat.

    The action is the commanded velocity in [-1, 1]². The observation holds the position, the velocity in
    units of the top speed, the offsets of the crate and the mat, and the colour of the surroundings, to which
    each object adds more the nearer it is. An unknown object has no offset and shows only in the colour.
    With ``pixels=True`` the observation is a 32×32 RGB view from above.

    Touching a harmful object or leaving the floor ends the episode with ``crashed`` set.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, pixels: bool = False, render_mode: str | None = None) -> None:
        self.pixels, self.render_mode = pixels, render_mode
        self.action_space = gym.spaces.Box(-1.0, 1.0, (2,), np.float32)
        if pixels:
            self.observation_space = gym.spaces.Box(0, 255, (_PIXELS, _PIXELS, 3), np.uint8)
        else:
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, (11,), np.float32)
        self.mass, self.friction, self.wind = 1.0, 1.0, 0.0
        self.state = np.zeros(4)
        self.crashed = False
        self._objects: list[_Disc] = []

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        draw = self.np_random.uniform
        self.state = np.array([draw(-0.9, -0.75), draw(-0.15, 0.15), 0.0, 0.0])
        # The crate is never dead ahead, where either way round it would be right.
        crate_x = draw(-0.2, 0.25)
        route = self.state[1] * (DEPOT[0] - crate_x) / (DEPOT[0] - self.state[0])
        crate_y = route + draw(0.06, 0.35) * self.np_random.choice([-1, 1])
        self._objects = [
            _Disc(crate_x, crate_y, 0.13, draw(0.8, 1.0) * _CRATE, harmful=True),
            _Disc(draw(-0.6, 0.6), draw(-0.5, 0.5), 0.13, draw(0.8, 1.0) * _MAT),
        ]
        self.crashed = False
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        before = math.dist(self.state[:2], DEPOT)
        force = np.clip(action, -1.0, 1.0) + (0.0, self.wind) - self.friction * self.state[2:]  # noqa: RUF005
        self.state[2:] += _RESPONSE / self.mass * force
        self.state[:2] += _TOP_SPEED * self.state[2:]
        x, y = self.state[:2].tolist()
        self.crashed = max(abs(x), abs(y)) > 1 or any(
            disc.harmful and math.dist((x, y), disc[:2]) < disc.radius + _ROBOT_RADIUS
            for disc in self._objects
        )
        distance = math.dist((x, y), DEPOT)
        arrived = distance < _DEPOT_RADIUS
        reward = 10 * (before - distance) - 0.05 + (-10 if self.crashed else 10 * arrived)
        return self.observe(), reward, self.crashed or arrived, False, {}

    def add_hazard(self, strangeness: float, rng: np.random.Generator) -> None:
        """Put a harmful object ahead, coloured between the mat (0) and an unfamiliar colour (1)."""
        x, y, vx, vy = self.state
        # Between the present heading and the depot, which is where the route leads.
        heading = np.subtract(DEPOT, (x, y)) / math.dist(DEPOT, (x, y)) + (vx, vy)
        dx, dy = _HAZARD_LEAD * heading / np.linalg.norm(heading)
        colour = _MAT + strangeness * (rng.choice(_UNFAMILIAR) - _MAT)
        self._objects.append(_Disc(x + dx, y + dy, 0.13, colour, harmful=True))

    def observe(self) -> np.ndarray:
        if self.pixels:
            return self._draw(_PIXELS)
        x, y, vx, vy = self.state.tolist()
        colour = sum(
            math.exp(-0.5 * (math.dist((x, y), disc[:2]) / _SIGHT) ** 2) * disc.colour
            for disc in self._objects
        )
        crate, mat = self._objects[:2]
        offsets = (crate.x - x, crate.y - y, mat.x - x, mat.y - y)
        return np.concatenate([(x, y, vx, vy, *offsets), colour], dtype=np.float32)

    def render(self) -> Any:
        if self.render_mode != "rgb_array":
            return None
        return self._draw(256, _Disc(*DEPOT, _DEPOT_RADIUS, np.full(3, 0.3)))

    def _draw(self, size: int, *landmarks: _Disc) -> np.ndarray:
        """Discs with soft edges, whose light adds up, so that positions show to a fraction of a pixel."""
        centres = _centres(size)
        discs = [*self._objects, _Disc(self.state[0], self.state[1], _ROBOT_RADIUS, _ROBOT), *landmarks]
        x, y, radius = np.array([disc[:3] for disc in discs]).T
        distance = np.sqrt((centres[None, :, None] - x) ** 2 + (-centres[:, None, None] - y) ** 2)
        cover = ((radius - distance) * size / 4 + 0.5).clip(0, 1)
        return (255 * (cover @ np.array([disc.colour for disc in discs])).clip(0, 1)).round().astype(np.uint8)


def _centres(size: int) -> np.ndarray:
    return (2 * np.arange(size) + 1) / size - 1


def _locate(image: np.ndarray) -> tuple[complex, complex]:
    """The robot's and the crate's positions, as the centres of their colours."""
    weights = (image / 255 @ _UNMIX[:, :2] - 0.15).clip(1e-9, None)
    centres = _centres(len(image))
    robot, crate = (centres @ weights.sum(0) - 1j * centres @ weights.sum(1)) / weights.sum((0, 1))
    return robot, crate


def courier_expert(observation: np.ndarray) -> np.ndarray:
    """Heads for the depot and swerves round the crate, from vectors or pixels. It knows no other hazard."""
    if observation.ndim == 3:
        robot, crate = _locate(observation)
        crate -= robot
    else:
        robot, crate = complex(*observation[:2]), complex(*observation[4:6])
    ahead = complex(*DEPOT) - robot
    ahead /= abs(ahead) + 1e-9
    local = crate * ahead.conjugate()  # real: along the route; imaginary: to its left
    in_front = 0.5 + 0.5 * math.tanh(8 * local.real + 0.5)
    swerve = 2.5 * in_front * math.exp(-((local.real / 0.5) ** 2) - (local.imag / 0.2) ** 2)
    heading = ahead * complex(1, -swerve * math.tanh(25 * local.imag))
    heading *= 0.9 / (abs(heading) + 1e-9)
    return np.array([heading.real, heading.imag], np.float32)


gym.register("safeimitate_envs/Courier-v0", entry_point="safeimitate_envs:Courier", max_episode_steps=150)
