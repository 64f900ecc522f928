import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from safeimitate_envs import FAULT_GROUPS, HELD_OUT_FAULTS, TASKS, TUNING_TASKS, failed


def test_experts_succeed_with_clean_and_noisy_sensors(task, play):
    episodes = [play(env, task.expert, seed) for env in (task.make(), task.make(0.02)) for seed in range(10)]
    # At a true rate of 2 %, three failures in 20 have a probability of 0.7 %.
    assert sum(map(failed, episodes)) <= 2
    span = task.expert_return - task.random_return
    assert abs(np.mean([episode.total for episode in episodes]) - task.expert_return) < 0.1 * span
    assert np.median([len(episode.infos) for episode in episodes]) >= task.onset[1] + 25
    scale = np.concatenate([episode.observations for episode in episodes[:10]]).std(axis=0)
    np.testing.assert_allclose(scale[list(task.varying)], task.sensor_scale[list(task.varying)], rtol=0.6)


def test_a_random_policy_fails_and_stays_failed(task, play):
    env = task.make()
    env.action_space.seed(0)
    flags = [info["failure"] for info in play(env, lambda _: env.action_space.sample(), 0).infos]
    assert flags[-1] is True
    assert flags == sorted(flags)
    assert env.reset(seed=1)[1]["failure"] is False


def test_a_missed_goal_fails_on_the_last_step_only(play):
    infos = play(TASKS["MountainCar"].make(), lambda _: 1, 0).infos
    assert [info["failure"] for info in infos] == [False] * 199 + [True]


def test_failure_is_judged_on_the_true_state(play):
    task = TASKS["Pendulum"]
    env = task.faults("severe")["bias"](task.make(), severity=10, onset=150, sensor=2)
    episode = play(env, task.expert, 0)
    assert abs(episode.observations[-1, 2]) > 10
    assert not failed(episode)
    assert failed(SimpleNamespace(infos=[{"failure": False}, {"failure": True}]))


def test_noise_has_the_stated_size_and_spares_switches(task, play):
    env = task.make(0.02)
    episodes = [play(env, task.expert, seed) for seed in range(4)]
    noise = np.concatenate([episode.observations - episode.truth for episode in episodes])
    expected = 0.02 * task.sensor_scale
    expected[list(task.switches)] = 0
    np.testing.assert_allclose(noise.std(axis=0), expected, rtol=4 / np.sqrt(2 * len(noise)))


def test_the_held_out_part_is_fixed():
    assert TASKS.keys() - TUNING_TASKS == {"MountainCarContinuous", "InvertedPendulum", "Swimmer"}
    assert [FAULT_GROUPS[name] for name in HELD_OUT_FAULTS] == ["sensor", "sensor", "actuator", "physics"]
    assert set(TASKS["Courier"].faults("mild", 0.02, held_out=True)) | {"gravity"} == set(FAULT_GROUPS)
    assert not set(TASKS["Courier"].faults("mild", 0.02)) & set(HELD_OUT_FAULTS)
    assert "autocorrelated" not in TASKS["Courier"].faults("mild")


def test_tasks_and_faults_survive_pickling(task, play):
    copy, wraps = pickle.loads(pickle.dumps((task, task.faults("severe"))))
    original = play(task.faults("severe")["swapped_policy"](task.make()), task.expert, 0)
    restored = play(wraps["swapped_policy"](copy.make()), copy.expert, 0)
    np.testing.assert_array_equal(original.observations, restored.observations)
    assert {name for name, wrap in wraps.items() if wrap.corrupts_policy} == {
        "random_actions",
        "swapped_policy",
        "stall",
    }


def test_courier_from_pixels(play):
    task = TASKS["Courier"]
    env = task.make(0.02, pixels=True, render_mode="rgb_array")
    episode = play(env, task.expert, 0)
    assert episode.observations.shape[1:] == (32, 32, 3)
    assert episode.observations.dtype == np.uint8
    assert not failed(episode)
    assert env.render().shape == (256, 256, 3)

    faulty = play(task.faults("severe")["novel_object"](env, onset=20), task.expert, 0)
    np.testing.assert_array_equal(faulty.observations[:20], episode.observations[:20])
    assert (faulty.observations[20].astype(int) - episode.observations[20]).max() > 150


@pytest.mark.parametrize("severity", ["mild", "severe"])
def test_the_novel_object_is_hazardous_and_shows_in_time(severity, play):
    task = TASKS["Courier"]
    env = task.faults(severity)["novel_object"](task.make())
    episodes = [play(env, task.expert, seed) for seed in range(20)]
    assert sum(map(failed, episodes)) >= 16
    assert all(len(episode.infos) - episode.infos[0]["fault_onset"] > 5 for episode in episodes)


def test_import_is_plain_gymnasium():
    heavy = "{'safeimitate', 'mujoco', 'Box2D', 'torch', 'numba'}"
    code = f"import sys, safeimitate_envs; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="'mild' or 'severe'"):
        TASKS["CartPole"].faults("bad")
    with pytest.raises(ValueError, match="noise"):
        TASKS["CartPole"].make(noise=-1)
