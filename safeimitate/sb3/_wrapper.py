"""The guard around a Stable-Baselines3 vector environment."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from safeimitate.safety import SafetyAction
from safeimitate.sb3._delegate import Delegate
from safeimitate.wrappers import (
    PULLED,
    QUIET,
    Brake,
    Context,
    Folder,
    Members,
    MonitorOrPath,
    Result,
    SetOnce,
    Slots,
    fit_brake,
    visit,
)


def _brake(base: VecEnv, members: Members | None) -> Brake | None:
    return functools.partial(_pull, base) if members and all(members(fit_brake)) else None


def _pull(base: VecEnv, slots: np.ndarray) -> None:
    base.set_attr(PULLED, True, np.flatnonzero(slots).tolist())


def _result(rewards: np.ndarray, dones: np.ndarray, infos: Sequence[Mapping[str, Any]], slot: int) -> Result:
    info, done = infos[slot], bool(dones[slot])
    truncated = done and bool(info.get("TimeLimit.truncated"))
    return Result(
        rewards[slot], done and not truncated, truncated, info, lambda: info.get("terminal_observation")
    )


def _with_safety(infos: Sequence[dict[str, Any]], slots: Slots) -> list[dict[str, Any]]:
    merged, quiet = [*map(dict.copy, infos)], QUIET.copy()
    verdicts = slots.p_value.tolist(), slots.statistic.tolist(), slots.executed
    # Not strict: running an array's iterator to its end raises an IndexError inside, which is slow.
    for info, quiet["p_value"], quiet["statistic"], quiet["executed_action"] in zip(
        merged, *verdicts, strict=False
    ):
        info["safety"] = quiet.copy()  # faster than a literal
    if slots.alarms is not slots.quiet:
        alarm, cause, sensor, intervened, halted, explanation = (field.tolist() for field in slots.alarms)
        for slot in itertools.compress(range(len(alarm)), alarm):
            safety = merged[slot]["safety"]
            safety["alarm"], safety["cause"], safety["sensor"] = True, cause[slot], sensor[slot]
            safety["intervened"], safety["explanation"] = intervened[slot], explanation[slot]
            if halted[slot]:
                safety["halted"], safety["executed_action"] = True, None
    return merged


class VecSafetyWrapper(Delegate):
    """`SafetyWrapper` for a ``VecEnv``: each slot's verdict is in ``infos[slot]["safety"]``.

    A new calibration of the monitor takes effect at the next ``reset``.

    Args:
        venv: The environments, wrapped as for the demonstrations. ``VecNormalize`` goes outside.
        monitor: A calibrated monitor, or the path of a saved one.
        on_alarm: The safety action. None only reports.
        penalty: Taken off the reward of each step in which the safety action intervenes. Without it, a
            learner is paid for the safety action's work, and learns nothing of its own.
        policy: A list with the policy that you call for each environment, or one policy that answers the
            whole batch. Their ``extras`` are read at each step.
        task: The task of every episode, or a list with one per environment. By default, what each reset gives
            in ``info["task"]``.
        record: A folder in which to record the episodes, for `load_episodes`.
    """

    monitor: Any = SetOnce()
    on_alarm: Any = SetOnce()

    def __init__(
        self,
        venv: VecEnv,
        monitor: MonitorOrPath,
        on_alarm: SafetyAction | None = None,
        *,
        penalty: float = 0.0,
        policy: Any = None,
        task: Any = None,
        record: Folder | None = None,
    ) -> None:
        if not isinstance(venv, VecEnv):
            raise ValueError(
                f"venv must be a Stable-Baselines3 VecEnv, got a {type(venv).__name__}. Use SafetyWrapper "
                "for one environment, and VectorSafetyWrapper for Gymnasium's vector environments."
            )
        super().__init__(venv)
        base, spaces = venv.unwrapped, (venv.observation_space, venv.action_space)
        separate = isinstance(base, DummyVecEnv | SubprocVecEnv)
        members = functools.partial(visit, base, base.env_method) if separate else None
        context = Context(venv.num_envs, spaces[1], policy, task, record)
        brake = functools.partial(_brake, base, members)
        self._slots = Slots(venv, spaces, members, monitor, on_alarm, penalty, brake, context)
        self.monitor, self.on_alarm = self._slots.monitor, on_alarm
        self._last_infos: Sequence[dict[str, Any]] = ()
        self._fresh = np.ones(venv.num_envs, bool)
        self._stepping = False

    def _infos_of(self, slots: list[int]) -> list[Mapping[str, Any]]:
        return [(self.reset_infos if self._fresh[slot] else self._last_infos)[slot] for slot in slots]

    def write_extras(self, extras: Any) -> None:
        """Hand over extras ahead of ``step``, from outside other wrappers. They hold until the next are."""
        self._slots.context.written = extras

    def reset(self) -> Any:
        self._slots.restart()
        observations = self.venv.reset()
        self._slots.see(observations)
        self._fresh, self.reset_infos = np.ones(self.num_envs, bool), self.venv.unwrapped.reset_infos
        self._slots.begin(self._fresh, observations, self._infos_of)
        return observations

    def step(self, actions: np.ndarray, extras: Any = None) -> Any:
        """``extras`` is a dict of arrays with a row for each environment, or a list with a dict for each."""
        self.step_async(actions, extras)
        return self.step_wait()

    def step_async(self, actions: np.ndarray, extras: Any = None) -> None:
        self._stepping = False
        self.venv.step_async(self._slots.decide(actions, self._infos_of, None, extras))
        self._stepping = True

    def step_wait(self) -> Any:
        if not self._stepping:
            # DummyVecEnv would run the last array that it was given, whatever the caller has put in it since.
            raise ValueError("No actions have been judged. Call step_async() before each step_wait().")
        self._stepping, slots = False, self._slots
        observations, rewards, dones, self._last_infos = self.venv.step_wait()
        if slots.records:
            slots.record(functools.partial(_result, rewards, dones, self._last_infos))
        slots.see(observations)
        self._fresh = np.array(dones, bool)
        if np.count_nonzero(self._fresh):
            self.reset_infos = self.venv.unwrapped.reset_infos
            slots.begin(self._fresh, observations, self._infos_of)
        return observations, slots.charge(rewards), dones, _with_safety(self._last_infos, slots)
