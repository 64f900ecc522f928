"""The environments that episodes are run in: nominal, or under a fault."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym

NOMINAL, OVERALL = "nominal", "overall"

Wrap = Callable[[gym.Env], gym.Env]


class _Borrowed(gym.Wrapper):
    """The user's own environment, which stays open when the wrappers around it are closed."""

    def close(self) -> None:
        pass


def factory(env: Any) -> Callable[[], gym.Env]:
    """A function whose result may be wrapped and closed, from an environment or a function that makes one."""
    if isinstance(env, gym.Env) and not hasattr(env, "single_action_space"):
        return functools.partial(_Borrowed, env)
    if isinstance(env, type) or (callable(env) and not hasattr(env, "step")):
        return env
    raise ValueError(
        f"env must be one Gymnasium environment, or a function that makes one; got a {type(env).__name__}."
    )


def check_faults(faults: Any) -> dict[str, Wrap]:
    """The faults by name; None stands for none."""
    if faults is None:
        return {}
    if not isinstance(faults, Mapping):
        raise ValueError(f"faults must be a dict from names to wrappers, got a {type(faults).__name__}.")
    for name, wrap in faults.items():
        if not isinstance(name, str) or name in (NOMINAL, OVERALL):
            raise ValueError(f"A fault's name must be text other than 'nominal' and 'overall', got {name!r}.")
        if not callable(wrap):
            raise ValueError(
                f"The fault {name!r} must be a function that wraps an environment, such as "
                f"lambda env: SensorBias(env, 1.0); got a {type(wrap).__name__}."
            )
    return dict(faults)


def inject(name: str, wrap: Wrap, env: gym.Env) -> gym.Env:
    """The environment under this fault."""
    faulty = wrap(env)
    if not isinstance(faulty, gym.Env):
        raise ValueError(f"The fault {name!r} must return the wrapped environment, got {faulty!r}.")
    return faulty
