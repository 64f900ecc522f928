"""Which episodes calibration takes, and what it says of them."""

import copy

import numpy as np
import pytest

import safeimitate as si
from safeimitate_envs import TASKS
from tests.fixtures import toy

pytestmark = pytest.mark.filterwarnings("ignore::safeimitate.UnfitCloneWarning")


def rolled(n, seed):
    return si.rollout(toy.Toy(), toy.expert, n, seed=seed)


def test_episodes_that_were_trained_on_are_refused_in_any_form(tmp_path):
    demos, fresh = rolled(12, 0), rolled(19, 1)
    toy.quick(demos).save(tmp_path / "monitor")
    monitor = si.SafetyMonitor.load(tmp_path / "monitor")
    for demo in demos:
        for form in demo, si.Episode(demo.observations[:-1].astype(float), demo.actions):
            with pytest.raises(ValueError, match="episode 19 was trained on"):
                monitor.calibrate([*fresh, form])


def test_so_are_those_that_lacked_their_seeds_at_fit():
    demos = rolled(19, 0)
    with pytest.raises(ValueError, match="episode 0 was trained on"):
        toy.quick([demo.replace(seed=None) for demo in demos], demos)


def test_copies_are_refused():
    monitor, fresh = copy.copy(toy.monitor()), rolled(19, 1)
    with pytest.raises(ValueError, match="episodes 3 and 19 are the same rollout"):
        monitor.calibrate([*fresh, fresh[3]])
    with pytest.raises(ValueError, match="given 2 times"):
        monitor.calibrate(toy.episodes(10, 5) * 2)
    with toy.hasty(), pytest.raises(ValueError, match="same rollout"):
        monitor.cross_fit([*fresh, fresh[3]])


def test_interventions_are_refused():
    monitor, fresh = copy.copy(toy.monitor()), rolled(19, 1)
    for action in si.Halt(), si.Constant([0, 0]):
        guarded = si.rollout(
            si.SafetyWrapper(toy.Toy(fault=toy.Bias()), monitor, action), toy.expert, 1, seed=2
        )
        with pytest.raises(ValueError, match="intervened in calibration episode 19"):
            monitor.calibrate(fresh + guarded)
    watched = si.rollout(si.SafetyWrapper(toy.Toy(), monitor), toy.expert, 19, seed=2)
    assert monitor.calibrate(watched).guarantee.episodes == 19


@pytest.mark.parametrize("seeded", [False, True])
def test_a_deterministic_task_is_accepted_and_its_ties_raise_no_alarm(seeded):
    kinds = toy.episodes(3, 0)
    picks = [0] * 6 + [1] * 5 + [2] + [0, 1, 2, 2] * 5
    episodes = [kinds[pick].replace(seed=index if seeded else None) for index, pick in enumerate(picks)]
    monitor = toy.quick(episodes[:12], episodes[12:])
    assert not any(monitor.score(episode).alarm.any() for episode in kinds)
    assert monitor.score(toy.biased(kinds[0])).alarm.any()


def test_failed_episodes_are_left_out_and_counted():
    monitor, good = copy.copy(toy.monitor()), rolled(19, 1)
    good[0].failed = False
    threshold = monitor.calibrate(good).score(good[0]).threshold
    failures = [toy.biased(episode).replace(failed=True) for episode in rolled(3, 2)]
    assert monitor.calibrate(failures + good).score(good[0]).threshold == threshold
    for words in (
        "would have succeeded",
        "19 episodes of 30 steps",
        "Toy under",
        "3 failed",
        "18 have no known",
    ):
        assert words in str(monitor.guarantee)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize("field", ["observations", "actions"])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_non_finite_episodes_rank_highest_and_still_alarm(field, value):
    monitor, episodes = copy.copy(toy.monitor()), toy.episodes(19, 5)
    episodes[4] = toy.changed(episodes[4], field, 7, value)
    with pytest.raises(ValueError, match=r"In episode 4, near step 7, .* not finite"):
        monitor.calibrate(episodes)  # it would take the one false alarm that is allowed
    trace = monitor.calibrate(episodes, 0.1).score(episodes[4])
    assert (trace.first_alarm, trace.p_value[7], monitor.guarantee.non_finite) == (7, 0.1, 1)
    assert monitor.score(toy.biased(episodes[0])).alarm.any()
    assert not monitor.at_level(0.05).score(toy.biased(episodes[0])).alarm.any()


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_non_finite_episodes_do_not_spoil_the_training():
    episodes = toy.episodes(90, 5)
    episodes[::10] = [toy.changed(episode, "observations", (7, 1), np.nan) for episode in episodes[::10]]
    with toy.hasty():
        monitor = copy.copy(toy.monitor()).calibrate(episodes, alpha=0.3)
    assert 0 < monitor.guarantee.non_finite < 9
    assert np.isfinite(monitor.score(episodes[1]).statistic).all()
    assert monitor.score(toy.biased(episodes[1])).alarm[10]


