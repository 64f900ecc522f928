"""The safety actions, and the core that runs them, through the wrapper."""

import copy

import numpy as np
import pytest
from gymnasium import spaces

import safeimitate as si
from tests.fixtures import toy

both = pytest.mark.parametrize("discrete", [False, True])


def guarded(action, discrete=False, fault=None, steps=toy.STEPS, policy=None):
    """One episode whose alarm comes at step 10, and what the environment really ran."""
    monitor, inner = toy.monitor(discrete), toy.Toy(discrete, steps, fault or toy.Bias())
    policy = policy or (lambda seen: toy.expert(seen, discrete))
    episode = si.rollout(si.SafetyWrapper(inner, monitor, action), policy, 1, seed=0)[0]
    assert column(episode, "alarm")[:11] == [False] * 10 + [True]
    return episode, np.array(inner.ran)


def column(episode, name):
    return [verdict[name] for verdict in toy.verdicts_of(episode)]


@both
def test_halt_truncates_without_running_the_action(discrete):
    episode, ran = guarded(si.Halt(), discrete)
    assert (len(ran), len(episode), episode.truncated, episode.terminated) == (10, 11, True, False)
    assert episode.halted and episode.rewards[-1] == 0 and column(episode, "executed_action")[-1] is None
    assert np.array_equal(episode.observations[-1], episode.observations[-2])


def test_fallback_hands_over_for_the_rest_of_the_episode():
    episode, ran = guarded(si.Fallback(lambda seen: -toy.expert(seen)), fault=toy.Bias([10]))
    proposed = toy.expert(episode.observations[:-1])
    assert np.array_equal(ran, np.concatenate([proposed[:10], -proposed[10:]]))
    assert column(episode, "intervened") == [False] * 10 + [True] * 20


def test_fallback_can_have_sound_sensors():
    episode, ran = guarded(si.Fallback(toy.expert, observe=lambda situation: situation.info["true"]))
    assert np.array_equal(ran[10:], toy.expert([info["true"] for info in episode.infos[9:-1]]))


def test_a_subclass_of_fallback_keeps_its_behaviour():
    class Gentle(si.Fallback):
        def __call__(self, situation):
            return super().__call__(situation) / 2

    assert (guarded(Gentle(lambda seen: np.ones(2)))[1][10:] == 0.5).all()


def test_a_fallback_s_memory_is_reset_whenever_it_takes_over():
    class Counter:
        def reset(self):
            self.count = 0

        def __call__(self, seen):
            self.count += 1
            counts.append(self.count)
            return toy.expert(seen)

    counts = []
    episode, _ = guarded(si.HandBack(si.Fallback(Counter()), 3), fault=toy.Bias([10, 150]), steps=160)
    assert column(episode, "alarm")[149:151] == [False, True] and counts[-10:] == list(range(1, 11))


@both
def test_constant(discrete):
    _, ran = guarded(si.Constant(1 if discrete else [0.5, 7]), discrete)
    assert (ran[10:] == (1 if discrete else [0.5, 1])).all()  # clipped to the space
    assert ran.dtype == (toy.CHOICES if discrete else toy.PUSHES).dtype


@both
def test_hold_repeats_the_last_action_before_the_alarm_and_halts_if_there_is_none(discrete):
    _, ran = guarded(si.Hold(), discrete)
    assert (ran[10:] == ran[9]).all()
    env = si.SafetyWrapper(toy.Toy(discrete, fault=toy.Bias([0], np.nan)), toy.monitor(discrete), si.Hold())
    assert env.step(env.monitor.policy(env.reset(seed=0)[0]))[4]["safety"]["halted"] and not env.unwrapped.ran


def test_project_runs_the_nearest_member_of_the_action_set():
    steps = iter(range(toy.STEPS))
    episode, ran = guarded(
        si.Project(),
        fault=toy.Bias([]),
        policy=lambda seen: np.float32([1, -1]) if next(steps) in (10, 15) else toy.monitor().policy(seen),
    )
    assert np.flatnonzero(column(episode, "intervened")).tolist() == [10, 15]
    allowed = toy.monitor().action_set(episode.observations[15])
    assert ran[15].tolist() == [allowed.high[0], allowed.low[1]]


def test_project_leaves_novel_states_to_the_clone_or_to_any_safety_action():
    episode, ran = guarded(si.Project())
    assert np.array_equal(ran[10:], toy.monitor().policy.predict(episode.observations[10:-1])[0])
    assert guarded(si.Project(otherwise=si.Halt()))[0].halted
    assert guarded(si.Project(otherwise=Brake()))[1][10:12, 0].tolist() == [0.5, 0.25]


def test_notify_calls_once_an_alarm_and_passes_the_situation():
    seen = []
    episode, _ = guarded(si.Notify(seen.append))
    (situation,) = seen
    assert not episode.intervened and (situation.steps, situation.slot) == (0, 0)
    assert (situation.verdict.cause, situation.verdict.sensor) == ("transition", 1)
    assert np.array_equal(situation.observation, episode.observations[10])
    assert np.array_equal([situation.last_good, situation.proposed], episode.actions[9:11])
    assert guarded(si.Notify(seen.append, then=si.Halt()))[0].halted and len(seen) == 2


