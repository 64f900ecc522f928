import itertools
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import safeimitate_envs as se
from safeimitate_envs import FAULT_GROUPS


class Clock(gym.Env):
    """A user's own environment: it shows the time, and keeps the actions that reach it."""

    def __init__(self, action_space=None):
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), float)
        self.action_space = action_space or gym.spaces.Box(-2, 2, (1,), float)

    def reset(self, *, seed=None, options=None):
        self.actions = []
        return np.array([1.0, 1.0]), {}

    def step(self, action):
        self.actions.append(np.ravel(action)[0])
        return np.full(2, 1.0 + len(self.actions)), 0.0, False, False, {}


class Nested(Clock):
    """The clock's two readings, among parts of other kinds. They are sensors 1 and 3."""

    def __init__(self):
        super().__init__()
        box = gym.spaces.Box(-np.inf, np.inf, (1,), float)
        arm = gym.spaces.Tuple([gym.spaces.Discrete(9), box, gym.spaces.Discrete(9)])
        self.observation_space = gym.spaces.Dict(
            arm=arm, mission=gym.spaces.Text(9), wrist=gym.spaces.Dict(x=box)
        )

    def _nested(self, readings, *rest):
        return {"wrist": {"x": readings[1:]}, "mission": "go", "arm": (7, readings[:1], 8)}, *rest

    def reset(self, **options):
        return self._nested(*super().reset(**options))

    def step(self, action):
        return self._nested(*super().step(action))


def zero(_):
    return np.zeros(1)


def first_difference(a, b):
    return next((t for t, (x, y) in enumerate(zip(a, b, strict=False)) if not np.array_equal(x, y)), None)


def test_every_fault_starts_at_its_onset_and_leaves_no_trace(task, play):
    env = task.make(0.02)
    steps = task.onset[1] + 40
    nominal = play(env, task.expert, 3, steps)
    for name, wrap in task.faults("severe", 0.02, held_out=True).items():
        faulty = play(wrap(env), task.expert, 3, steps)
        onset = faulty.infos[0]["fault_onset"]
        change = first_difference(nominal.observations, faulty.observations)
        if FAULT_GROUPS[name] in ("sensor", "novelty"):
            assert change == onset, name
        elif FAULT_GROUPS[name] == "physics":
            assert onset < change <= onset + 10, name  # mass shows only while an engine fires
        else:
            assert change is not None and change > onset, name
        if FAULT_GROUPS[name] == "sensor":
            sensor = faulty.infos[0]["fault_sensor"]
            assert np.flatnonzero(faulty.observations[onset] != nominal.observations[onset]).tolist() == [
                sensor
            ]
            np.testing.assert_array_equal(faulty.truth[onset], nominal.truth[onset])
        assert onset == 0 if name == "novel_start" else onset in range(*task.onset)
        assert first_difference(nominal.observations, play(env, task.expert, 3, 30).observations) is None, (
            name
        )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_faults_pass_the_environment_checker(task):
    env = task.make(0.02)
    for wrap in task.faults("severe", 0.02, held_out=True).values():
        faulty = wrap(env, onset=0)
        check_env(faulty, skip_render_check=True)


@pytest.mark.parametrize(
    ("fault", "severity", "errors"),
    [
        (se.SensorBias, 2, [0, 0, 6, 6, 6]),
        (se.SensorDrift, 1, [0, 0, 3, 6, 9]),
        (se.StuckSensor, 1, [0, 0, 1, 2, 3]),
        (se.StuckSensor, 0.08, [0, 0, 1, 2, 0]),
        (se.SensorDropout, 1, [0, 0, 3, 4, 5]),
        (se.SensorGain, 0.5, [0, 0, 1.5, 2, 2.5]),
        (se.SensorLag, 1, [0, 0, 0.5, 0.75, 0.875]),
        (se.QuantisedSensor, 1, [0, 0, 0, 1, 1]),
    ],
)
def test_sensor_faults_by_hand(fault, severity, errors, play):
    episode = play(fault(Clock(), severity, onset=2, scale=[0, 3]), zero, 0, 4)
    assert np.abs(episode.observations - episode.truth).T.tolist() == [[0] * 5, errors]


