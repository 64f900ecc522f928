import copy
import functools
import warnings

import numpy as np
import pytest
from scipy.stats import binom

import safeimitate as si
from safeimitate.monitor.updating import _tracking, _update
from safeimitate.monitor.updating._tracking import GROSS, SUDDEN, Tracker, Tracking
from tests.fixtures import record, toy

pytestmark = pytest.mark.filterwarnings("ignore:This update left out", "ignore:Since the first calibration")


def plant(noises, seed, steps=toy.STEPS):
    """The expert's episodes in `toy.Toy`, with each one's noise multiplied by its factor."""
    rng = np.random.default_rng(seed)
    seen, taken = [rng.uniform(-1, 1, (len(noises), 3))], []
    for _ in range(steps):
        taken.append(toy.expert(seen[-1]))
        seen.append(toy.advance(seen[-1], taken[-1], rng.normal(size=(len(noises), 3)) * np.c_[noises]))
    return [si.Episode(*pair) for pair in zip(np.stack(seen, 1), np.stack(taken, 1), strict=True)]


@functools.cache
def _calibrated():
    with toy.hasty(100):
        return copy.copy(toy.monitor()).calibrate(plant([1] * 150, 1))


@pytest.fixture
def monitor():
    return copy.copy(_calibrated())


def alarms(monitor, episodes):
    return np.array([monitor.score(episode).alarm[-1] for episode in episodes])


def deploy(monitor, episodes, every=10):
    """Each episode's alarm, before the monitor has been updated with it."""
    found = []
    for first in range(0, len(episodes), every):
        found += [*alarms(monitor, episodes[first : first + every])]
        monitor.update(episodes[first : first + every])
    return np.array(found)


def assert_same(one, other, episodes):
    for episode in episodes:
        np.testing.assert_allclose(one.score(episode).statistic, other.score(episode).statistic, 1e-9, 1e-9)


DRIFTING = plant(np.linspace(1, 1.6, 150), 3)


def test_slow_drift_is_followed_and_a_fault_is_still_caught(monitor):
    episodes, first = plant(np.linspace(1, 2.2, 500), 2), copy.copy(monitor)
    assert 2 <= deploy(monitor, episodes).sum() <= binom.ppf(0.99, 500, 0.05)
    assert alarms(first, episodes[-100:]).mean() > 0.8
    assert {monitor.score(toy.biased(own)).first_alarm for own in episodes[-9:]} >= {10}
    assert alarms(monitor, map(toy.biased, episodes[-50:])).all()
    updates = monitor.guarantee.updates
    assert updates.taken + updates.waiting + sum(updates.left_out.values()) == 500
    assert updates.farthest > 2 and "inspect the machine" in str(monitor.guarantee)
    assert monitor.sensitivity["obs[1]"].jump > 1.3 * first.sensitivity["obs[1]"].jump


@pytest.mark.parametrize("growth", [0.0, 1.0])
def test_the_rate_over_many_made_up_machines(growth):
    """Forty channels' peaks, whose first alarm levels give exactly 5 %."""
    found, count = [], 400
    for seed in range(12):
        rng = np.random.default_rng(seed)
        peaks = rng.gumbel(3, 1, (count, 40)) * np.linspace(1, 1 + growth, count)[:, None]
        tracker = Tracker(Tracking.of(np.zeros((1, 40)), np.ones((1, 1, 40))), 0.05, np.array([0]))
        for reaches in peaks / (3 - np.log(-np.log(0.95) / 40)):
            found.append((reaches > tracker.growth).any())
            tracker.offer(reaches)
    assert binom.ppf(0.001, len(found), 0.005) < sum(found) <= binom.ppf(0.99, len(found), 0.05)


def test_no_update_makes_the_monitor_stricter_so_the_promise_stands(monitor):
    first = copy.copy(monitor)
    monitor.update(plant([0.3] * 40, 4) + DRIFTING)
    assert monitor.guarantee.updates.moved and "no rate is proven" in str(monitor.guarantee)
    for episode in plant(np.linspace(0.3, 2, 40), 5):
        assert (monitor.score(episode).p_value >= first.score(episode).p_value).all()


def test_faulty_and_failed_episodes_are_left_out_and_move_nothing(monitor):
    clean, episodes = copy.copy(monitor).update(DRIFTING), list(DRIFTING)
    others = plant([1] * 3, 6)
    episodes.insert(120, toy.biased(others[0]))
    episodes.insert(60, toy.changed(others[1], "observations", (5, 0), np.nan))
    episodes.insert(20, toy.biased(others[2]).replace(failed=True))
    with pytest.warns(UserWarning, match="left out .*1 that held a value that is not finite"):
        monitor.update(episodes)
    added = monitor.guarantee.updates.left_out
    assert added[GROSS] == clean.guarantee.updates.left_out.get(GROSS, 0) + 1 and added["failed"] == 1
    assert monitor.guarantee.updates.moved == pytest.approx(clean.guarantee.updates.moved, rel=0.02)


