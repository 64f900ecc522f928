"""The guard around one Gymnasium environment."""

import copy
import os
from collections.abc import Mapping
from typing import Any, Literal, SupportsFloat

import gymnasium as gym
from numpy import ndarray

from safeimitate.episodes import as_task, layers, snapshot
from safeimitate.monitor import Verdict, verdict
from safeimitate.safety import HALT, KEEP, Responder, SafetyAction
from safeimitate.wrappers._binding import MonitorOrPath, SetOnce, as_monitor, bind
from safeimitate.wrappers._context import Context, Folder
from safeimitate.wrappers._info import QUIET, NothingRan, SensorIndex, register_conversions
from safeimitate.wrappers._stack import is_a, survey
from safeimitate.wrappers._units import check_wrappers

Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]

_FINAL = ("final_observation", "final_info")


class SafetyWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Judges each action before it runs, and puts the verdict in ``info["safety"]``.

    That dict holds ``alarm``, ``p_value``, ``statistic``, ``cause``, ``sensor``, ``explanation``,
    ``intervened``, ``halted`` and ``executed_action``. A new calibration of the monitor, or an update, takes
    effect at the next ``reset``.

    Args:
        env: The environment, wrapped as it was for the demonstrations.
        monitor: A calibrated monitor, or the path of a saved one.
        on_alarm: The safety action. None only reports.
        policy: The policy that you call for the actions, whose ``extras`` are read at each step. One from
            `as_policy` is also reset with the environment. `rollout` needs none.
        task: The task of every episode. By default, what ``reset`` gives in ``info["task"]`` or as text.
        record: A folder in which to record the episodes, for `load_episodes`.
    """

    on_alarm: Any = SetOnce()

    def __init__(
        self,
        env: gym.Env,
        monitor: MonitorOrPath,
        on_alarm: SafetyAction | None = None,
        *,
        policy: Any = None,
        task: str | int | None = None,
        record: Folder | None = None,
    ) -> None:
        if not isinstance(env, gym.Env) or isinstance(env.unwrapped, gym.vector.VectorEnv):
            raise ValueError(
                f"env must be one Gymnasium environment, got a {type(env).__name__}. For vector "
                "environments, use VectorSafetyWrapper or safeimitate.sb3.VecSafetyWrapper."
            )
        recorded, folder = (
            os.fspath(own) if isinstance(own, os.PathLike) else own for own in (monitor, record)
        )
        given = {"policy": policy, "task": task, "record": folder}
        given = {name: value for name, value in given.items() if value is not None}
        gym.utils.RecordConstructorArgs.__init__(
            self, monitor=recorded, on_alarm=on_alarm, **given, _disable_deepcopy=True
        )
        gym.Wrapper.__init__(self, env)
        self.monitor, self.on_alarm = as_monitor(monitor), on_alarm
        self._observation: Any = None
        self._info: dict[str, Any] = {}
        self._context = Context(None, env.action_space, policy, task, record)
        self._journal = next(iter(self._context.journals), None)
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
        self._copies = action is not None or bool(run.batch.own) or self._journal is not None
        self._reads_extras = bool(monitor.layout.extras.names)
        self._plain = not self._reads_extras and self._journal is None

    def write_extras(self, extras: Mapping[str, Any] | None) -> None:
        """Hand over the policy's extras ahead of ``step``, where other wrappers around this one hide its own.

        They hold until the next are written, or the episode ends.
        """
        self._context.written = extras

    def set_task(self, task: str | int | None) -> None:
        """Name the task of the episode that has just begun."""
        self._run.batch.set_task(0, as_task(task))
        if self._responder is not None:
            self._responder.task = as_task(task)
        if self._journal is not None:
            self._journal.set_task(task)

    def _see(self, observation: Any, info: dict[str, Any]) -> None:
        self._run.observe(observation)
        # The caller may change the array that it gets, and safety actions and signals must not see that.
        if self._copies:
            observation = observation.copy() if type(observation) is ndarray else snapshot(observation)
        self._observation, self._info = observation, info

    def _begin(self, observation: Any, info: dict[str, Any], seed: int | None = None) -> None:
        if self.monitor.guarantee is not self._guarantee:
            self._start()
        self._context.written = None
        self._run.reset(task := self._context.begin(0, observation, info, seed))
        if self._responder is not None:
            self._responder.reset(task)
        self._see(observation, info)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._observation = self._due = None
        observation, info = self.env.reset(seed=seed, options=options)
        self._begin(observation, info, seed)
        return observation, self._context.labelled(info)

    def step(self, action: Any, extras: Mapping[str, Any] | None = None) -> Step:
        """Judge ``action``, with the policy's ``extras`` if the monitor reads any, and then run it."""
        run, seen, responder = self._run, self._observation, self._responder
        if seen is None:
            return self._restart(action)
        proposed = None
        if not self._plain:
            (extras,) = self._context.extras(extras, self._reads_extras)
            proposed = snapshot(action)
        safety = QUIET.copy()
        safety["p_value"], safety["statistic"], cause, _ = judged = run.propose(seen, action, extras)
        if cause >= 0:
            answer = self._respond(verdict(run.batch.names, *judged), action, safety)
            if answer is HALT:
                if self._journal is not None:
                    self._journal.step(seen, proposed, extras, reward=0.0)
                    self._journal.end(seen, terminated=False, truncated=True, halted=True)
                return self._halt(NothingRan(safety, intervened=True, halted=True))
            if answer is not KEEP:
                action, safety["intervened"] = answer, True
                run.executed(action)
        elif responder is not None and responder.watches:
            responder.watch(seen)
        safety["executed_action"] = action.copy() if type(action) is ndarray else snapshot(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self._journal is not None:
            executed = safety["executed_action"] if safety["intervened"] else None
            reported = info.get("final_info", info)
            self._journal.step(seen, proposed, extras, executed=executed, reward=reward, info=reported)
            if terminated or truncated:
                final = info.get("final_observation", observation)
                self._journal.end(final, terminated=terminated, truncated=truncated)
        self._see(observation, info)
        if terminated or truncated:
            info = self._end(observation, info, safety)
        return observation, reward, terminated, truncated, {**info, "safety": safety}

    def _respond(self, found: Verdict, action: Any, safety: dict[str, Any]) -> Any:
        """Put an alarm in ``safety``, and return the safety action's answer."""
        safety["alarm"], safety["cause"], safety["explanation"] = True, found.cause, self._run.explanation
        if found.sensor is not None:
            safety["sensor"] = SensorIndex(found.sensor)
        if self._responder is None:
            return KEEP
        return self._responder.respond(self._observation, action, found, self._info)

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