def test_random_sensor_faults_have_their_stated_strength(play):
    episode = play(se.NoisySensor(Clock(), 0.5, sensor=0, scale=4), zero, 0, 4000)
    assert (episode.observations - episode.truth)[:, 0].std() == pytest.approx(2, rel=4 / np.sqrt(8000))
    episode = play(se.SensorDropout(Clock(), 0.2, sensor=0), zero, 0, 4000)
    assert (episode.observations[:, 0] == 0).mean() == pytest.approx(0.2, abs=4 * np.sqrt(0.16 / 4000))


def test_autocorrelated_noise_keeps_its_variance(play):
    episode = play(se.AutocorrelatedNoise(se.SensorNoise(Clock(), 2.0), 0.85, sensor=1), zero, 0, 20_000)
    noise = episode.observations - episode.truth
    np.testing.assert_allclose(noise.std(axis=0), 2, rtol=0.05)
    np.testing.assert_allclose(
        (noise[1:] * noise[:-1]).mean(axis=0) / noise.var(axis=0), [0, 0.85], atol=0.03
    )


@pytest.mark.parametrize("name", [name for name, group in FAULT_GROUPS.items() if group == "sensor"])
def test_a_sensor_fault_acts_on_a_nested_observation_as_on_a_flat_one(name, play):
    wrap = se.TASKS["Pendulum"].faults("severe", 0.02, held_out=True)[name]
    options = {"onset": 2, "scale": 0.7}
    flat = play(wrap(se.SensorNoise(Clock(), 0.0), sensor=1, **options), zero, 0, 6)
    nested = play(wrap(se.SensorNoise(Nested(), 0.0), sensor=3, **options), zero, 0, 6)
    assert [seen["wrist"]["x"][0] for seen in nested.observations] == flat.observations[:, 1].tolist()
    assert [seen["wrist"]["x"][0] for seen in nested.truth] == [1, 2, 3, 4, 5, 6, 7]
    for t, seen in enumerate(nested.observations):
        assert (seen["mission"], seen["arm"]) == ("go", (7, 1 + t, 8))


def test_noise_reaches_every_box_of_a_nested_observation():
    seen, _ = se.SensorNoise(Nested(), 1.0).reset(seed=0)
    assert len({1.0, seen["arm"][1][0], seen["wrist"]["x"][0]}) == 3
    assert seen["arm"][::2] == (7, 8)


@pytest.mark.parametrize("bounds", [(0, 0), (-0.5, 0.5), (1, 1)])
def test_wrong_bounds_and_types_change_no_reading(bounds):
    env = Clock()
    env.observation_space = gym.spaces.Box(*bounds, (2,), np.float16)
    seen, _ = se.SensorGain(env, 1e-6, sensor=0).reset(seed=0)
    assert seen.tolist() == [1 + 1e-6, 1]
    seen, _ = se.SensorNoise(env, [1.0, 0.0]).reset(seed=0)
    assert seen[0] not in (1, *bounds) and seen[1] == 1


def test_a_novel_start_is_not_clipped_to_wrong_bounds():
    env = se.Courier()
    expected, _ = se.NovelStart(env, 1, shifts=[0, 0.5]).reset(seed=0)
    env.observation_space = gym.spaces.Box(0, 0, (11,))
    np.testing.assert_array_equal(se.NovelStart(env, 1, shifts=[0, 0.5]).reset(seed=0)[0], expected)


def test_readings_saturate_and_images_stay_integers():
    env = se.SensorBias(gym.make("Pendulum-v1"), 100, sensor=0)
    assert abs(env.reset(seed=0)[0][0]) == 1
    env = se.SensorNoise(se.Courier(pixels=True), 500)
    assert env.reset(seed=0)[0] in env.observation_space