@pytest.mark.parametrize("every", [1, 200])
@pytest.mark.parametrize("fault", ["bias", "noise"])
def test_a_sudden_fault_that_lasts_is_never_learned_and_updates_resume_after_it(monitor, fault, every):
    faulty = plant([2.2] * 120, 7) if fault == "noise" else [*map(toy.biased, plant([1] * 120, 7))]
    before = monitor.update(plant([1] * 30, 8)).guarantee.updates
    with pytest.warns(UserWarning, match="all of a sudden"):
        deploy(monitor, faulty, every)
    after = monitor.guarantee.updates
    assert after.holding and after.taken == before.taken and after.moved == before.moved
    assert after.left_out[SUDDEN] > 110 and alarms(monitor, faulty).mean() > 0.95
    with warnings.catch_warnings(action="ignore"):
        resumed = monitor.update(plant([1] * 30, 9)).guarantee.updates
    assert not resumed.holding and resumed.taken > before.taken + 15


def test_a_fault_that_comes_and_goes_is_not_learned(monitor):
    episodes = plant(np.where(np.arange(320) % 8 == 7, 2.2, 1), 10)
    assert deploy(monitor, episodes, 20)[7::8][-20:].mean() >= 0.9


def test_episodes_count_once(monitor, monkeypatch):
    promise = monitor.guarantee
    assert monitor.update(plant([1] * 150, 1) + toy.episodes(60, 0)).update([]).guarantee is promise
    once = copy.copy(monitor).update(DRIFTING[:40]).guarantee
    assert monitor.update([own for own in DRIFTING[:40] for _ in range(2)]).guarantee == once
    promise = monitor.guarantee
    assert monitor.update(DRIFTING[:40]).guarantee is promise
    # A folder that has grown past the fingerprints that are kept.
    monkeypatch.setattr(_update, "REMEMBERED", 20)
    updates = monitor.update(DRIFTING[40:70]).update(DRIFTING[:75]).guarantee.updates
    assert updates.taken + updates.waiting + sum(updates.left_out.values()) == 75


def test_a_refused_update_changes_nothing(monitor):
    promise = monitor.guarantee
    with pytest.raises(ValueError, match="episode 30"):
        monitor.update([*DRIFTING[:30], si.Episode(np.zeros((5, 7)), np.zeros((5, 2)))])
    assert monitor.guarantee is promise
    with pytest.raises(ValueError, match="not calibrated"), toy.hasty():
        si.SafetyMonitor().fit(toy.episodes(5, 0)).update(DRIFTING)


def test_saving_between_updates_changes_nothing_and_files_stop_growing(monitor, tmp_path):
    path, sizes = tmp_path / "monitor.si", []
    loaded = copy.copy(monitor)
    for part in DRIFTING[:33], DRIFTING[33:], plant([1.6] * 150, 11):
        loaded.update(part).save(path)
        loaded = si.SafetyMonitor.load(path)
        assert loaded.guarantee == monitor.update(part).guarantee
        sizes.append(path.stat().st_size)
    assert_same(loaded, monitor, DRIFTING[-3:])
    assert (
        sizes[2] - sizes[1] < 150 * 16 + 2000
        and len(monitor._calibrated.tracking.window) == _tracking._WINDOW
    )
    assert monitor.calibrate(plant([1] * 19, 12)).guarantee.updates is None


@pytest.mark.parametrize(
    "path", sorted(record.FOLDER.glob("v*/*.si")), ids=lambda path: path.parent.name + path.stem
)
def test_released_files_can_be_updated(path, tmp_path):
    if path.stem in si.detectors.DETECTORS or path.stem == "discrete":
        return
    monitor = si.SafetyMonitor.load(path, **record.own_parts(path.stem))
    if monitor.is_calibrated:
        # No longer than the calibration's, or the progress signal would rightly alarm.
        later = plant(np.linspace(1, 1.3, 12), 13, steps=11)
        monitor.update([*map(record.SHOWN.get(path.stem, copy.copy), later)]).save(tmp_path / "again")
        again = si.SafetyMonitor.load(tmp_path / "again", **record.own_parts(path.stem))
        assert again.guarantee.updates == monitor.guarantee.updates and again.guarantee.updates.taken
        assert_same(again, monitor, record.cases(path.stem)[:2])


def test_only_and_at_level_keep_the_moves_and_go_on(monitor):
    part = monitor.update(DRIFTING).only("transition").at_level(monitor.guarantee.level)
    latest = plant([1.6] * 40, 14)
    assert alarms(_calibrated().only("transition"), latest).sum() > 20 > 4 * alarms(part, latest).sum()
    assert part.update(latest).guarantee.updates.taken > monitor.guarantee.updates.taken + 30


def _tasks(episodes):
    return [own.replace(task="ab"[at % 2]) for at, own in enumerate(episodes)]


def _extras(episodes):
    return [own.replace(extras={"embedding": np.diff(own.observations, axis=0)}) for own in episodes]


