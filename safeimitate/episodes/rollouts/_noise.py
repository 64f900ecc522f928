"""Exploration noise, which makes a rollout a probe of what each action does."""

from typing import Any

import numpy as np

from ._layers import layers

_UNBOUNDED = 1e9  # a range this wide stands for none


def check_noise(noise: Any) -> None:
    """Refuse what is no share."""
    if isinstance(noise, bool) or not isinstance(noise, int | float | np.number) or not 0 <= noise <= 1:
        raise ValueError(f"noise is a share of the action range, from 0 to 1, such as 0.15; got {noise!r}.")


class Noise:
    """Perturbs the actions of one episode, independently of the state and from step to step."""

    def __init__(self, share: float, env: Any, seed: int) -> None:
        self._share, self._space = share, env.action_space
        self._rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2,)))
        self._bounds = _bounds(env) if hasattr(self._space, "low") else None
        space = self._space
        if self._bounds is None and not (hasattr(space, "n") or hasattr(space, "nvec")):
            raise ValueError(f"noise needs a Box, Discrete, MultiDiscrete or MultiBinary space, got {space}.")

    def __call__(self, action: Any) -> Any:
        space, rng = self._space, self._rng
        action = np.reshape(action, space.shape)
        if self._bounds is None:
            classes = getattr(space, "nvec", 2) if space.shape else space.n
            chosen = getattr(space, "start", 0) + rng.integers(classes, size=space.shape)
            return np.where(rng.random(space.shape) < self._share, chosen, action).astype(space.dtype)[()]
        low, high = self._bounds
        # Clipped first too, or a command far past a limit would never be moved.
        noisy = action.clip(low, high) + self._share * (high - low) * rng.standard_normal(space.shape)
        return np.clip(noisy if space.dtype.kind == "f" else np.rint(noisy), low, high).astype(space.dtype)


def _bounds(env: Any) -> tuple[np.ndarray, np.ndarray]:
    """The range of a Box, or of the one under a wrapper such as ``ClipAction``, which takes any number."""
    for layer in layers(env):
        space = layer.action_space
        if hasattr(space, "low") and space.shape == env.action_space.shape:
            low, high = space.low.astype(float), space.high.astype(float)
            if (np.abs([low, high]) < _UNBOUNDED).all():
                return low, high
    raise ValueError(
        f"noise is a share of the action range, but {env.action_space} is unbounded. Give the environment's "
        "action space the limits of its actuators."
    )
