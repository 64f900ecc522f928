"""Both vector wrappers against the single one, run inside each environment of an unguarded vector."""

import copy
import functools

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

import safeimitate as si
from safeimitate.sb3 import VecSafetyWrapper

MODERN = hasattr(gym.vector, "AutoresetMode")
modern = pytest.mark.skipif(not MODERN, reason="needs Gymnasium 1.1")
MODES = ("NextStep", "SameStep", "Disabled")
SLOTS = 3


class Audited(gym.Wrapper):
    """Reports in ``info`` every action that has reached it. Its episodes' lengths vary."""

    total = 0.0

    def reset(self, **arguments):
        observation, _ = self.env.reset(**arguments)
        self.left = self.np_random.integers(12, 25)
        return observation, {"total": self.total, "view": observation / 2}

    def step(self, action):
        observation, reward, terminated, _, _ = self.env.step(action)
        self.total, self.left = self.total + 10 + float(np.sum(action)), self.left - 1
        return (
            observation,
            reward,
            terminated,
            bool(self.left <= 0),
            {"total": self.total, "view": observation / 2},
        )


class Weary:
    """A safety action with a memory: it acts twice in an episode, then halts."""

    def reset(self):
        self.calls = 0

    def __call__(self, situation):
        self.calls += 1
        return situation.monitor.policy(situation.observation) if self.calls < 3 else si.HALT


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


ACTIONS = {
    "none": lambda monitor: None,
    "halt": lambda monitor: si.Halt(),
    "fallback": lambda monitor: si.Fallback(monitor.policy, observe=lambda s: s.info["view"]),
    "constant": lambda monitor: si.Constant(monitor.policy(monitor.example_observation)),
    "hold": lambda monitor: si.Hold(),
    "project": lambda monitor: si.Project(),
    "notify": lambda monitor: si.Notify(lambda s: None, si.Halt()),
    "hand back": lambda monitor: si.HandBack(si.Fallback(monitor.policy), after=1),
    "own": lambda monitor: Weary(),
    "recover": lambda monitor: si.Recover(),
}


def member(task, *guard):
    env = Audited(task.make())
    return si.SafetyWrapper(env, *guard) if guard else env


def proposals(monitor, observations, rng):
    actions = monitor.policy.predict(observations)[0]
    wild = rng.random(len(actions)) < 0.25
    actions[wild] = 1 - actions[wild] if actions.dtype.kind == "i" else rng.uniform(-2, 2, (wild.sum(), 1))
    return actions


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
            if safety.get("halted"):
                safety["executed_action"] = None
            log.append([observations[slot].copy(), [x[slot] for x in outcome], info, safety])
        if mode == "Disabled" and (ended := outcome[1] | outcome[2]).any():
            observations, _ = envs.reset(options={"reset_mask": ended})
    envs.close()
    return log


def reference(task, monitor, on_alarm, mode):
    # Vector infos cannot hold None beside numbers, so the verdict travels as one object.
    class Boxed(gym.Wrapper):
        def step(self, action):
            *result, info = self.env.step(action)
            return *result, {**info, "safety": type("Box", (), {"fields": info["safety"]})}

    class Unboxed(gym.vector.SyncVectorEnv):
        def _add_info(self, infos, info, slot):
            if isinstance(info.get("safety"), type):
                fields = info["safety"].fields
                info = {key: value for key, value in info.items() if key != "safety"}
                safety = infos.setdefault("safety", {name: np.full(SLOTS, None) for name in fields})
                for name, value in fields.items():
                    safety[name][slot] = value
                    safety.setdefault(f"_{name}", np.zeros(SLOTS, bool))[slot] = True
                infos.setdefault("_safety", np.zeros(SLOTS, bool))[slot] = True
            return super()._add_info(infos, info, slot)

    envs = Unboxed([lambda: Boxed(member(task, monitor, on_alarm))] * SLOTS, autoreset_mode=mode)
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