@pytest.mark.parametrize(
    "kind", ["tasks", "extras", "no actions", "own signal", "confidence", "cross-fitted"]
)
def test_every_kind_of_calibration_follows_drift(kind):
    dress = {
        "tasks": _tasks,
        "extras": _extras,
        "no actions": lambda own: [e.replace(actions=None) for e in own],
    }
    dress = dress.get(kind, list)
    monitor = si.SafetyMonitor(seed=0, signals=[*si.SIGNALS, *[toy.Jerk()] * (kind == "own signal")])
    with toy.hasty(60):
        if kind == "cross-fitted":
            monitor.cross_fit(plant([1] * 40, 15), folds=2)
        else:
            promise = {"confidence": 0.9} if kind == "confidence" else {}
            monitor.fit(dress(plant([1] * 20, 15))).calibrate(dress(plant([1] * 100, 16)), **promise)
    latest, first = dress(plant([2] * 40, 17)), copy.copy(monitor)
    monitor.update(dress(plant(np.linspace(1, 2, 300), 18)))
    assert alarms(first, latest).sum() > 25 and alarms(monitor, latest).sum() <= binom.ppf(0.999, 40, 0.05)
    assert alarms(monitor, [own.replace(observations=toy.biased(own).observations) for own in latest]).all()


def test_a_growing_recording_is_taken_in_stretch_by_stretch(monitor):
    with toy.hasty(60):
        monitor.calibrate(plant([1] * 2, 19, steps=1500), stretch=30)
    rng, seen, taken = np.random.default_rng(0), [np.zeros(3)], []
    for noise in np.linspace(1, 2, 9010):
        taken.append(toy.expert(seen[-1]))
        seen.append(toy.advance(seen[-1], taken[-1], noise * rng.normal(size=3)))
    whole, first = si.Episode(seen, taken), copy.copy(monitor)
    updates = monitor.update(whole.excerpt(0, 4015)).update(whole).guarantee.updates
    assert updates.taken + updates.waiting + sum(updates.left_out.values()) == 300
    later = plant([2], 20, steps=1230)[0]
    over = [
        (own.score(later).statistic[30:].reshape(40, 30).max(1) > own.threshold).sum()
        for own in (first, monitor)
    ]
    assert over[0] > 25 and over[1] <= binom.ppf(0.999, 40, 0.05)
    assert "later stretches" in str(monitor.guarantee)


def test_a_guard_that_halts_records_runs_and_picks_up_the_update(monitor, tmp_path):
    env = si.SafetyWrapper(toy.Toy(), monitor, si.Halt(), record=tmp_path / "runs")
    si.rollout(env, toy.expert, 12, seed=0)
    env.unwrapped.fault = toy.Bias()
    assert all(episode.halted for episode in si.rollout(env, toy.expert, 20, seed=1))
    with pytest.warns(UserWarning, match="all of a sudden"):
        monitor.update(tmp_path / "runs")
    assert monitor.guarantee.updates.holding and 6 <= monitor.guarantee.updates.taken <= 12
    assert len(si.write_report(monitor, tmp_path / "runs", tmp_path / "page.html")) == 32

    env.unwrapped.fault = None
    monitor.update(plant([1] * 10, 21) + DRIFTING)
    (episode,) = si.rollout(env, toy.expert, 1, seed=2)
    toy.assert_same(toy.verdicts_of(episode), monitor.score(episode), 1e-6)
    assert not np.allclose(monitor.score(episode).statistic, _calibrated().score(episode).statistic)


def test_a_small_jump_that_recurs_sets_no_level():
    first = Tracking.of(np.zeros((1, 2)), np.ones((1, 1, 2)))
    tracker = Tracker(first, 0.05, np.array([0]), jumps=np.array([False, True]))
    for at in range(40):
        tracker.offer(np.full(2, 1.3 if at % 10 == 5 else 0.3) * [at < 20, 1])
    assert tracker.growth[0] > 1.3 and tracker.growth[1] == 1


def test_a_channel_that_may_not_move_keeps_its_level():
    tracker = Tracker(
        Tracking.of(np.zeros((1, 2)), np.ones((1, 1, 2))), 0.05, np.array([0]), np.array([True, False])
    )
    for _ in range(10):
        tracker.offer(np.full(2, 0.9))
    assert tracker.growth[0] > 1.3 and tracker.growth[1] == 1


def test_only_takes_a_list_and_an_unknown_task_draws_one_warning(monitor):
    assert [*monitor.only(["state", "action"]).signals] == ["state", "action"]
    with pytest.raises(ValueError, match="'chunk', which is off: it needs"):
        monitor.only("chunk")
    with toy.hasty():
        monitor.calibrate(_tasks(plant([1] * 40, 22)))
    with pytest.warns(UserWarning, match="'c' was not in the calibration.*'a'") as caught:
        monitor.start("a"), monitor.start(), monitor.start("c").reset("d")
    assert len(caught) == 1
