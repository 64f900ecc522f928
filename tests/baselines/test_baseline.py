"""A baseline as a monitor: its guarantee, the episodes that it takes, and what it refuses."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.stats import binom

import safeimitate as si
from safeimitate.baselines import BASELINES, FAULT_BASELINES, Baseline, BaselineSet, RankedScore
from tests.fixtures import toy
from tests.fixtures.straying import straying


def noise(rng, count):
    return [si.Episode(rows) for rows in rng.standard_normal((count, 3, 2))]


def test_the_false_alarm_rate_is_alpha_though_calibrate_also_trains():
    rng, repeats, alarms = np.random.default_rng(0), 400, 0
    baseline = Baseline("nearest_state").fit(noise(rng, 2))
    for _ in range(repeats):
        *calibration, new = noise(rng, 8)
        alarms += baseline.calibrate(calibration, alpha=0.2).score(new).alarm.any()
    assert len(baseline.nominal_peaks) == 4 and len(baseline.learned_from) == 2 + 3
    assert binom.ppf(0.001, repeats, 0.2) <= alarms <= binom.ppf(0.999, repeats, 0.2)


def test_a_ranked_score_alarms_above_the_right_peak():
    def at(*heights, failed=None):
        return si.Episode(np.array(heights, float)[:, None], failed=failed)

    monitor = RankedScore(lambda episode: episode.observations[:, 0], "height")
    monitor.calibrate([at(0, height) for height in range(1, 100)] + [at(500, failed=True)], alpha=0.05)
    trace = monitor.score(at(95, 95.5, 0, np.nan))
    assert (monitor.threshold, trace.first_alarm, trace.cause) == (95, 1, "height")
    assert trace.p_value.tolist() == [0.06, 0.05, 0.05, 0.01] and trace.plot().axes
    assert (monitor.at_level(0.2).threshold, monitor.threshold) == (80, 95)
    assert monitor.calibrate([at(height) for height in range(1, 100)], confidence=0.95).threshold == 98
    with pytest.raises(ValueError, match="at least 999 ranked"):
        monitor.at_level(0.001)


def test_with_rollouts_in_fit_every_calibration_episode_is_ranked():
    demos, rollouts, calibration, (new,) = (toy.episodes(n, seed) for seed, n in enumerate([5, 5, 19, 1]))
    baseline = Baseline("autoregression").fit(demos, rollouts).calibrate(calibration)
    assert len(baseline.nominal_peaks) == 19
    biased = new.replace(observations=new.observations + 3 * (np.arange(31) >= 10)[:, None])
    assert baseline.score(biased).first_alarm == 10
    for episodes, message in ((rollouts + calibration, "was trained on"), (calibration[:5], "at least 19")):
        with pytest.raises(ValueError, match=message):
            baseline.calibrate(episodes)
    assert baseline.score(biased).first_alarm == 10


def rich(count, seed):
    """A Dict with a choice, a picture and text in it, and several discrete actions."""
    rng = np.random.default_rng(seed)
    return [
        si.Episode(
            {
                "arm": own.observations,
                "mode": rng.integers(3, size=len(own)),
                "view": rng.integers(255, size=(len(own), 8, 8, 3), dtype=np.uint8),
            },
            rng.integers(-1, 2, (len(own), 2)),
            failed=own.failed,
            task=own.task,
            extras={**own.extras, "value": np.where(np.arange(len(own)) % 2, 1.0, np.nan)},
        )
        for own in straying(count, seed)
    ]


def test_every_baseline_takes_dicts_images_choices_tasks_and_extras():
    baselines = BaselineSet(BASELINES, effort=0.001).fit(rich(3, 0), rich(9, 1))
    episode = rich(2, 2)[1].replace(task="never seen")
    scores = baselines.score(episode)
    assert all(scores[name].shape == (20,) and np.isfinite(scores[name]).all() for name in BASELINES)
    actions = np.where(np.arange(20)[:, None] == 7, np.nan, episode.actions)
    assert all(own[7] == np.inf for own in baselines.score(episode.replace(actions=actions)).values())
    with pytest.raises(ValueError, match=r"'stac' needs extras\['chunk'\] in every episode"):
        baselines.score(episode.replace(extras={k: v for k, v in episode.extras.items() if k != "chunk"}))


def test_a_group_leaves_out_what_one_sensor_with_no_actions_does_not_allow():
    logs = [si.Episode(own.observations[:, :1]) for own in toy.episodes(6, 0)]
    with pytest.warns(UserWarning, match="Left out forest_with_action, ensemble, stac, safe, extra_trees"):
        baselines = BaselineSet(["faults", "failures"], effort=0.001).fit(None, logs[1:])
    assert len(baselines.names) == len(BASELINES) - 5
    assert all(np.isfinite(own).all() for own in baselines.score(logs[0]).values())


def test_named_columns_are_read_by_name():
    *known, new = (own.replace(sensor_names=list("abc")) for own in toy.episodes(4, 0))
    swapped = new.replace(observations=new.observations[:, ::-1], sensor_names=list("cba"))
    baselines = BaselineSet("nearest_transition").fit(None, known)
    np.testing.assert_equal(baselines.score(swapped), baselines.score(new))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("Pedm", {}, "Did you mean 'pedm'"),
        ("faults", {}, "no baseline 'faults'"),
        ("ensemble", {"actions": None}, "needs actions"),
        ("stac", {}, "action chunks"),
        ("extra_trees", {}, "failed rollouts"),
        ("dexter", {"observations": np.ones((5, 3)), "actions": np.ones((5, 2))}, "at least 10 steps"),
        ("pca_q", {"observations": np.full((31, 3), np.nan)}, "NaN at step 0"),
        ("timer", {"failed": True}, "one rollout that did not fail"),
    ],
)
def test_what_cannot_work_is_refused_with_the_cause(name, change, message):
    episodes = [episode.replace(**change) for episode in toy.episodes(6, 0)]
    with pytest.raises(ValueError, match=message):
        Baseline(name).fit(episodes[:3], episodes[3:])


def test_calls_out_of_order_say_what_to_call():
    baseline, episodes = Baseline("timer"), toy.episodes(21, 0)
    with pytest.raises(ValueError, match=r"fit\(demos\) first"):
        baseline.calibrate(episodes)
    with pytest.raises(ValueError, match=r"calibrate\(episodes\) first"):
        baseline.fit(episodes[:1]).score(episodes[0])
    with pytest.raises(ValueError, match="at least 22 calibration episodes"):
        baseline.calibrate(episodes[1:])


WITHOUT_TORCH = """
import sys
class Absent:
    def find_spec(name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent)
from safeimitate.baselines import BASELINES, Baseline
for name in BASELINES:
    try:
        Baseline(name)
    except ImportError as error:
        print(name, "install the extra 'torch'" in str(error))
"""


def test_only_the_networks_need_torch_and_they_name_the_extra():
    done = subprocess.run([sys.executable, "-c", WITHOUT_TORCH], capture_output=True, text=True, check=True)
    faults = [name for name in FAULT_BASELINES if name.startswith(("ensemble", "pedm", "fail_detect"))]
    needy = [*faults, "rnd", "fiper", "fail_detect_embedding", "safe"]
    assert done.stdout.splitlines() == [f"{name} True" for name in needy]
