"""How to change the physics of each simulator, and how to put it back."""

import copy
import math
from typing import Any

import gymnasium as gym
import numpy as np


class Simulator:
    """Changes go through ``_set``, which keeps the first value for ``restore``."""

    state_size = 2
    masses: tuple[str, ...] = ()
    gravity = "gravity"

    def __init__(self, env: Any) -> None:
        self._env = env
        self._originals: dict[str, Any] = {}

    def _original(self, name: str) -> Any:
        if name not in self._originals:
            self._originals[name] = getattr(self._env, name)
        return self._originals[name]

    def _set(self, name: str, value: Any) -> None:
        self._original(name)
        setattr(self._env, name, value)

    def restore(self) -> None:
        while self._originals:
            setattr(self._env, *self._originals.popitem())

    def scale_mass(self, factor: float) -> None:
        for name in self.masses:
            self._set(name, factor * self._original(name))

    def scale_gravity(self, factor: float) -> None:
        self._set(self.gravity, factor * self._original(self.gravity))

    def blow(self, share: float) -> None:
        """Push sideways with this share of the weight during the coming step."""
        raise NotImplementedError

    def move(self, shift: np.ndarray, observation: np.ndarray) -> np.ndarray:
        """Shift the state, and return what becomes of the true observation."""
        self._kick(shift)
        return self._observe().astype(observation.dtype)

    def _kick(self, shift: Any) -> None:
        self._env.state = np.add(self._env.state, shift)

    def _observe(self) -> np.ndarray:
        return np.array(self._env.state)


class Geared(Simulator):
    """A simulator whose Discrete actions stand for a force that can be changed."""

    def drive(self, action: int, gain: float, offset: float) -> None:
        """During the coming step, apply ``gain * force + offset``, in units of the full force."""
        raise NotImplementedError


class _CartPole(Geared):
    state_size = 4
    masses = ("masscart", "masspole", "total_mass", "polemass_length")

    def blow(self, share: float) -> None:
        # The wind catches the pole alone: these are the cart-pole's equations with that force added.
        env, cos = self._env, math.cos(self._env.state[2])
        pole_share = env.masspole / env.total_mass
        push = share * env.gravity
        angular = push * cos * (1 - pole_share) / (env.length * (4 / 3 - pole_share * cos**2))
        linear = pole_share * (push - env.length * angular * cos)
        self._kick((0.0, env.tau * linear, 0.0, env.tau * angular))

    def drive(self, action: int, gain: float, offset: float) -> None:
        self._set("force_mag", self._original("force_mag") * (gain + (offset if action == 1 else -offset)))


class _Pendulum(Simulator):
    masses = ("m",)
    gravity = "g"

    def blow(self, share: float) -> None:
        env = self._env
        self._kick((0.0, 1.5 * share * env.g / env.l * math.cos(env.state[0]) * env.dt))

    def _observe(self) -> np.ndarray:
        return self._env._get_obs()


class _MountainCar(Geared):
    def scale_mass(self, factor: float) -> None:
        self._set("force", self._original("force") / factor)

    def blow(self, share: float) -> None:
        self._kick((0.0, share * self._env.gravity))

    def drive(self, action: int, gain: float, offset: float) -> None:
        self._kick((0.0, self._env.force * ((gain - 1) * (action - 1) + offset)))


class _ExtraGravity:
    """Acrobot's equations, whose gravity is a literal, plus a share of that gravity turned by an angle."""

    def __init__(self, equations: Any, share: float, angle: float) -> None:
        self._equations, self._share, self._angle = equations, share, angle

    def __call__(self, state: np.ndarray) -> np.ndarray:
        at_rest = self._equations(np.array([state[0] + self._angle, state[1], 0.0, 0.0, 0.0]))
        return np.array(self._equations(state)) + self._share * np.array(at_rest)


