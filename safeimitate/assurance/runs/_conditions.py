"""Running episodes in each condition, so that no fault spoils another's."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym

from safeimitate.assurance.runs._stacking import Wrap, not_an_environment, stack
from safeimitate.episodes import Episode, digest_rollout, rollout, same_steps

NOMINAL, OVERALL = "nominal", "overall"


class Conditions:
    """Runs episodes under each of the user's faults.

    Args:
        env: An environment, which is used itself and left open, or a function that makes one.
        faults: By name, functions that wrap an environment.
    """

    def __init__(self, env: Any, faults: Mapping[str, Wrap] | None = None) -> None:
        if not (isinstance(env, gym.Env) or callable(env)):
            raise not_an_environment(env)
        self.env, self.faults = env, _checked(faults)
        self._probe: Episode | None = None
        self._checkable = False

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        """The observation space and the action space."""
        with contextlib.closing(stack(self.env, NOMINAL, None, None)) as env:
            return env.observation_space, env.action_space

    def _repeats(self, probe: Episode) -> bool:
        """Whether the same actions still give the same episode. The policy itself need not repeat them."""
        actions = iter(probe.actions)
        (again,) = rollout(self.env, lambda _: next(actions), 1, seed=0, progress=False, max_steps=len(probe))
        return same_steps(probe, again)

    def run(
        self,
        name: str,
        policy: Any,
        episodes: int,
        guard: Wrap | None = None,
        digest: Callable[[Episode], Any] | None = None,
        **options: Any,
    ) -> list[Any]:
        """`rollout` in one condition: the episodes, or what ``digest`` makes of each.

        ``guard`` wraps the environment in a `SafetyWrapper`.
        """
        shared = name != NOMINAL and isinstance(self.env, gym.Env)
        if shared and self._probe is None:
            self._probe = rollout(
                self.env, policy, 1, seed=0, progress=False, max_steps=options.get("max_steps")
            )[0]
            self._checkable = self._repeats(self._probe)
            if not self._checkable:
                warnings.warn(
                    "Episodes do not repeat under a seed, so a fault that changes the environment for good "
                    "would go unnoticed. Pass as env a function that makes a new one.",
                    stacklevel=2,
                )
        make = functools.partial(stack, self.env, name, self.faults.get(name), guard)
        recorded = digest_rollout(digest, make, policy, episodes, **options)
        if shared and self._checkable and self._probe is not None and not self._repeats(self._probe):
            raise ValueError(
                f"The fault {name!r} changed the environment for good, which would spoil the other "
                "conditions. Pass as env a function that makes a new one, such as lambda: gym.make(...)."
            )
        return recorded


def _checked(faults: Any) -> dict[str, Wrap]:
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
