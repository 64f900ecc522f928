import numpy as np
import pytest
from gymnasium import spaces

import safeimitate as si
from safeimitate.models import encode_all, mended
from safeimitate.spaces import Actions, Sensors
from tests.fixtures import toy


def mend(episodes):
    encoded, glitches = mended(
        encode_all(episodes, Sensors(toy.SEEN), Actions(toy.PUSHES)), Actions(toy.PUSHES)
    )
    return [own.steps.observations for own in encoded], glitches


def with_third_sensor(values):
    return [
        toy.changed(e, "observations", np.s_[:, 2], x)
        for e, x in zip(toy.episodes(50, 0), values, strict=True)
    ]


@pytest.mark.parametrize(("field", "name"), [("observations", r"\S+"), ("actions", "action 0")])
def test_one_wild_reading_does_not_ruin_the_clone(field, name):
    demos = toy.episodes(30, 0)
    demos[3] = toy.changed(demos[3], field, (20, 0), 9999)
    with pytest.warns(UserWarning, match=f"episode 3 at step 20, {name} is 9999.*glitches"):
        monitor = si.SafetyMonitor(seed=0).fit(demos)
    assert getattr(demos[3], field)[20, 0] == 9999
    seen = np.concatenate([episode.observations for episode in toy.episodes(10, 5)])
    assert np.abs(monitor.policy.predict(seen)[0] - toy.expert(seen)).mean() < 0.02
    with pytest.raises(ValueError, match="trained on"):
        monitor.calibrate([demos[3], *toy.episodes(30, 1)])


def test_a_glitch_is_bridged_and_nothing_else_changes():
    clean = toy.episodes(20, 0)
    rows, (glitch,) = mend([toy.changed(clean[0], "observations", (slice(4, 6), 1), -9999), *clean[1:]])
    expected = np.array([episode.observations for episode in clean], float)
    expected[0, 3:7, 1] = np.linspace(expected[0, 3, 1], expected[0, 6, 1], 4)
    assert np.array(rows) == pytest.approx(expected)
    assert glitch == ("observations", 1, 0, 4, -9999, 1, True)


def test_an_obstacle_is_kept_and_reported():
    ranges = 10 + np.random.default_rng(0).normal(0, 0.01, (50, 31))
    ranges[7, 10:20] = 2
    rows, (glitch,) = mend(with_third_sensor(ranges))
    assert not glitch.mended and (rows[7][10:20, 2] == 2).all()


@pytest.mark.parametrize(("noise", "every"), [(0.001, 5), (0, 50)])
def test_a_bumper_is_left_alone(noise, every):
    forces = np.random.default_rng(0).normal(0, noise, (50, 31))
    forces[::every, 12] = 1
    rows, glitches = mend(with_third_sensor(forces))
    assert not glitches and rows[0][12, 2] == 1


@pytest.mark.parametrize(("space", "rare"), [(spaces.Box(-100, 100, (1,)), 90), (spaces.Discrete(99), 90)])
def test_a_rare_action_that_the_space_allows_is_left_alone(space, rare):
    taken = np.random.default_rng(0).integers(2, size=(20, 30, *space.shape))
    taken[0, 5] = rare
    episodes = [episode.replace(actions=own) for episode, own in zip(toy.episodes(20, 0), taken, strict=True)]
    assert not mended(encode_all(episodes, Sensors(toy.SEEN), Actions(space)), Actions(space))[1]


def test_a_glitch_among_the_calibration_episodes_does_not_blind_the_monitor():
    monitor, faulty = si.SafetyMonitor(seed=0).fit(toy.episodes(30, 0)), map(toy.biased, toy.episodes(10, 2))
    episodes = toy.episodes(200, 1)
    episodes[::12] = [toy.changed(episode, "observations", (15, 1), 9999) for episode in episodes[::12]]
    monitor.calibrate(episodes)
    assert sum(monitor.score(episode).first_alarm in range(10, 15) for episode in faulty) >= 8