class _Acrobot(Geared):
    state_size = 4
    masses = ("LINK_MASS_1", "LINK_MASS_2", "LINK_MOI")

    def scale_gravity(self, factor: float) -> None:
        self._set("_dsdt", _ExtraGravity(self._original("_dsdt"), factor - 1, 0.0))

    def blow(self, share: float) -> None:
        if not self._originals:
            self._set("_dsdt", _ExtraGravity(self._original("_dsdt"), share, math.pi / 2))

    def restore(self) -> None:
        if self._originals.pop("_dsdt", None):
            vars(self._env).pop("_dsdt", None)
        super().restore()

    def drive(self, action: int, gain: float, offset: float) -> None:
        self._set("AVAIL_TORQUE", [gain * torque + offset for torque in self._original("AVAIL_TORQUE")])

    def _observe(self) -> np.ndarray:
        return self._env._get_ob()


class _Courier(Simulator):
    state_size = 4
    masses = ("mass",)

    def scale_gravity(self, factor: float) -> None:
        self._set("friction", factor * self._original("friction"))

    def blow(self, share: float) -> None:
        self._set("wind", share)

    def _observe(self) -> np.ndarray:
        return self._env.observe()


class _LunarLander(Simulator):
    """Every reset builds a new world, so there is nothing to restore."""

    def _bodies(self) -> list:
        return [self._env.lander, *self._env.legs]

    def scale_mass(self, factor: float) -> None:
        for body in self._bodies():
            body.fixtures[0].density *= factor
            body.ResetMassData()

    def scale_gravity(self, factor: float) -> None:
        for body in self._bodies():
            body.gravityScale = factor

    def blow(self, share: float) -> None:
        # Like the simulator's own wind, it spares a lander that has touched down on the frictionless pad.
        if not any(leg.ground_contact for leg in self._env.legs):
            for body in self._bodies():
                body.ApplyForceToCenter((share * body.mass * abs(self._env.gravity), 0.0), False)

    def move(self, shift: np.ndarray, observation: np.ndarray) -> np.ndarray:
        from gymnasium.envs.box2d.lunar_lander import SCALE, VIEWPORT_H, VIEWPORT_W

        for body in self._bodies():
            body.position = body.position + tuple(shift.tolist())
        self._env.prev_shaping = None
        moved = observation.copy()
        moved[:2] += 2 * SCALE * shift / (VIEWPORT_W, VIEWPORT_H)
        return moved


class _MuJoCo(Simulator):
    masses = ("body_mass", "body_inertia", "dof_armature")

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.state_size = env.model.nq + env.model.nv
        self._gravity: dict[int, float] = {}

    def _write(self, arrays: dict[str, np.ndarray]) -> None:
        import mujoco

        model = self._env.model
        for name, values in arrays.items():
            getattr(model, name)[:] = values
        mujoco.mj_setConst(model, mujoco.MjData(model))  # scratch data: the call overwrites the state

    def scale_mass(self, factor: float) -> None:
        self._originals = {name: copy.copy(getattr(self._env.model, name)) for name in self.masses}
        self._write({name: factor * values for name, values in self._originals.items()})

    def scale_gravity(self, factor: float) -> None:
        gravity = self._env.model.opt.gravity
        gravity[2] = factor * self._gravity.setdefault(2, gravity[2])

    def blow(self, share: float) -> None:
        gravity = self._env.model.opt.gravity
        if not self._gravity:
            gravity[0] = self._gravity.setdefault(0, gravity[0]) + share * abs(gravity[2])

    def restore(self) -> None:
        while self._gravity:
            axis, value = self._gravity.popitem()
            self._env.model.opt.gravity[axis] = value
        if self._originals:
            self._write(self._originals)
            self._originals = {}

    def _kick(self, shift: Any) -> None:
        env = self._env
        env.set_state(env.data.qpos + shift[: env.model.nq], env.data.qvel + shift[env.model.nq :])

    def _observe(self) -> np.ndarray:
        return self._env._get_obs()


# By class name, so that neither Box2D nor MuJoCo is imported to look one up.
_SIMULATORS: dict[str, type[Simulator]] = {
    "CartPoleEnv": _CartPole,
    "PendulumEnv": _Pendulum,
    "MountainCarEnv": _MountainCar,
    "AcrobotEnv": _Acrobot,
    "Courier": _Courier,
    "LunarLander": _LunarLander,
    "MujocoEnv": _MuJoCo,
}


def find_simulator(env: gym.Env) -> Simulator | None:
    known = (_SIMULATORS.get(base.__name__) for base in type(env.unwrapped).__mro__)
    return next((simulator(env.unwrapped) for simulator in known if simulator), None)
