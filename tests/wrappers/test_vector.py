"""Gymnasium's vector wrapper on its own: native environments, halting, resets and mistakes."""

import copy
import functools

import gymnasium as gym
import numpy as np
import pytest

import safeimitate as si
from tests.fixtures.vectors import ACTIONS, MODERN, member, modern, proposals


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
