"""The guard around one Gymnasium environment."""

import copy
import os
from typing import Any, Literal, SupportsFloat

import gymnasium as gym

from safeimitate.episodes import snapshot
from safeimitate.monitor import verdict
from safeimitate.safety import HALT, KEEP, Responder, SafetyAction
from safeimitate.wrappers._binding import MonitorOrPath, SetOnce, as_monitor, bind
from safeimitate.wrappers._info import QUIET, NothingRan, SensorIndex, register_conversions
from safeimitate.wrappers._stack import is_a, layers, survey
from safeimitate.wrappers._units import check_wrappers

Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]

_FINAL = ("final_observation", "final_info")


class SafetyWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Judges each action before it runs, and puts the verdict in ``info["safety"]``.

    That dict holds ``alarm``, ``p_value``, ``statistic``, ``cause``, ``sensor``, ``intervened``, ``halted``
    and ``executed_action``. A new calibration of the monitor takes effect at the next ``reset``.

    Args:
        env: The environment, wrapped as it was for the demonstrations.
        monitor: A calibrated monitor, or the path of a saved one.
        on_alarm: The safety action. None only reports.
    """

    on_alarm: Any = SetOnce()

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
        check_wrappers(self.monitor, (env.observation_space, env.action_space), [survey(env)])
        register_conversions()
        # Gymnasium 1 restarts an episode at the step after its end, and 0.29 within its last step.
        self._next_step = next((layer for layer in layers(env) if is_a(layer, "Autoreset")), None)
        self._same_step = any(is_a(layer, "AutoResetWrapper") for layer in layers(env))
        self._due: Literal["step", "reset"] | None = None  # how the next step is to restart the environment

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

    def _begin(self, observation: Any, info: dict[str, Any]) -> None:
        if self.monitor.guarantee is not self._guarantee:
            self._start()
        self._run.reset()
        if self._responder is not None:
            self._responder.reset()
        self._see(observation, info)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._observation = self._due = None
        observation, info = self.env.reset(seed=seed, options=options)
        self._begin(observation, info)
        return observation, info

    def step(self, action: Any) -> Step:
        run, seen = self._run, self._observation
        if seen is None:
            return self._restart(action)
        p_value, statistic, cause, sensor = run.propose(seen, action)
        safety = QUIET.copy()
        safety["p_value"], safety["statistic"] = p_value, statistic
        if cause >= 0:
            found = verdict(run.batch.names, p_value, statistic, cause, sensor)
            safety["alarm"], safety["cause"] = True, found.cause
            if sensor >= 0:
                safety["sensor"] = SensorIndex(sensor)
            answer = (
                KEEP if self._responder is None else self._responder.respond(seen, action, found, self._info)
            )
            if answer is HALT:
                return self._halt(NothingRan(safety, intervened=True, halted=True))
            if answer is not KEEP:
                action, safety["intervened"] = answer, True
                run.executed(action)
        safety["executed_action"] = snapshot(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._see(observation, info)
        if terminated or truncated:
            info = self._end(observation, info, safety)
        return observation, reward, terminated, truncated, {**info, "safety": safety}

    def _end(self, observation: Any, info: dict[str, Any], safety: dict[str, Any]) -> dict[str, Any]:
        """Follow an autoreset inside, if there is one and this end has reached it. Returns the info."""
        if self._next_step is not None and self._next_step.autoreset:
            self._observation, self._due = None, "step"
        elif self._same_step and "final_info" in info:
            self._begin(observation, {key: info[key] for key in info if key not in _FINAL})
            return {**info, "final_info": {**info["final_info"], "safety": safety}}
        return info

    def _halt(self, safety: dict[str, Any]) -> Step:
        """An autoreset inside never hears of a halt, so the guard resets in its place."""
        observation, info = copy.deepcopy((self._observation, self._info))
        if self._next_step is not None:
            self._observation, self._due = None, "reset"
        elif self._same_step:
            final = dict(zip(_FINAL, (observation, {**info, "safety": safety}), strict=True))
            observation, info = self.reset()
            info = {**info, **final}
        return observation, 0.0, False, True, {**info, "safety": safety}

    def _restart(self, action: Any) -> Step:
        """The step after an end, which only resets. Its action does not run, and so is not judged."""
        due, self._due = self._due, None
        if due is None:
            raise gym.error.ResetNeeded("Call reset() on the SafetyWrapper before step().")
        if due == "reset":
            observation, info = self.reset()
        else:
            observation, *_, info = self.env.step(action)
            self._begin(observation, info)
        return observation, 0.0, False, False, {**info, "safety": NothingRan(QUIET)}