@pytest.mark.parametrize(
    ("wrap", "executed"),
    [
        (lambda env: se.WeakActuator(env, 0.25, 2), [0, 0.5, 0.75, 1.125, 1.5]),
        (lambda env: se.DeadBand(env, 0.625, 2), [0, 0.5, 0, 0.25, 0.75]),
        (lambda env: se.ActionDelay(env, 2, 2), [0, 0.5, 0.5, 0.5, 1]),
        (lambda env: se.Stall(env, 0.08, 2), [0, 0.5, 0, 0, 2]),
        (
            lambda env: se.SwappedPolicy(env, 1, 2, policy=lambda seen: -seen[:1] / 4),
            [0, 0.5, -0.75, -1, -1.25],
        ),
    ],
)
def test_action_faults_by_hand(wrap, executed, play):
    env = wrap(Clock())
    for _ in range(2):
        infos = play(env, lambda seen: (seen[:1] - 1) / 2, 0, 5).infos
        assert env.unwrapped.actions == executed
    if env.corrupts_policy:
        assert [info["proposed_action"][0] for info in infos] == executed
    else:
        assert "proposed_action" not in infos[-1]


def test_offsets_take_both_signs(play):
    env, executed = se.ActuatorOffset(Clock(), 0.25), set()
    for seed in range(10):
        play(env, zero, seed, 3)
        executed.add(tuple(env.unwrapped.actions))
    assert executed == {(0.5,) * 3, (-0.5,) * 3}


@pytest.mark.parametrize(("fault", "changed"), [(se.WeakActuator, 0.4), (se.RandomActions, 0.3)])
def test_discrete_actions_of_an_unknown_simulator(fault, changed, play):
    env = fault(Clock(gym.spaces.Discrete(4, start=5)), 0.4)
    play(env, lambda _: 8, 0, 2000)
    actions = np.array(env.unwrapped.actions)
    assert set(actions) <= {5, 6, 7, 8}
    assert np.mean(actions != 8) == pytest.approx(changed, abs=4 * np.sqrt(0.25 / 2000))


def test_a_stalled_discrete_policy_repeats_itself(play):
    env, actions = se.Stall(Clock(gym.spaces.Discrete(9)), 1, 2), itertools.count()
    play(env, lambda _: next(actions), 0, 4)
    assert env.unwrapped.actions == [0, 1, 1, 1]


@pytest.mark.parametrize("task", ["CartPole", "MountainCar", "Acrobot"], indirect=True)
def test_a_dead_actuator_makes_the_action_irrelevant(task, play):
    env = se.WeakActuator(task.make(), 1.0)
    left, right = (play(env, lambda _, action=action: action, 0, 10).observations for action in (0, 1))
    np.testing.assert_allclose(left, right, atol=1e-7)


