"""One interface over plain functions, stateful controllers and Stable-Baselines3 models."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ._sharing import copy_state, loaded_class, weights_in

# What an SB3 model holds for training alone; some of it is huge, and some cannot be pickled.
_TRAINING_STATE = ("env", "_vec_normalize_env", "_logger", "replay_buffer", "rollout_buffer")


class Policy:
    """A policy behind a uniform interface. Made by :func:`as_policy`.

    Attributes:
        wrapped: The user's own function, object or model.
    """

    _borrows = False  # whether ``wrapped`` holds read-only views of another copy's arrays
    _begun = False  # whether it has acted since it was reset; only followed while it borrows

    def __init__(self, wrapped: Any, deterministic: bool | None, normalize: Any) -> None:
        self.wrapped = wrapped
        self.deterministic = deterministic
        self.normalize = normalize
        self._normalize = getattr(normalize, "normalize_obs", normalize) or None

    def __call__(self, observation: Any) -> Any:
        """The action for one observation."""
        if self._normalize is not None:
            observation = self._normalize(observation)
        return self._borrowing(self._act, observation) if self._borrows else self._act(observation)

    def _act(self, observation: Any) -> Any:
        return self.wrapped(observation)

    def _borrowing(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Copy on write: an array that the policy writes to is memory, so it gets a copy and a retry."""
        try:
            return function(*arguments)
        except Exception:  # NumPy, Numba and Cython each raise their own; any other error will come again
            self.wrapped, self._borrows = copy_state(self.wrapped), False
            if not self._begun:
                self.reset()  # undo the part of the call that did run
        finally:
            self._begun = True
        return function(*arguments)

    def shown(self, observation: Any) -> Any:
        """The observation as ``wrapped`` takes it."""
        return observation if self._normalize is None else self._normalize(observation)

    def __str__(self) -> str:
        name = getattr(self.wrapped, "__name__", type(self.wrapped).__name__)
        mode = {None: "", True: " (deterministic)", False: " (stochastic)"}[self.deterministic]
        return f"{name}{mode}"

    def reset(self) -> None:
        """Forget the episode so far."""
        if not _method(self._owner, "reset"):
            return
        if self._borrows:
            self._borrowing(lambda: self._owner.reset())
        else:
            self._owner.reset()
        self._begun = False

    def seed(self, seed: int) -> None:
        """Seed the policy's own randomness, through its ``seed`` method and its ``action_space``."""
        for target in (self._owner, getattr(self._owner, "action_space", None)):
            if method := _method(target, "seed"):
                method(seed)

    def fork(self) -> "Policy":
        """A copy for another environment, which shares weights but no per-episode state."""
        twin = copy.copy(self)
        if _method(self._owner, "reset"):
            weights = weights_in(self.wrapped, lend=True)
            twin._borrows = any(isinstance(weight, np.ndarray) for weight in weights.values())
            try:
                twin.wrapped = copy.deepcopy(self.wrapped, weights)
            except Exception as error:
                raise ValueError(
                    f"The policy {self} has reset(), so each environment needs its own copy, but it cannot "
                    f"be copied ({error}). Give it a __deepcopy__ method."
                ) from error
        return twin

    @property
    def _owner(self) -> Any:
        """What holds the state: for a bound method such as ``controller.act``, the controller."""
        if not inspect.ismethod(self.wrapped) or isinstance(
            self.wrapped.__self__, loaded_class("gymnasium", "Env")
        ):
            return self.wrapped
        return self.wrapped.__self__


class _Predictor(Policy):
    """Runs SB3's ``predict`` and carries its recurrent state."""

    def __init__(self, wrapped: Any, deterministic: bool | None, normalize: Any) -> None:
        super().__init__(wrapped, deterministic, normalize)
        parameters = inspect.signature(wrapped.predict).parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        self._recurrent = takes_any or {"state", "episode_start"} <= parameters.keys()
        self._options = {} if deterministic is None else {"deterministic": deterministic}
        if self._options and not takes_any and "deterministic" not in parameters:
            raise ValueError(f"The predict method of {self} has no deterministic option. Leave it out.")
        self._state: Any = None
        self._start = True

    def _act(self, observation: Any) -> Any:
        memory = {"state": self._state, "episode_start": np.array([self._start])} if self._recurrent else {}
        result = self.wrapped.predict(observation, **memory, **self._options)
        if not isinstance(result, tuple) or len(result) != 2:
            raise ValueError(
                f"The predict method of {self} must return (action, state), as in Stable-Baselines3. "
                "Pass a function instead, such as lambda obs: model.predict([obs])[0]."
            )
        action, self._state = result
        self._start = False
        # A Discrete action comes as an array without axes, which tabular environments cannot look up.
        return action[()] if isinstance(action, np.ndarray) and not action.ndim else action

    def reset(self) -> None:
        super().reset()
        self._state, self._start = None, True

    def fork(self) -> Policy:
        twin: Any = super().fork()
        twin._state, twin._start = None, True
        return twin

    def __copy__(self) -> "_Predictor":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        model = self.wrapped
        if isinstance(model, loaded_class("stable_baselines3.common.base_class", "BaseAlgorithm")):
            model = copy.copy(model)
            vars(model).update(dict.fromkeys(_TRAINING_STATE))
        return {**vars(self), "wrapped": model}


def as_policy(policy: Any, *, deterministic: bool | None = None, normalize: Any = None) -> Policy:
    """Adapt any policy to ``policy(observation)``, ``reset()`` and ``fork()``.

    Args:
        policy: A callable, or anything with SB3's ``predict``: a model, a policy, imitation's BC policy.
        deterministic: Passed to ``predict``. None runs the policy as it does by default.
        normalize: A ``VecNormalize`` or a function, applied to each observation first. By default, an SB3
            model's own ``VecNormalize``; False where the observations are already normalised.

    >>> as_policy(lambda observation: -observation, normalize=abs)(-2)
    -2
    """
    if isinstance(policy, Policy):
        if deterministic is None and normalize is None:
            return policy
        deterministic = policy.deterministic if deterministic is None else deterministic
        normalize = policy.normalize if normalize is None else normalize
        policy = policy.wrapped
    if inspect.ismethod(policy) and policy.__name__ == "predict":
        owner = policy.__self__
        if "deterministic" in inspect.signature(policy).parameters:
            policy = owner
    if not callable(policy) and not _method(policy, "predict"):
        policy = getattr(policy, "policy", policy)  # imitation's BC trainer
    if normalize is None and (own := _method(policy, "get_vec_normalize_env")):
        normalize = own()
    if normalize not in (None, False) and not callable(getattr(normalize, "normalize_obs", normalize)):
        raise ValueError(
            f"normalize must be a VecNormalize, a function or False, got {normalize!r}. "
            "Load saved statistics with VecNormalize.load()."
        )
    deterministic = None if deterministic is None else bool(deterministic)
    # Calling a torch module runs forward(), which is not the policy's action.
    direct = callable(policy) and not isinstance(policy, loaded_class("torch.nn", "Module"))
    if _method(policy, "predict") and not (direct and deterministic is None):
        return _Predictor(policy, deterministic, normalize)
    if not callable(policy):
        raise ValueError(
            "A policy is a function of the observation, or has Stable-Baselines3's predict method; "
            f"got a {type(policy).__name__}. Load a saved model first, as in PPO.load(path)."
        )
    return Policy(policy, deterministic, normalize)


def _method(owner: Any, name: str) -> Any:
    method = getattr(owner, name, None)
    return method if callable(method) else None
