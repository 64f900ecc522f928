"""Both vector wrappers against the single one, run inside each environment of an unguarded vector."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

import safeimitate as si
from safeimitate.sb3 import VecSafetyWrapper
from tests.fixtures.vectors import ACTIONS, MODERN, Weary, member, modern, proposals

MODES = ("NextStep", "SameStep", "Disabled")
SLOTS = 3


class Jerk:
    """A signal with a memory, which also reads the executed action."""

    name = "jerk"

    def fit(self, episodes):
        pass

    def reset(self):
        self.sum = 0.0

    def step(self, observation, action, previous_action):
        self.sum += 0.0 if previous_action is None else float(np.abs(action - previous_action).sum())
        return self.sum + 0.01 * float(observation[0])


def drive(envs, monitor, mode, steps=60):
    """Per step and slot: what the agent got, and the verdict."""
    rng, log = np.random.default_rng(0), []
    envs = gym.wrappers.vector.DictInfoToList(envs)
    observations, _ = envs.reset(seed=3)
    for _ in range(steps):
        actions = proposals(monitor, observations, rng)
        sent = actions.copy()
        observations, *outcome, infos = envs.step(sent)
        assert np.array_equal(sent, actions)
        for slot, info in enumerate(infos):
            info = info.get("final_info", info) | {"final": info.get("final_obs")}
            safety = info.pop("safety", {})
            assert not safety or ("executed_action" in safety) != safety["halted"]
            log.append([observations[slot].copy(), [x[slot] for x in outcome], info, safety])
        if mode == "Disabled" and (ended := outcome[1] | outcome[2]).any():
            observations, _ = envs.reset(options={"reset_mask": ended})
    envs.close()
    return log


def reference(task, monitor, on_alarm, mode):
    envs = gym.vector.SyncVectorEnv([lambda: member(task, monitor, on_alarm)] * SLOTS, autoreset_mode=mode)
    return drive(envs, monitor, mode)


def assert_same(log, expected, on_alarm):
    np.testing.assert_equal(log, expected)
    verdicts = [entry[-1] for entry in log if entry[-1]]
    assert 0 < sum(verdict["alarm"] for verdict in verdicts) < len(verdicts)
    assert any(verdict["intervened"] for verdict in verdicts) == (on_alarm is not None)


@modern
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize("name", ["pendulum", "cartpole"])
def test_slots_equal_the_single_wrapper(name, action, mode, request):
    task, monitor = request.getfixturevalue(name).task, request.getfixturevalue(name).monitor
    on_alarm = ACTIONS[action](monitor)
    envs = gym.vector.SyncVectorEnv([lambda: member(task)] * SLOTS, copy=False, autoreset_mode=mode)
    log = drive(si.VectorSafetyWrapper(envs, monitor, on_alarm), monitor, mode)
    assert_same(log, reference(task, monitor, on_alarm, mode), on_alarm)


@modern
@pytest.mark.parametrize("mode", MODES)
def test_slots_in_worker_processes_are_overridden_and_halted(pendulum, mode):
    task, monitor = pendulum.task, pendulum.monitor
    envs = gym.vector.AsyncVectorEnv([lambda: member(task)] * SLOTS, context="fork", autoreset_mode=mode)
    log = drive(si.VectorSafetyWrapper(envs, monitor, Weary()), monitor, mode)
    assert_same(log, reference(task, monitor, Weary(), mode), True)
    assert any(entry[-1].get("halted") for entry in log)


def drive_sb3(venv, monitor):
    rng, log = np.random.default_rng(0), []
    venv.seed(3)
    observations = venv.reset()
    for _ in range(60):
        actions = proposals(monitor, observations, rng)
        sent = actions.copy()
        observations, rewards, dones, infos = venv.step(sent)
        assert np.array_equal(sent, actions)
        for slot, info in enumerate(infos):
            info.get("episode", {}).pop("t", None)
            info = dict(info)
            safety = info.pop("safety")
            log.append([observations[slot].copy(), np.float32(rewards[slot]), dones[slot], info, safety])
    venv.close()
    return log


@pytest.mark.parametrize(
    ("kind", "action"),
    [
        *((DummyVecEnv, action) for action in ACTIONS),
        (functools.partial(SubprocVecEnv, start_method="fork"), "own"),
    ],
)
@pytest.mark.parametrize("name", ["pendulum", "cartpole"])
def test_sb3_slots_equal_the_single_wrapper(name, kind, action, request):
    task, monitor = request.getfixturevalue(name).task, request.getfixturevalue(name).monitor
    on_alarm = ACTIONS[action](monitor)
    log = drive_sb3(
        VecSafetyWrapper(kind([lambda: Monitor(member(task))] * SLOTS), monitor, on_alarm), monitor
    )
    expected = drive_sb3(DummyVecEnv([lambda: Monitor(member(task, monitor, on_alarm))] * SLOTS), monitor)
    assert_same(log, expected, on_alarm)


@modern
@pytest.mark.filterwarnings("ignore::safeimitate.UnfitCloneWarning")
def test_python_signals_keep_a_memory_per_slot(pendulum):
    monitor = (
        si.SafetyMonitor(seed=0, signals=[Jerk()]).fit(pendulum.demos[:5]).calibrate(pendulum.rollouts[:40])
    )
    on_alarm = si.Constant([0.5])
    for mode in MODES:
        envs = gym.vector.SyncVectorEnv([lambda: member(pendulum.task)] * SLOTS, autoreset_mode=mode)
        log = drive(si.VectorSafetyWrapper(envs, monitor, on_alarm), monitor, mode)
        assert_same(log, reference(pendulum.task, monitor, on_alarm, mode), on_alarm)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_cross_fitted_monitor_and_spawned_workers(cartpole):
    task, on_alarm = cartpole.task, si.HandBack(si.Hold(), after=1)
    demos = si.rollout(member(task), task.expert, 20, seed=0)
    monitor = si.SafetyMonitor(seed=0).cross_fit(demos, 0.1, folds=2)
    log = drive_sb3(VecSafetyWrapper(DummyVecEnv([lambda: member(task)] * SLOTS), monitor, on_alarm), monitor)
    assert_same(log, drive_sb3(DummyVecEnv([lambda: member(task, monitor, on_alarm)] * SLOTS), monitor), True)
    if MODERN:
        inner = gym.make_vec("CartPole-v1", 1, "async", {"context": "spawn"})
        envs = si.VectorSafetyWrapper(inner, monitor, si.Halt())
        before = envs.reset(seed=0)[0]
        after, _, _, truncated, _ = envs.step([np.nan])
        envs.close()
        assert truncated[0] and np.array_equal(after, before)
