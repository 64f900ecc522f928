import copy

import numpy as np
import pytest

import safeimitate as si
from safeimitate.monitor.calibration._split import split
from tests.fixtures import toy


def mixed(common, rare, seed):
    """The rare task starts farther out."""
    far = toy.episodes(rare, 10_000 + seed, steps=12, spread=2.5)
    return [e.replace(task="near") for e in toy.episodes(common, seed, steps=12)] + [
        e.replace(task="far") for e in far
    ]


def rates(monitor, episodes):
    return [np.mean([monitor.score(e).alarm.any() for e in episodes if e.task == t]) for t in ("near", "far")]


@pytest.fixture(scope="module")
def fitted():
    with toy.hasty():
        return si.SafetyMonitor(seed=0, signals=["state", "progress"]).fit(mixed(27, 3, 0))


def test_the_promise_holds_for_a_rare_task_too(fitted):
    repeats, found, unlabelled = 40, [], []
    for seed in range(1, repeats + 1):
        episodes, fresh = mixed(90, 10, seed), mixed(30, 30, 100 + seed)
        with toy.hasty():
            found.append(rates(copy.copy(fitted).calibrate(episodes, alpha=0.1), fresh))
            if seed <= 8:
                pooled = copy.copy(fitted).calibrate([e.replace(task=None) for e in episodes], alpha=0.1)
                unlabelled.append(rates(pooled, fresh))
    error = 3 * np.std(found, axis=0) / np.sqrt(repeats)
    assert (np.mean(found, axis=0) < 0.1 + error).all() and (np.mean(found, axis=0) > 0.06 - error).all()
    assert np.mean(unlabelled, axis=0)[1] > 0.3


def test_tasks_live_in_a_file_and_unseen(tmp_path):
    monitor = toy.quick(mixed(27, 3, 0), mixed(180, 20, 1))
    assert monitor.guarantee.tasks == {"near": 80, "far": 19} and not monitor.guarantee.drift
    assert "It holds for each task: 'near', 'far'" in str(monitor.guarantee)
    monitor.save(tmp_path / "monitor")
    loaded, far = si.SafetyMonitor.load(tmp_path / "monitor"), mixed(1, 20, 2)[1:]
    for task in "near", "far", "new", None:
        episode = far[0].replace(task=task)
        toy.assert_same(toy.live(loaded, episode), monitor.score(episode))
    alarms = {
        t: sum(monitor.score(e.replace(task=t)).alarm.any() for e in far) for t in ("near", "far", "new")
    }
    assert alarms["near"] > 15 and alarms["far"] < 6 and alarms["new"] < 8
    assert loaded.sensitivity[0] == monitor.sensitivity[0]


@pytest.mark.parametrize(
    ("counts", "apart"),
    [
        ([200, 19], 2),
        ([200, 18], 1),
        ([30] * 3, 3),
        ([23] * 10, 0),
        ([40] * 10, 10),
        ([200], 0),
        ([1] * 50, 0),
    ],
)
def test_which_tasks_are_ranked_apart(counts, apart):
    episodes = [si.Episode([[0.0]], task=task) for task, count in enumerate(counts) for _ in range(count)]
    found = split(episodes, 0.05, None, 0, False, set(), np.random.default_rng(0))
    assert len(found.tasks) == apart and len(found.spared) + len(found.ranked) == len(episodes)
    assert len(found.spared) >= 24
    assert all(
        sum(episodes[unit.episode].task == task for unit in found.ranked) >= 19 for task in found.tasks
    )
