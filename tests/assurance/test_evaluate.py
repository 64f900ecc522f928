import csv
import json
import os
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from gymnasium.envs.classic_control import PendulumEnv
from scipy.stats import binom
from sklearn.metrics import roc_auc_score

import safeimitate as si
from experiments._ledge import Blind, Ledge, walk
from safeimitate.assurance import judge_episodes, summarise
from safeimitate.assurance.evaluation._intervals import Sample, mean_interval, median_interval
from safeimitate.conformal import binomial_interval
from safeimitate_envs import TASKS


class Above:
    """Alarms once the first reading exceeds 0.9, and blames sensor 1."""

    def score(self, episode):
        statistic = episode.observations[: len(episode), 0]
        return SimpleNamespace(
            alarm=np.maximum.accumulate(statistic) > 0.9, statistic=statistic, cause="c", sensor=1
        )


def episode(alarm=None, onset=None, fails=None, sensor=None, steps=60):
    t = np.arange(steps)
    infos = [
        {"fault_onset": onset, "fault_sensor": sensor, "failure": fails is not None and step >= fails}
        for step in t
    ]
    return si.Episode((t == alarm)[:, None].astype(float), t, infos=infos)


@pytest.fixture(scope="module")
def rows():
    nominal = [episode(), episode(), episode(3), episode(3, fails=8)]
    sensor = [
        episode(10, 10, sensor=1),
        episode(35, 10, sensor=0, fails=40),
        episode(36, 10, sensor=1, fails=40),
        episode(9, 10, sensor=1),
        episode(None, 10, sensor=1, fails=20),
        episode(2, 10, sensor=1, fails=9, steps=10),
    ]
    return judge_episodes({"sensor": sensor, "nominal": nominal, "other": [episode(4)]}, Above())


def test_each_measure_at_its_edges(rows):
    x = np.nan
    expected = {
        "false_alarm": [0, 0, 1, x, x, x, x, x, x, x, x],
        "caught": [x, x, x, x, 1, 1, 0, 0, 0, x, 1],
        "delay": [x, x, x, x, 0, 25, 26, x, x, x, 4],
        "warned": [x, x, x, 1, x, 1, 0, x, 0, x, x],
        "right_sensor": [x, x, x, x, 1, 0, 1, x, x, x, x],
    }
    for name, values in expected.items():
        np.testing.assert_array_equal(rows[name], values, name)


def test_overall_figures_average_over_faults(rows):
    table = si.Evaluation(rows).table.set_index("fault")
    assert list(table.index) == ["nominal", "sensor", "other", "overall"]
    overall = table.loc["overall"]
    assert overall.caught == pytest.approx((2 / 5 + 1) / 2)
    assert (overall.warned, overall.delay, overall.false_alarm_n) == (0.5, 14.5, 3)
    assert tuple(table.loc["sensor", ["caught_low", "caught_high"]]) == pytest.approx(binomial_interval(2, 5))


def test_added_columns_tell_conditions_apart_and_survive_a_file(rows, tmp_path):
    own = rows[rows.fault == "sensor"]
    pd.concat([own.assign(task="a"), own[:1].assign(task="b")]).to_csv(tmp_path / "r.csv", index=False)
    both = pd.read_csv(tmp_path / "r.csv")
    assert summarise(both, "task").caught.tolist() == [0.4, 1]
    assert summarise(both, []).caught[0] == pytest.approx(0.7)
    assert summarise(both, [], over=[]).caught[0] == 0.5
    with pytest.raises(ValueError, match="no column 'noise'"):
        summarise(both, "noise")


def test_auroc_agrees_with_scikit_learn_and_ranks_nan_highest():
    rng = np.random.default_rng(0)
    low, high = rng.integers(0, 5, 50).astype(float), rng.integers(1, 7, 50).astype(float)
    expected = roc_auc_score([0] * 50 + [1] * 40, [*low, *high[10:-1], 99])
    high[-1] = np.nan
    nominal = [episode(steps=50).replace(observations=low[:, None]), episode(1, fails=5)]
    faulty = [episode(onset=10, steps=50).replace(observations=high[:, None])]
    assert judge_episodes({"nominal": nominal, "f": faulty}, Above()).auroc[2] == pytest.approx(expected)


@pytest.mark.parametrize("alike", [0.0, 0.9])
def test_intervals_cover_when_faults_share_seeds(alike):
    rng, repeats, means, medians = np.random.default_rng(0), 300, [], []
    cells, seeds = np.repeat(np.arange(8), 30), np.tile(np.arange(30), 8)
    for _ in range(repeats):
        draws = np.where(rng.random(240) < alike, rng.random(30)[seeds], rng.random(240))
        means.append(mean_interval(Sample((draws < 0.7).astype(float), cells, seeds, 0 * seeds), 0.8))
        medians.append(median_interval(Sample(draws, cells, seeds, 0 * seeds), 0.8))
    for estimates, truth in ((means, 0.7), (medians, 0.5)):
        _, low, high = np.transpose(estimates)
        covered = ((low <= truth) & (truth <= high)).sum()
        assert binom.ppf(0.001, repeats, 0.8) <= covered <= binom.ppf(0.999, repeats, 0.9)


