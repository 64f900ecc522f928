"""The guard around a Stable-Baselines3 vector environment, and a callback that logs what it does."""

import collections
import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    unwrap_vec_normalize,
)

from safeimitate.safety import SafetyAction
from safeimitate.wrappers._binding import MonitorOrPath
from safeimitate.wrappers._brake import PULLED, fit_brakes
from safeimitate.wrappers._slots import Brake, Slots

__all__ = ["SafetyCallback", "VecSafetyWrapper"]

_RECENT_STEPS = 2000


def _brake(base: VecEnv) -> Brake | None:
    fitted = isinstance(base, DummyVecEnv | SubprocVecEnv) and fit_brakes(base, base.env_method)
    return functools.partial(_pull, base) if fitted else None


def _pull(base: VecEnv, slots: np.ndarray) -> None:
    base.set_attr(PULLED, True, np.flatnonzero(slots).tolist())


def _check_normalisation(venv: VecEnv) -> None:
    inner = unwrap_vec_normalize(venv)
    if inner is None or not inner.norm_obs:
        return
    remedy = "Put it outside, as in VecNormalize(VecSafetyWrapper(venv, monitor))"
    if inner.training:
        raise ValueError(
            f"A VecNormalize that is still learning would change what the monitor sees. {remedy}."
        )
    warnings.warn(
        f"The monitor will see observations through VecNormalize. {remedy}, unless the demonstrations were "
        "recorded through these very statistics.",
        stacklevel=3,
    )


class VecSafetyWrapper(VecEnvWrapper):
    """`SafetyWrapper` for a ``VecEnv``: each slot's verdict is in ``infos[slot]["safety"]``.

    A new calibration of the monitor takes effect at the next ``reset``.

    Args:
        venv: The environments, wrapped as for the demonstrations. ``VecNormalize`` goes outside.
        monitor: A calibrated monitor, or the path of a saved one.
        on_alarm: The safety action. None only reports.
        penalty: Taken off the reward of each step in which the safety action intervenes. Without it, a
            learner is paid for the safety action's work, and learns nothing of its own.
    """

    def __init__(
        self,
        venv: VecEnv,
        monitor: MonitorOrPath,
        on_alarm: SafetyAction | None = None,
        *,
        penalty: float = 0.0,
    ) -> None:
        if not isinstance(venv, VecEnv):
            raise ValueError(
                f"venv must be a Stable-Baselines3 VecEnv, got a {type(venv).__name__}. Use SafetyWrapper "
                "for one environment, and VectorSafetyWrapper for Gymnasium's vector environments."
            )
        _check_normalisation(venv)
        super().__init__(venv)
        spaces = venv.observation_space, venv.action_space
        self._slots = Slots(
            monitor, *spaces, venv.num_envs, on_alarm, penalty, lambda: _brake(venv.unwrapped)
        )
        self.monitor, self.on_alarm = self._slots.monitor, on_alarm
        self._last_infos: Sequence[Mapping[str, Any]] = ()
        self._fresh = np.ones(venv.num_envs, bool)

    def _info(self, slot: int) -> Mapping[str, Any]:
        return (self.reset_infos if self._fresh[slot] else self._last_infos)[slot]

    def reset(self) -> Any:
        self._slots.restart()
        observations = self.venv.reset()
        self._slots.see(observations)
        self._fresh, self.reset_infos = np.ones(self.num_envs, bool), self.venv.unwrapped.reset_infos
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        actions, self._found = self._slots.decide(actions, self._info)
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        observations, rewards, dones, self._last_infos = self.venv.step_wait()
        slots, found = self._slots, self._found
        slots.see(observations)
        self._fresh = np.array(dones, bool)
        if np.count_nonzero(self._fresh):
            slots.begin(self._fresh)
            self.reset_infos = self.venv.unwrapped.reset_infos
        quiet = dict.fromkeys(found._fields) | {"alarm": False, "intervened": False, "halted": False}
        infos = []
        for info, p_value, statistic, action in zip(
            self._last_infos,
            found.p_value.tolist(),
            found.statistic.tolist(),
            found.executed_action,
            strict=True,
        ):
            infos.append(info := {**info})
            info["safety"] = safety = quiet.copy()
            safety["p_value"], safety["statistic"], safety["executed_action"] = p_value, statistic, action
        for slot in found.alarm.nonzero()[0].tolist():
            safety = infos[slot]["safety"]
            safety.update(alarm=True, cause=found.cause[slot], sensor=found.sensor[slot])
            safety["intervened"] = found.intervened.item(slot)
            if found.halted[slot]:
                safety.update(halted=True, executed_action=None)
        return observations, slots.charge(rewards, found), dones, infos


class SafetyCallback(BaseCallback):
    """Logs alarms to SB3's logger, and warns if the learner ends up mostly overridden.

    ``safety/overridden_steps``, ``safety/alarmed_steps``, ``safety/alarmed_episodes`` and
    ``safety/halted_episodes`` are shares since the logger last wrote. ``safety/alarms`` and
    ``safety/alarms_<cause>`` count alarms since training began.

    Attributes:
        alarms: That count, by cause.
    """

    def __init__(self, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.alarms: collections.Counter[str] = collections.Counter()
        self._recent: collections.deque[float] = collections.deque()

    @property
    def overridden(self) -> float:
        """The share of the last 2,000 steps in which the safety action intervened."""
        return float(np.mean(self._recent)) if self._recent else 0.0

    def _on_training_start(self) -> None:
        count = self.training_env.num_envs
        self._on, self._had_alarm = [False] * count, [False] * count
        self._recent = collections.deque(maxlen=-(-_RECENT_STEPS // count))

    def _on_step(self) -> bool:
        try:
            verdicts = [info["safety"] for info in self.locals["infos"]]
        except KeyError:
            raise ValueError(
                "SafetyCallback found no verdicts. Train on a VecSafetyWrapper or a SafetyWrapper."
            ) from None
        log = self.logger
        for slot, (safety, done) in enumerate(zip(verdicts, self.locals["dones"], strict=True)):
            if safety["alarm"] and not self._on[slot]:
                self.alarms[safety["cause"]] += 1
                self._had_alarm[slot] = True
            self._on[slot] = safety["alarm"]
            if done:
                log.record_mean("safety/alarmed_episodes", float(self._had_alarm[slot]))
                log.record_mean("safety/halted_episodes", float(safety["halted"]))
                self._on[slot] = self._had_alarm[slot] = False
        self._recent.append(sum(safety["intervened"] for safety in verdicts) / len(verdicts))
        log.record_mean("safety/overridden_steps", self._recent[-1])
        log.record_mean("safety/alarmed_steps", sum(safety["alarm"] for safety in verdicts) / len(verdicts))
        log.record("safety/alarms", self.alarms.total())
        for cause, count in self.alarms.items():
            log.record(f"safety/alarms_{cause}", count)
        return True

    def _on_training_end(self) -> None:
        if self.overridden > 0.5:
            warnings.warn(
                f"The safety action overrode {self.overridden:.0%} of the last steps, so the logged return "
                'is mostly its work, not the policy\'s. Train under a monitor with signals=["state"] and a '
                "penalty, and evaluate the policy without the wrapper.",
                stacklevel=2,
            )