def test_stacked_faults_of_the_physics_are_all_undone(task, play):
    env = stacked = task.make()
    nominal = play(env, task.expert, 0, 12).observations
    wraps = task.faults("mild")
    for onset, name in zip((6, 5, 1, 4, 2), ("weak", "offset", "mass", "gravity", "wind"), strict=True):
        stacked = wraps[name](stacked, onset=onset) if name in wraps else stacked
    first, second = (play(stacked, task.expert, 0, 12).observations for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert first_difference(first, nominal) is not None
    np.testing.assert_array_equal(play(env, task.expert, 0, 12).observations, nominal)


def test_an_offset_on_the_cart_equals_a_changed_force(play):
    faulty = play(se.ActuatorOffset(gym.make("CartPole-v1"), 0.2), lambda _: 1, 0, 5).observations
    errors = []
    for force in (8.0, 12.0):
        env = gym.make("CartPole-v1")
        env.unwrapped.force_mag = force
        errors.append(np.abs(play(env, lambda _: 1, 0, 5).observations - faulty).max())
    assert min(errors) < 0.01 * max(errors)


def test_changed_gravity_equals_the_simulators_own(play):
    faulty = play(se.ChangedGravity(gym.make("Pendulum-v1"), 0.5), zero, 0, 20)
    np.testing.assert_array_equal(
        faulty.observations, play(gym.make("Pendulum-v1", g=15.0), zero, 0, 20).observations
    )


def test_drag_takes_its_share_of_a_coasting_speed(play):
    env = se.Drag(se.NovelStart(gym.make("Pendulum-v1", g=0.0), 1, shifts=[0, 3]), 0.2)
    spin = play(env, zero, 0, 25).observations[:, 2]
    assert spin[-1] / spin[0] == pytest.approx(0.8)


def test_a_weightless_mountain_car_stays_put(play):
    env = se.ChangedGravity(gym.make("MountainCarContinuous-v0"), -1)
    np.testing.assert_allclose(play(env, zero, 0, 20).observations[:, 1], 0, atol=1e-8)


@pytest.mark.parametrize("task", ["Acrobot"], indirect=True)
def test_a_weightless_acrobot_coasts(task, play):
    weightless = play(se.ChangedGravity(task.make(), -1), lambda _: 1, 0, 5).observations
    np.testing.assert_allclose(weightless[-1, 4:], weightless[0, 4:], atol=0.003)


def test_a_novel_start_lies_outside_the_nominal_ones(task):
    env = task.make()
    starts = np.array([env.reset(seed=seed)[0] for seed in range(50)])
    faulty = task.faults("mild")["novel_start"](env)
    for seed in range(5):
        start, info = faulty.reset(seed=seed)
        assert ((start < starts.min(axis=0)) | (start > starts.max(axis=0))).any()
        np.testing.assert_allclose(start, info["true_observation"])


def test_onsets_are_drawn_per_episode_and_stacked_faults_keep_the_truth():
    env = se.SensorBias(se.SensorBias(Clock(), 1, (3, 6)), 1, range(10, 12))
    assert {env.reset(seed=seed)[1]["fault_onset"] for seed in range(40)} == {3, 4, 5}
    observation, info = se.SensorGain(se.SensorGain(Clock(), 1, sensor=0), 1, sensor=0).reset()
    assert (observation[0], info["true_observation"][0]) == (4, 1)


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda env: se.SensorBias(env, float("nan")), "severity"),
        (lambda env: se.SensorDropout(env, 2), r"\[0.0, 1.0\]"),
        (lambda env: se.SensorBias(env, 1, onset=(5, 5)), "onset"),
        (lambda env: se.SensorBias(env, 1, onset=-1), "onset"),
        (lambda env: se.SensorBias(env, 1, onset=1.5), "onset"),
        (lambda env: se.SensorBias(env, 1, sensor=2), "from 0 to 1"),
        (lambda env: se.SensorBias(env, 1, scale=[1, 2, 3]), "scale"),
        (lambda _: se.SensorBias(gym.make("FrozenLake-v1"), 1), "Box observation"),
        (lambda env: se.AutocorrelatedNoise(env, 0.9), "SensorNoise"),
        (lambda env: se.ActionDelay(env, 1.5), "whole number"),
        (lambda env: se.Stall(env, 1, idle=[9]), "idle"),
        (lambda _: se.Stall(Clock(gym.spaces.MultiBinary(2)), 1), "Box or Discrete"),
        (lambda _: se.DeadBand(gym.make("CartPole-v1"), 0.1), "Box actions"),
        (lambda _: se.SensorBias(Nested(), 1, sensor=2), "belong to a Box"),
        (lambda env: se.ChangedMass(env, 0.5), "subclass Fault"),
        (lambda env: se.NovelObject(env, 1), "Courier"),
        (lambda _: se.NovelStart(se.Courier(), 1, shifts=np.ones(5)), "1 to 4"),
    ],
)
def test_bad_arguments_are_refused(wrap, message):
    with pytest.raises(ValueError, match=message):
        wrap(Clock())


def test_the_manual_gives_the_severities_in_use():
    page = (Path(__file__).parents[2] / "docs" / "tasks.md").read_text(encoding="utf-8")
    for name in FAULT_GROUPS:
        mild, severe = (se.SEVERITIES[level][name] for level in ("mild", "severe"))
        assert re.search(rf"\| `{name}`.*\| {mild:g} \| {severe:g} \|", page), name