def test_at_level_moves_the_alarm_of_a_copy():
    monitor, fresh = toy.monitor(), toy.episodes(30, 5)
    eager = monitor.at_level(0.5)
    peaks = np.array([monitor.score(episode).p_value[-1] for episode in fresh])
    assert [eager.score(episode).alarm.any() for episode in fresh] == (peaks <= 0.5).tolist()
    assert 5 < np.sum(peaks <= 0.5) < 25 and monitor.guarantee.alpha == 0.02
    with pytest.raises(ValueError, match="level must be from"):
        monitor.at_level(1e-4)


@pytest.fixture(scope="module")
def crossed():
    with toy.hasty(60):
        return si.SafetyMonitor(toy.SEEN, toy.PUSHES, seed=0).cross_fit(toy.episodes(32, 0), 0.1, folds=3)


@pytest.mark.parametrize("action", [None, si.Halt(), si.Hold(), si.Fallback(toy.expert)], ids=repr)
@pytest.mark.parametrize("size", [3.0, np.nan])
def test_a_cross_fitted_monitor_guards_saves_and_loads(crossed, action, size, tmp_path):
    crossed.save(tmp_path / "monitor")
    if isinstance(action, si.Fallback):
        action = si.Fallback(toy.expert, observe=lambda situation: situation.info["true"])
    env = si.SafetyWrapper(toy.Toy(fault=toy.Bias(size=size)), tmp_path / "monitor", action)
    assert str(env.monitor.guarantee) == str(crossed.guarantee) and crossed.guarantee.ranked == 30
    for episode in si.rollout(env, crossed.policy, 3, seed=0):
        trace = crossed.score(episode)
        assert trace.alarm[10] and np.array_equal(trace.alarm, trace.p_value <= crossed.guarantee.level)
        toy.assert_same(toy.verdicts_of(episode), trace)


def test_a_cross_fitted_monitor_hands_back(crossed):
    env = si.SafetyWrapper(
        toy.Toy(steps=80, fault=toy.Bias([10], np.nan)), crossed, si.HandBack(si.Notify(id), 2)
    )
    episode = si.rollout(env, crossed.policy, 1, seed=0)[0]
    trace = crossed.score(episode)
    assert trace.alarm[10] and not trace.alarm[10:].all()
    assert [verdict["alarm"] for verdict in toy.verdicts_of(episode)] == trace.alarm.tolist()


def test_cross_fitting_refuses_what_it_cannot_do(crossed, tmp_path):
    with pytest.raises(ValueError, match="at least 19 episodes in 5 equal folds, got 15"):
        si.SafetyMonitor().cross_fit(toy.episodes(19, 0))
    with pytest.raises(ValueError, match="cannot drop"):
        crossed.only("state")
    with toy.hasty():
        own = si.SafetyMonitor(signals=[toy.Jerk()], seed=0).cross_fit(toy.episodes(10, 0), 0.2, folds=2)
    episode = toy.episodes(1, 9)[0]
    toy.assert_same(toy.live(own, episode), own.score(episode))
    with pytest.raises(ValueError, match="for each fold"):  # or the file could never be loaded
        own.save(tmp_path / "monitor")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("count", "confidence", "within"), [(19, None, 25), (30, None, 25), (59, 0.95, 150)])
def test_few_episodes_of_a_steadier_policy_do_not_blind_the_monitor(shaky_monitor, count, confidence, within):
    # The clone brings the pendulum to an exact standstill, which its shaky expert never does.
    monitor, env = copy.copy(shaky_monitor), TASKS["Pendulum"].make()
    monitor.calibrate(si.rollout(env, monitor.policy, count, seed=1), confidence=confidence)
    random = si.rollout(env, lambda obs: env.action_space.sample(), 10, seed=2)
    assert all(monitor.score(episode).alarm[:within].any() for episode in random)


@pytest.fixture(scope="module", params=[0, 2])
def shaky_monitor(request):
    task, rng = TASKS["Pendulum"], np.random.default_rng(0)
    demos = si.rollout(
        task.make(), lambda obs: (task.expert(obs) + rng.normal(0, 0.3, 1)).clip(-2, 2), 30, seed=0
    )
    return si.SafetyMonitor(task.make().observation_space, task.make().action_space, seed=request.param).fit(
        demos
    )


@pytest.mark.parametrize("decimals", [2, 9])
def test_signals_learn_the_same_from_single_precision_as_from_double(decimals):
    """Calibration keeps episodes as they are given, so each signal must do its arithmetic in double."""

    def stored(episodes, dtype):
        return [
            si.Episode(*(own.round(decimals).astype("f4").astype(dtype) for own in pair)) for pair in episodes
        ]

    demos, rollouts = ([(e.observations, e.actions) for e in toy.episodes(n, n)] for n in (12, 50))
    with toy.hasty():
        monitor = si.SafetyMonitor(seed=0).fit(stored(demos, "f8"))
        single, double = (monitor.calibrate(stored(rollouts, dtype)).nominal_peaks for dtype in ("f4", "f8"))
    assert np.array_equal(single, double)