def test_hand_back_waits_for_calm_and_twice_as_long_each_time():
    sound = si.Fallback(toy.expert, observe=lambda situation: situation.info["true"])
    episode, _ = guarded(si.HandBack(sound, after=4), fault=toy.Bias(range(10, 1000, 200)), steps=1000)
    taken, statistic = np.array(column(episode, "intervened")), np.array(column(episode, "statistic"))
    returns = np.flatnonzero(taken[:-1] & ~taken[1:]) + 1
    assert 3 <= len(returns) <= 7 and taken[10::200].all()
    settled = np.median(toy.monitor().nominal_peaks)
    for count, step in enumerate(returns):
        assert (statistic[step - 4 * 2**count : step + 1] <= settled).all()
        assert taken[step - 4 * 2**count : step].all() and not column(episode, "alarm")[step + 1]
    # A trace names the first alarm's cause. In so long an episode, a later false alarm may have another.
    verdicts = toy.verdicts_of(episode)
    first = {key: verdicts[10][key] for key in ("cause", "sensor")}
    assert first == {"cause": "transition", "sensor": 1}
    later = [verdict | first for verdict in verdicts[returns[0] + 1 :]]
    toy.assert_same(verdicts[: returns[0] + 1] + later, toy.monitor().score(episode))


@pytest.mark.parametrize("size", [3.0, np.nan])
def test_hand_back_keeps_control_while_the_fault_lasts(size):
    episode, _ = guarded(si.HandBack(si.Constant([0, 0]), after=1), fault=toy.Bias(size=size), steps=200)
    assert all(column(episode, "intervened")[10:])


class Brake:
    """A user's safety action with state per episode."""

    def reset(self):
        self.push = 1.0

    def __call__(self, situation):
        self.push /= 2
        return si.HALT if self.push < 0.1 else np.full(2, self.push)


def test_a_custom_action_has_state_per_episode_and_per_wrapper():
    action = Brake()
    envs = [si.SafetyWrapper(toy.Toy(fault=toy.Bias()), toy.monitor(), action) for _ in range(2)]
    for _ in range(2):
        seen = [env.reset(seed=0)[0] for env in envs]
        for _ in range(14):
            seen = [env.step(toy.expert(own))[0] for env, own in zip(envs, seen, strict=True)]
        assert [[push[0] for push in env.unwrapped.ran[10:]] for env in envs] == [[0.5, 0.25, 0.125]] * 2


@pytest.mark.parametrize("answer", [np.array([0.5, 7]), np.array([0.5, 1]), np.float32([0.5, 1]), [0.5, 1]])
def test_an_answer_runs_as_a_new_action_of_the_space(answer):
    env = si.SafetyWrapper(toy.Toy(fault=toy.Bias([0], np.nan)), toy.monitor(), lambda situation: answer)
    env.reset(seed=0)
    env.step(np.zeros(2))
    (ran,) = env.unwrapped.ran
    assert ran.tolist() == [0.5, 1] and ran in toy.PUSHES and ran is not answer


@pytest.mark.parametrize("answer", [[1e300, 0], np.array([1e300, 0]), np.float32([np.inf, 0])])
def test_an_action_that_overflows_its_type_is_invalid(answer):
    inner = toy.Toy(fault=toy.Bias([0], np.nan))
    inner.action_space = spaces.Box(-np.inf, np.inf, (2,))
    env = si.SafetyWrapper(inner, toy.monitor(), lambda situation: answer)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="not finite"):
        env.step(np.zeros(2))


def test_an_action_that_cannot_be_prepared_for_a_new_monitor_lets_nothing_through():
    monitor = copy.copy(toy.monitor())
    env = si.SafetyWrapper(toy.Toy(), monitor, si.Project())
    env.reset(seed=0)
    with toy.hasty():
        monitor.fit(toy.episodes(5, 0)).calibrate(toy.episodes(19, 1))
    for _ in range(2):
        with pytest.raises(ValueError, match="held-out demonstrations"):
            env.reset(seed=0)
        with pytest.raises(Exception, match="reset"):
            env.step([np.nan, 0])
    assert env.unwrapped.ran == []


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: si.Halt, r"si.Halt\(\)"),
        (lambda: "halt", r"si.Halt\(\)"),
        (lambda: toy.monitor().policy, "si.Fallback"),
        (lambda: si.Fallback(3), "policy"),
        (lambda: si.Constant([0, 0, 0]), "shape"),
        (lambda: si.Constant([0, np.nan]), "finite"),
        (lambda: si.Project(0.01), "held-out demonstrations"),
        (lambda: si.Project(otherwise=si.Halt), r"si.Halt\(\)"),
        (lambda: si.Notify(None), "callback"),
        (lambda: si.HandBack(None), "safety action"),
        (lambda: si.HandBack(si.Hold(), after=0), "after"),
    ],
)
def test_mistakes_are_refused_before_the_first_episode(make, message):
    with pytest.raises(ValueError, match=message):
        si.SafetyWrapper(toy.Toy(), toy.monitor(), make())