@modern
def test_halting_assumes_nothing_about_the_worker(pendulum):
    class Relayed(gym.Wrapper):
        def get_wrapper_attr(self, name):
            # As a custom worker might: the call comes from a function that holds another environment.
            found = super().get_wrapper_attr(name)
            return (lambda bystander=self.unwrapped: found()) if callable(found) else found

    def make():
        return Relayed(member(pendulum.task))

    inner = gym.vector.AsyncVectorEnv([make] * 2, context="fork")
    guards = [si.VectorSafetyWrapper(inner, pendulum.monitor, si.Halt()) for _ in range(2)]
    for envs in guards:  # the second found the brakes in place
        actions = pendulum.monitor.policy.predict(envs.reset(seed=0)[0])[0]
        actions[1] = np.nan
        *_, truncated, infos = envs.step(actions)
        assert truncated.tolist() == [False, True] and infos["total"][0] > 0 == infos["total"][1]
    envs.close()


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


def native_episodes(envs, monitor, steps=80):
    """Each finished episode of a NEXT_STEP vector, with its live verdicts."""
    rng, running, finished = np.random.default_rng(0), [[] for _ in range(envs.num_envs)], []
    observations, _ = envs.reset(seed=0)
    for _ in range(steps):
        actions = proposals(monitor, observations, rng)
        following, rewards, terminated, truncated, infos = envs.step(actions)
        for slot in np.flatnonzero(infos["_safety"]):
            safety = {name: values[slot] for name, values in infos["safety"].items()}
            running[slot].append({**safety, "seen": observations[slot], "proposed": actions[slot]})
            if safety["halted"]:
                assert truncated[slot] and not terminated[slot] and rewards[slot] == 0
                assert np.array_equal(following[slot], observations[slot]) and not safety["_executed_action"]
            if terminated[slot] or truncated[slot]:
                finished.append(
                    {name: np.array([x[name] for x in running[slot]]) for name in running[slot][0]}
                )
                running[slot] = []
        observations = following
    return finished


@modern
@pytest.mark.parametrize("action", ["none", "halt", "constant", "own"])
def test_native_cartpole(cartpole, action):
    monitor = cartpole.monitor
    inner = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec("CartPole-v1", 4, max_episode_steps=30))
    episodes = native_episodes(si.VectorSafetyWrapper(inner, monitor, ACTIONS[action](monitor)), monitor)
    for live in episodes:
        trace = monitor.score(
            si.Episode(live["seen"], live["executed_action"], proposed_actions=live["proposed"])
        )
        assert np.array_equal(trace.statistic, live["statistic"]) and np.array_equal(
            trace.alarm, live["alarm"]
        )
        assert np.abs(live["seen"][0]).max() <= 0.05
    assert sorted(inner.length_queue) == sorted(len(live["alarm"]) for live in episodes)
    assert any(live["alarm"].any() for live in episodes)
    assert any(live["halted"][-1] for live in episodes) == (action in ("halt", "own"))


@modern
def test_a_native_environment_that_ignores_the_mask_restarts_every_slot(cartpole):
    envs = si.VectorSafetyWrapper(gym.make_vec("CartPole-v1", 2), cartpole.monitor)
    envs.reset(seed=0)
    for _ in range(6):
        infos = envs.step(np.ones(2, int))[-1]
    assert infos["safety"]["alarm"].all()
    observations, _ = envs.reset(options={"reset_mask": np.array([True, False])})
    actions = cartpole.monitor.policy.predict(observations)[0]
    expected = [
        cartpole.monitor.start().step(*pair).statistic for pair in zip(observations, actions, strict=True)
    ]
    assert envs.step(actions)[-1]["safety"]["statistic"].tolist() == expected


@modern
def test_a_vector_that_cannot_halt_says_so_before_any_action_runs(cartpole):
    class Opaque(gym.vector.VectorWrapper):
        unwrapped = property(lambda self: self)

    inner = gym.make_vec("CartPole-v1", 2)
    for on_alarm in (si.Halt(), si.Hold(), si.HandBack(si.Notify(print, si.Halt()))):
        with pytest.raises(ValueError, match="vectorization_mode"):
            si.VectorSafetyWrapper(Opaque(inner), cartpole.monitor, on_alarm)
    envs = si.VectorSafetyWrapper(Opaque(inner), cartpole.monitor, lambda situation: si.HALT)
    envs.reset(seed=0)
    with pytest.raises(ValueError, match="no action was run"):
        for step in range(8):  # noqa: B007
            envs.step(np.ones(2, int))
    assert inner.steps.tolist() == [step, step]


