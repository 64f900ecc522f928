import copy
import re

import gymnasium as gym
import numpy as np
import pytest

import safeimitate as si
from safeimitate.monitor.scoring._phrases import _PHRASES, phrase
from safeimitate.signals import BUILT_IN
from tests.fixtures import record, toy

ONSET = 40


def struck(fault, count=20):
    for at, episode in enumerate(toy.episodes(count, 7, steps=ONSET + 40)):
        seen = episode.observations.copy()
        seen[ONSET:, 2] = fault(seen[ONSET:, 2], np.random.default_rng(at))
        yield episode.replace(observations=seen)


def live(monitor, episode):
    run, said = monitor.start(), []
    for t in range(len(episode)):
        run.step(episode.observation(t), episode.actions[t])
        said.append(run.explanation)
    return said


def assert_live_says_the_same(monitor, episode):
    trace = monitor.score(episode)
    assert live(monitor, episode) == [trace.explanation if alarm else None for alarm in trace.alarm]
    return trace


def test_a_jump_names_its_sensor_direction_and_step():
    monitor, episode = toy.monitor(), toy.episodes(1, 9)[0]
    assert monitor.score(episode).explanation is None is monitor.score(episode).onset
    trace = assert_live_says_the_same(monitor, toy.biased(episode))
    assert (
        trace.explanation.startswith("Since step 10, the sensor obs[1] reads too high") and trace.onset == 10
    )
    lowered = toy.changed(episode, "observations", (slice(12, None), 0), -3.0)
    assert "step 12, the sensor obs[0] reads too low" in monitor.score(lowered).explanation


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda x, _: np.full_like(x, x[0]), "obs[2] is stuck"),
        (lambda x, _: x + 0.025 * np.arange(len(x)), "obs[2] drifts up"),
        (lambda x, rng: x + 0.07 * (-1.0) ** np.arange(len(x)), "obs[2] is noisier"),
    ],
)
def test_the_kind_of_change_is_named_and_the_onset_is_nearer_than_the_alarm(fault, words):
    traces = [toy.monitor().only("transition").score(episode) for episode in struck(fault)]
    traces = [trace for trace in traces if (trace.first_alarm or 0) >= ONSET]
    assert len(traces) >= 12 and np.mean([words in trace.explanation for trace in traces]) >= 0.5
    errors = np.abs([[trace.onset - ONSET, trace.first_alarm - ONSET] for trace in traces]).mean(axis=0)
    assert errors[0] <= max(0.7 * errors[1], 1.5)


def test_a_state_alarm_names_its_sensors(tmp_path):
    monitor, episode = toy.monitor().only("state"), toy.episodes(1, 9)[0]
    monitor.save(tmp_path / "monitor")
    for column in range(3):
        far = toy.changed(episode, "observations", (slice(10, None), column), -9.0)
        trace = assert_live_says_the_same(si.SafetyMonitor.load(tmp_path / "monitor"), far)
        assert (trace.cause, trace.sensor, trace.sensor_name) == ("state", column, f"obs[{column}]")
        assert trace.explanation.endswith(f"most of all in the sensor obs[{column}] (too low).")
        toy.assert_same(toy.live(monitor, far), trace, 1e-9)
    both = toy.changed(episode, "observations", (slice(10, None), [0, 2]), [9.0, -8.0])
    assert (
        re.search(r"obs\[0\] \(too high\)", said := monitor.score(both).explanation)
        and "obs[2] (too low)" in said
    )


def test_values_that_are_not_finite():
    episode = toy.episodes(1, 9)[0]
    for field, named in ("observations", "the sensor obs[1]"), ("actions", "an action"):
        trace = assert_live_says_the_same(toy.monitor(), toy.changed(episode, field, (7, 1), np.nan))
        assert trace.explanation.startswith(f"At step 7, {named} is NaN")


def test_a_users_signal_is_named():
    signal = toy.Jerk()
    signal.name = "{jerk}"
    monitor, episode = toy.quick(signals=[signal]), toy.episodes(1, 9)[0]
    trace = assert_live_says_the_same(monitor, toy.changed(episode, "actions", slice(15, None, 2), 1.0))
    assert "the signal '{jerk}' is unusually high" in trace.explanation and 13 <= trace.onset <= 16


@pytest.mark.parametrize("path", sorted(record.FOLDER.glob("v2/*.si")), ids=lambda path: path.stem)
def test_every_released_monitor_explains_its_alarms_live_and_in_a_trace(path):
    monitor = si.SafetyMonitor.load(path, **record.own_parts(path.stem))
    for episode in record.cases(path.stem)[1:] if monitor.is_calibrated else ():
        trace = assert_live_says_the_same(monitor, episode)
        assert trace.first_alarm is None or f"step {trace.onset}, " in trace.explanation


def test_every_reading_has_words():
    monitor = toy.monitor()
    assert {*_PHRASES, "camera"} == {*BUILT_IN}
    for name in monitor.signals:
        assert {*_PHRASES[name]} - {"", "delta_max"} <= {*monitor._calibrated.scorer.running[name].readings}
    assert phrase("transition", "new", False, True).text == "{sensor} does not move as forecast"
    assert phrase("camera", "sudden_dark", True, True).text == "{sensor} is darker"
    assert "picture" in phrase("transition", "jump", True, True).text


def test_the_wrappers_and_the_safety_action_get_the_sentence():
    monitor, heard = copy.copy(toy.monitor()), []

    def listen(situation):
        heard.append(situation.explanation)
        return si.HAND_BACK if situation.steps == 2 else si.KEEP

    fault = toy.Bias(when=[*range(10, 12), *range(22, 30)])
    (episode,) = si.rollout(si.SafetyWrapper(toy.Toy(fault=fault), monitor, listen), toy.expert, 1, seed=0)
    said = [verdict["explanation"] for verdict in toy.verdicts_of(episode)]
    assert [own for own in said if own] == heard and said[9] is None and len({*heard}) > 1
    assert monitor.score(episode).explanation == said[10] and "obs[1]" in said[10]

    members = [toy.Toy, lambda: toy.Toy(fault=toy.Bias())]
    env = si.VectorSafetyWrapper(gym.vector.SyncVectorEnv(members), monitor)
    for _ in range(2):
        seen, _ = env.reset(seed=0)
        for t in range(12):
            seen, *_, info = env.step(toy.expert(seen))
            quiet, alarmed = info["safety"]["explanation"]
            assert quiet is None and (alarmed is None if t < 10 else "step 10, the sensor obs[1]" in alarmed)