def test_a_real_task_on_paired_seeds(cartpole):
    faults = {name: cartpole.task.faults("severe")[name] for name in ("mass", "bias", "stall")}
    monitors = {"own": cartpole.monitor, "plain": Above()}
    found = si.evaluate(cartpole.task.make(), cartpole.monitor.policy, faults, monitors, 12, seed=1)
    rows, table = found.rows, found.table.set_index(["monitor", "fault"])
    assert len(rows) == 2 * 4 * 12 and (rows.groupby("episode").seed.nunique() == 1).all()
    assert not set(rows.seed) & {each.seed for each in cartpole.rollouts}
    assert table.caught["own", "bias"] > 0.7 and table.right_sensor["own", "bias"] > 0.5
    assert table.warned_n["own", "stall"] == 12 and table.auroc["own", "bias"] > 0.8
    assert "within 25 steps" in str(found) and "nan" not in str(found).lower()


def test_workers_give_the_same_rows(monitor, workers):
    def run():
        return si.evaluate(Ledge(), walk, {"blind": lambda env: Blind(env)}, monitor, 20, seed=5).rows

    serial = run()
    with workers():
        pd.testing.assert_frame_equal(run(), serial)


def test_workers_score_unless_a_copy_of_the_monitor_would_not_do(workers):
    class Located:
        def score(self, episode):
            return SimpleNamespace(alarm=[1, 1], statistic=self.statistic(), sensor=os.getpid())

        def statistic(self):
            return [0, 0]

    class Random(Located):
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def statistic(self):
            return self.rng.random(2)

    def run(monitor):
        return si.evaluate(Ledge, walk, {"none": lambda env: env}, monitor, 10, seed=0).rows

    locked, serial = Located(), run(Random())
    locked.lock = threading.Lock()
    with workers():
        assert (run(Located()).sensor != os.getpid()).sum() == 16  # each condition's first two are a check
        assert (run(locked).sensor == os.getpid()).all()
        pd.testing.assert_frame_equal(run(Random()), serial)


def test_a_fault_that_changes_the_environment_needs_a_factory():
    def heavy(env):
        env.g = 30.0  # set through whatever lies between the fault and the environment
        return env

    def run(env):
        faults = {"heavy": heavy, "none": lambda env: env}
        return si.evaluate(env, TASKS["Pendulum"].expert, faults, Above(), 3, seed=0).rows.set_index("fault")

    class Short(PendulumEnv):
        def step(self, action):
            observation, reward, *_ = super().step(action)
            return observation, reward, False, self.np_random.random() < 0.2, {"failure": self.g > 10}

    assert run(Short).failed.groupby("fault").mean().to_dict() == {"heavy": 1, "nominal": 0, "none": 0}
    with pytest.raises(ValueError, match="'heavy' changed the environment"):
        run(Short())


def test_only_environments_made_here_are_closed():
    closed = []

    class Closing(Ledge):
        def close(self):
            closed.append(self)

    si.evaluate(Closing(), walk, {"blind": Blind}, Above(), 2)
    assert not closed
    si.evaluate(Closing, walk, {"blind": Blind}, Above(), 2)
    assert len(closed) == 2


def test_saved_names_stay_text(tmp_path):
    found = si.evaluate(Ledge, walk, {"=1+1": Blind, 'a,"b': Blind}, {"@m": Above()}, 5, seed=0)
    for rows, count in ((False, 4), (True, 15)):
        found.save(tmp_path / "e.csv", rows=rows)
        lines = list(csv.DictReader((tmp_path / "e.csv").read_text().splitlines()))
        assert len(lines) == count and {line["monitor"] for line in lines} == {"'@m"}
        assert {"'=1+1", 'a,"b'} < {line["fault"] for line in lines}
    found.save(tmp_path / "e.json", rows=True)
    contents = json.loads((tmp_path / "e.json").read_text(), parse_constant=pytest.fail)
    assert (contents["table"][1]["fault"], len(contents["rows"]), contents["seed"]) == ("=1+1", 15, 0)
    with pytest.raises(ValueError, match=r"\.csv or \.json"):
        found.save(tmp_path / "e.xlsx")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"faults": [Blind]}, "faults must be a dict"),
        ({"faults": {"nominal": Blind}}, "other than 'nominal'"),
        ({"faults": {"f": Blind(Ledge())}}, "function that wraps"),
        ({"faults": {"f": lambda env: None}}, "must return the wrapped"),
        ({"monitors": {}}, "monitors is empty"),
        ({"monitors": [Above()]}, "score"),
        ({"monitors": si.SafetyMonitor()}, "not calibrated"),
        (
            {"monitors": SimpleNamespace(score=lambda e: SimpleNamespace(alarm=[0], statistic=[0]))},
            "each of 2",
        ),
        ({"within": -1}, "within must"),
        ({"lead": 0.5}, "lead must"),
        ({"episodes": 0}, "episodes must"),
        ({"seed": -1}, "seed must"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        si.evaluate(Ledge(), walk, **{"faults": {}, "monitors": Above(), "episodes": 2, **options})
