"""The guard around one Gymnasium environment."""

import copy
import os
from typing import Any, SupportsFloat

import gymnasium as gym

from safeimitate.episodes import snapshot
from safeimitate.monitor import verdict
from safeimitate.safety import HALT, KEEP, Responder, SafetyAction
from safeimitate.wrappers._binding import MonitorOrPath, as_monitor, bind

QUIET: dict[str, Any] = {
    "alarm": False,
    "p_value": None,
    "statistic": None,
    "cause": None,
    "sensor": None,
    "intervened": False,
    "halted": False,
    "executed_action": None,
}
"""``info["safety"]`` with no alarm, before the step's own values are put in a copy."""


class SafetyWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Judges each action before it runs, and puts the verdict in ``info["safety"]``.

    That dict holds ``alarm``, ``p_value``, ``statistic``, ``cause``, ``sensor``, ``intervened``, ``halted``
    and ``executed_action``. A new calibration of the monitor takes effect at the next ``reset``.

    Args:
        env: The environment, wrapped as it was for the demonstrations.
        monitor: A calibrated monitor, or the path of a saved one.
        on_alarm: The safety action. None only reports.
    """

    def __init__(self, env: gym.Env, monitor: MonitorOrPath, on_alarm: SafetyAction | None = None) -> None:
        if not isinstance(env, gym.Env) or isinstance(env.unwrapped, gym.vector.VectorEnv):
            raise ValueError(
                f"env must be one Gymnasium environment, got a {type(env).__name__}. For vector "
                "environments, use VectorSafetyWrapper or safeimitate.sb3.VecSafetyWrapper."
            )
        recorded = os.fspath(monitor) if isinstance(monitor, os.PathLike) else monitor
        gym.utils.RecordConstructorArgs.__init__(
            self, monitor=recorded, on_alarm=on_alarm, _disable_deepcopy=True
        )
        gym.Wrapper.__init__(self, env)
        self.monitor, self.on_alarm = as_monitor(monitor), on_alarm
        self._observation: Any = None
        self._info: dict[str, Any] = {}
        self._start()

    def _start(self) -> None:
        # Nothing is replaced until all is ready: a run with no safety action would let everything through.
        action, space = self.on_alarm, self.env.action_space
        monitor = bind(self.monitor, self.env.observation_space, space)
        run = monitor.start()
        responder = None if action is None else Responder(action, monitor, space, run.batch, 0)
        self._run, self._responder, self._guarantee = run, responder, monitor.guarantee
        self._copies = action is not None or bool(run.batch.own)

    def _see(self, observation: Any, info: dict[str, Any]) -> None:
        self._run.observe(observation)
        # The caller may change the array that it gets, and safety actions and signals must not see that.
        self._observation, self._info = snapshot(observation) if self._copies else observation, info

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._observation = None
        if self.monitor.guarantee is not self._guarantee:
            self._start()
        observation, info = self.env.reset(seed=seed, options=options)
        self._run.reset()
        if self._responder is not None:
            self._responder.reset()
        self._see(observation, info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        run, seen = self._run, self._observation
        if seen is None:
            raise gym.error.ResetNeeded("Call reset() on the SafetyWrapper before step().")
        p_value, statistic, cause, sensor = run.propose(seen, action)
        safety = QUIET.copy()
        safety["p_value"], safety["statistic"] = p_value, statistic
        if cause >= 0:
            found = verdict(run.batch.names, p_value, statistic, cause, sensor)
            safety.update(alarm=True, cause=found.cause, sensor=found.sensor)
            answer = (
                KEEP if self._responder is None else self._responder.respond(seen, action, found, self._info)
            )
            if answer is HALT:
                safety.update(intervened=True, halted=True)
                return copy.deepcopy(seen), 0.0, False, True, {**copy.deepcopy(self._info), "safety": safety}
            if answer is not KEEP:
                action, safety["intervened"] = answer, True
                run.executed(action)
        safety["executed_action"] = snapshot(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._see(observation, info)
        return observation, reward, terminated, truncated, {**info, "safety": safety}
