import copy
import functools

import gymnasium as gym
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from experiments.baselines import BASELINES
from experiments.baselines._dexter import features
from safeimitate.episodes import Episode, rollout
from safeimitate_envs import TASKS


@functools.cache
def episodes(task, count, seed, fault=None):
    task = TASKS[task]
    env = task.make()
    return rollout(task.faults("severe")[fault](env) if fault else env, task.expert, count, seed=seed)


@functools.cache
def trained(name, task):
    env = TASKS[task].make()
    baseline = BASELINES[name](env.observation_space, env.action_space, 0, effort=0.1).fit(
        episodes(task, 15, 0)
    )
    return copy.deepcopy(baseline).adapt(episodes(task, 20, 1))


def auroc(baseline, nominal, faulty):
    low = np.concatenate([baseline.score(episode) for episode in nominal])
    high = np.concatenate(
        [baseline.score(episode)[episode.infos[0]["fault_onset"] + 1 :] for episode in faulty]
    )
    return roc_auc_score([0] * len(low) + [1] * len(high), np.concatenate([low, high]))


@pytest.mark.parametrize("task", ["CartPole", "Courier"])
@pytest.mark.parametrize("name", BASELINES)
def test_stepping_equals_scoring(name, task):
    baseline = trained(name, task)
    for episode in episodes(task, 2, 2, "bias"):
        baseline.reset()
        previous = [None, *episode.actions]
        # The proposed action is not the executed one, so a baseline that mixes them up fails.
        steps = [
            baseline.step(episode.observations[t], episode.actions[0], previous[t])
            for t in range(len(episode))
        ]
        np.testing.assert_allclose(steps, baseline.score(episode), rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize("name", BASELINES)
def test_a_gross_fault_scores_high_and_nan_scores_infinity(name):
    baseline, nominal = trained(name, "Courier"), episodes("Courier", 10, 2)
    assert auroc(baseline, nominal, episodes("Courier", 10, 3, "bias")) > 0.75
    broken = nominal[0].observations.copy()
    broken[12, 0] = np.nan
    scores = baseline.score(nominal[0].replace(observations=broken))
    assert scores[12] == np.inf
    np.testing.assert_array_equal(scores[:12], baseline.score(nominal[0])[:12])


@pytest.mark.parametrize("name", BASELINES)
def test_adapting_is_optional_and_training_is_seeded(name):
    env = TASKS["Pendulum"].make()
    first, second = (BASELINES[name](env.observation_space, env.action_space, 1, effort=0.001) for _ in "ab")
    demonstrations, episode = episodes("Pendulum", 3, 0), episodes("Pendulum", 1, 1)[0]
    with pytest.raises(ValueError, match="fit"):
        first.score(episode)
    scores = first.fit(demonstrations).score(episode)
    assert scores.shape == (150,)
    assert np.isfinite(scores).all()
    np.testing.assert_array_equal(scores, second.fit(demonstrations).score(episode))


def test_pedm_sees_a_changed_mass():
    faulty = episodes("CartPole", 10, 3, "mass")
    assert auroc(trained("pedm", "CartPole"), episodes("CartPole", 10, 2), faulty) > 0.95


def test_dexter_sees_noise_turn_autocorrelated():
    rng = np.random.default_rng(0)

    def noise(correlation):
        readings = rng.standard_normal((100, 1))
        for t in range(50, 100):
            readings[t] = correlation * readings[t - 1] + np.sqrt(1 - correlation**2) * readings[t]
        return Episode(readings, np.zeros(100, int))

    dexter = BASELINES["dexter"](gym.spaces.Box(-np.inf, np.inf, (1,)), gym.spaces.Discrete(1), 0)
    dexter.fit([noise(0) for _ in range(30)]).adapt([noise(0) for _ in range(40)])
    nominal, faulty = (
        [dexter.score(noise(correlation)).max() for _ in range(40)] for correlation in (0, 0.95)
    )
    assert np.mean(np.array(faulty) > sorted(nominal)[-2]) > 0.9


def test_dexter_features_of_a_ramp_and_a_zigzag():
    found = features(np.column_stack([np.arange(10.0), [1, -1] * 5]))
    expected = {
        "linear_trend_slope": [1, -5 / 82.5],
        "mean_abs_change": [1, 2],
        "number_peaks": [0, 4],
        "number_crossing_mean": [1, 9],
        "autocorrelation_1": [7 / 9, -1],
        "fft_coefficient_abs_5": [5, 10],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, err_msg=name)


def test_fail_detect_standardises_nominal_scores():
    scores = np.concatenate([trained("fail_detect", "Courier").score(e) for e in episodes("Courier", 10, 2)])
    assert abs(np.median(scores)) < 1
    assert 0.3 < np.subtract(*np.percentile(scores, [75, 25])) < 3