@modern
def test_a_resetting_slot_is_not_judged_whatever_its_action(cartpole):
    calls = []
    makers = [functools.partial(cartpole.task.make, max_episode_steps=limit) for limit in (1, 9)]
    envs = si.VectorSafetyWrapper(gym.vector.SyncVectorEnv(makers), cartpole.monitor, si.Notify(calls.append))
    observations = envs.reset(seed=0)[0]
    observations = envs.step(cartpole.monitor.policy.predict(observations)[0])[0]
    infos = envs.step([-7, cartpole.monitor.policy(observations[1])])[-1]
    assert infos["_safety"].tolist() == infos["safety"]["_p_value"].tolist() == [False, True]
    assert infos["safety"]["p_value"][0] == 1 and not calls


@modern
def test_each_step_s_verdicts_are_the_caller_s_own(cartpole):
    def verdicts(spoil):
        envs = si.VectorSafetyWrapper(gym.make_vec("CartPole-v1", 2, "sync"), cartpole.monitor)
        observations, kept = envs.reset(seed=1)[0], []
        for step in range(8):
            actions = cartpole.monitor.policy.predict(observations)[0] if step < 3 else np.ones(2, int)
            observations, *_, infos = envs.step(actions)
            safety = infos["safety"]
            kept.append(copy.deepcopy(safety) if spoil else safety)
            for values in safety.values() if spoil else ():
                values[:] = values != 1
        return kept

    kept = verdicts(False)
    assert not kept[2]["alarm"].any() and kept[-1]["alarm"].all()
    np.testing.assert_equal(verdicts(True), kept)


@modern
def test_penalty_and_recalibration(pendulum):
    monitor = copy.copy(pendulum.monitor)
    plain, charged = (
        si.VectorSafetyWrapper(
            gym.vector.SyncVectorEnv([pendulum.task.make] * 2), monitor, si.Halt(), penalty=p
        )
        for p in (0, 3)
    )
    actions = monitor.policy.predict(plain.reset(seed=0)[0])[0]
    actions[1] = np.nan
    charged.reset(seed=0)
    assert (plain.step(actions)[1] - charged.step(actions)[1]).tolist() == [0, 3]
    monitor.calibrate(pendulum.rollouts[:19])
    assert plain.step(np.full((2, 1), np.nan))[-1]["safety"]["p_value"][0] < 0.05
    plain.reset()
    assert plain.step(np.full((2, 1), np.nan))[-1]["safety"]["p_value"].tolist() == [0.05, 0.05]


@modern
def test_mistakes_are_named_and_change_nothing(cartpole, pendulum):
    inner, monitor = gym.vector.SyncVectorEnv([cartpole.task.make] * 2), cartpole.monitor
    for arguments, options, message in [
        ((cartpole.task.make(), monitor), {}, "SafetyWrapper for one"),
        ((inner, pendulum.monitor), {}, "fitted on"),
        ((inner, monitor, si.Halt), {}, "safety action"),
        ((inner, monitor, si.Halt()), {"penalty": -1}, "0 or more"),
        ((inner, monitor), {"penalty": 1}, "on_alarm"),
    ]:
        with pytest.raises(ValueError, match=message):
            si.VectorSafetyWrapper(*arguments, **options)
    envs = si.VectorSafetyWrapper(inner, monitor)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step([0, 0])
    observations, _ = envs.reset(seed=0)
    for actions, message in [
        ([0], "each of the 2"),
        ([0, 2], "not in the action space"),
        ([[0, 1]] * 2, "shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            envs.step(actions)
    assert (
        envs.step([0, 0])[-1]["safety"]["statistic"][0] == monitor.start().step(observations[0], 0).statistic
    )


@pytest.mark.skipif(MODERN, reason="needs Gymnasium 0.29")
def test_old_gymnasium_is_refused_with_the_remedy(cartpole):
    with pytest.raises(ImportError, match="VecSafetyWrapper"):
        si.VectorSafetyWrapper(gym.vector.SyncVectorEnv([cartpole.task.make]), cartpole.monitor)


@modern
def test_a_deep_copy_halts_its_own_environments(pendulum):
    envs = si.VectorSafetyWrapper(gym.vector.SyncVectorEnv([pendulum.task.make]), pendulum.monitor, si.Halt())
    before = envs.reset(seed=0)[0]
    after, _, _, truncated, _ = copy.deepcopy(envs).step([[np.nan]])
    assert truncated[0] and np.array_equal(after, before)
    assert not envs.step(pendulum.monitor.policy.predict(before)[0])[3][0]
