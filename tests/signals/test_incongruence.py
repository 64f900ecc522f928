"""The experts behind the incongruence signal: what each sees, and Δmax between them."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from scipy.stats import t as student

import safeimitate as si
from safeimitate.models import Experts, encode, train_experts
from safeimitate.models.experts._experts import MEMORY, MOST_QUESTIONS, answers, features
from safeimitate.models.experts._groups import find_groups
from tests.fixtures import toy


def experts_of(monitor):
    return monitor._calibrated.scorer.signals["incongruence"].weights.experts


def members(monitor, episode):
    """Every member's output, (steps, experts, members, questions), without the kernel's ring."""
    experts, layout = experts_of(monitor), monitor.layout
    steps = encode(episode, layout.sensors, layout.actions).steps
    taken = answers(layout.units, experts.questions, layout.units.controls(steps.actions))
    rows = features(experts, layout.units.states(steps.observations)[: len(taken)], taken)
    products = rows @ experts.weights[:-1] + experts.weights[-1]
    products = products.reshape(len(rows), len(experts.taps), -1, 2).swapaxes(2, 3)
    found = np.zeros((len(rows), len(experts.errors), *products.shape[2:]))
    for tap, (expert, lag) in enumerate(experts.taps):
        found[:, expert] += np.roll(products[:, tap], lag, axis=0)
    return found


def shifted(episode, sensor, size, first=15):
    return toy.changed(
        episode, "observations", (slice(first, None), sensor), episode.observations[first:, sensor] + size
    )


@pytest.mark.parametrize("discrete", [False, True])
def test_each_comparison_is_equation_3_between_two_ensembles(discrete):
    demos, calibration = (toy.episodes(20, seed, discrete, spread=8) for seed in (0, 1))
    monitor = toy.quick(demos, calibration, discrete, signals=["incongruence"])
    episode = shifted(toy.episodes(1, 4, discrete, spread=8)[0], 0, 1.0)
    outputs, trace = members(monitor, episode), monitor.score(episode)
    means, scales = outputs.mean(axis=2), np.sqrt(experts_of(monitor).errors + outputs.var(axis=2))
    readings = trace.readings["incongruence"]
    for name, pair in ("context", slice(0, 2)), ("groups", slice(2, 4)):
        edge = 0.5 if discrete else means[:, pair].mean(axis=1, keepdims=True)
        above = student.sf(edge, 2, means[:, pair], scales[:, pair])
        expected = si.delta_max(*np.stack([above, 1 - above], axis=-1).swapaxes(0, 1)).max(axis=1)
        assert expected[MEMORY:].max() > 0.01 and not readings[name][:MEMORY].any()
        np.testing.assert_allclose(readings[name][MEMORY:], expected[MEMORY:], atol=1e-4)
    largest = np.max([readings[name] for name in ("delta_max", "context", "groups")], axis=0)
    assert np.array_equal(trace.signals["incongruence"], largest)


def test_the_two_sides_share_no_evidence():
    monitor, episode = toy.monitor(), toy.episodes(1, 4)[0]

    def moved(field, index):
        changed = toy.changed(episode, field, index, 0.9)
        return np.abs(members(monitor, changed) - members(monitor, episode))[20].any(axis=(1, 2)).tolist()

    now = np.array([moved("observations", (20, sensor)) for sensor in range(3)])
    assert now[:, 0].all() and not now[:, 1].any()
    assert (now[:, 2] != now[:, 3]).all() and now[:, 2:].any(axis=0).all()
    assert moved("observations", 19)[:2] == [False, True]
    assert moved("actions", 19) == [False, True, False, False]
    assert not any(moved("actions", 20))


def test_present_and_context_are_policies():
    episode = toy.episodes(1, 4, steps=400)[0]
    actions = toy.monitor().layout.units.controls(episode.actions)
    for expert in range(2):
        means = members(toy.monitor(), episode)[MEMORY:, expert].mean(axis=1)
        assert (np.square(means - actions[MEMORY:]).mean(axis=0) < 0.75 * actions.var(axis=0)).all()


def test_a_new_episode_owes_nothing_to_the_last():
    monitor, (wild, calm) = toy.monitor(), (toy.episodes(1, 4, steps=27, spread=6)[0], toy.episodes(1, 5)[0])
    first = monitor.score(calm).signals["incongruence"]
    monitor.score(wild)
    assert np.array_equal(monitor.score(calm).signals["incongruence"], first)
    after = monitor.score(toy.changed(calm, "actions", 5, np.nan)).signals["incongruence"]
    assert np.array_equal(after[7 + MEMORY :], first[7 + MEMORY :])


def seen_twice(n, seed, width=40):
    """Toy episodes as a noisy camera's features see them, beside the joints and a sensor of no use."""
    rng, lens = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(3, width))
    for episode in toy.episodes(n, seed):
        joints, noise = episode.observations, rng.normal(size=(toy.STEPS + 1, width + 1))
        parts = {"camera": joints @ lens + 0.1 * noise[:, 1:], "joints": joints, "weather": noise[:, :1]}
        yield si.Episode(parts, episode.actions)


def with_part(episode, name, change):
    return episode.replace(observations=episode.observations | {name: change(episode.observations[name])})


@pytest.fixture(scope="module")
def multimodal():
    with toy.hasty():
        monitor = si.SafetyMonitor(seed=0, signals=["incongruence"]).fit([*seen_twice(30, 0)])
        return monitor.calibrate([*seen_twice(80, 1)])


def test_a_modality_that_is_wrong_from_the_start_is_caught(multimodal):
    """Each part is then sound by itself, and follows from its past."""
    episodes = [*seen_twice(41, 2)]
    assert len(experts_of(multimodal).errors) == 8
    assert sum(multimodal.score(episode).alarm.any() for episode in episodes) <= 8
    for episode, other in itertools.pairwise(episodes):
        trace = multimodal.score(
            with_part(episode, "camera", lambda _, other=other: other.observations["camera"])
        )
        assert trace.alarm[MEMORY + 10]


def test_a_sensor_that_does_not_bear_on_the_action_is_no_incongruence(multimodal):
    def peak(episode):
        return multimodal.score(episode).readings["incongruence"]["groups"].max()

    episode = next(seen_twice(1, 2))
    assert peak(with_part(episode, "weather", lambda values: values + 2)) < 2 * peak(episode)
    assert peak(with_part(episode, "joints", lambda values: values + 2 * values.std())) > 4 * peak(episode)


def test_a_position_and_its_velocity_go_to_different_groups():
    rng = np.random.default_rng(0)
    positions, velocities = rng.normal(size=(2, 500, 4))
    states, changes = np.hstack([positions, velocities]), np.hstack([velocities, rng.normal(size=(500, 4))])
    for order in (rng.permutation(8) for _ in range(5)):
        names = [f"obs[{j}]" for j in range(8)]
        groups = find_groups(names, np.arange(8), states[:, order], changes[:, order])[np.argsort(order)]
        assert (groups[:4] != groups[4:]).all()


@pytest.mark.parametrize(
    ("names", "owners", "sizes"),
    [
        (["arm[0]", "arm[1]", "camera[0]", "camera[1]", "camera[2]"], range(5), [2, 3]),
        (["a[0]", "a[1]", "b", "c", "d"], range(5), None),
        (["obs[0]", "obs[1]"], [0, 0, 0, 1], [1, 3]),
        (["obs"], [0, 0], [2]),
        ([f"obs[{j}]" for j in range(1000)], range(1000), None),
    ],
)
def test_parts_and_choices_are_never_split(names, owners, sizes):
    owners = np.array(owners)
    groups = find_groups(names, owners, *np.random.default_rng(0).normal(size=(2, 50, len(owners))))
    assert groups[0] == groups[1] and np.bincount(groups).all() and groups.max() < 3
    assert sizes is None or sorted(np.bincount(groups)) == sizes


def test_episodes_too_short_for_a_context_leave_the_clones_comparison(tmp_path):
    short = toy.episodes(12, 0, steps=MEMORY)
    toy.quick(short).save(tmp_path / "monitor")
    monitor = si.SafetyMonitor.load(tmp_path / "monitor")
    readings = monitor.score(toy.episodes(1, 4)[0]).readings["incongruence"]
    assert readings["delta_max"].any() and not readings["context"].any()
    with toy.hasty():
        monitor.calibrate(toy.episodes(70, 1))
    assert monitor.score(toy.episodes(1, 4)[0]).readings["incongruence"]["context"].any()


def test_many_choices_make_few_questions():
    rng = np.random.default_rng(0)
    seen = rng.normal(size=(6, 61, 1))
    demos = [si.Episode(own, (own[:-1, 0] * 20 + 100).astype(int)) for own in seen]
    with toy.hasty():
        layout = si.SafetyMonitor(action_space=spaces.Discrete(200), signals=["state"]).fit(demos).layout
    steps = [encode(demo, layout.sensors, layout.actions).steps for demo in demos]
    assert train_experts(layout, steps, rng).checked(layout.units).errors.shape == (2, MOST_QUESTIONS)


@pytest.mark.parametrize("field", Experts._fields)
def test_experts_that_would_leave_their_bounds_are_refused(field):
    experts, units = experts_of(toy.monitor()), toy.monitor().layout.units
    value = getattr(experts, field)
    damaged = value + 99 if field in ("straight", "questions", "taps") else value[1:]
    with pytest.raises(ValueError, match="damaged"):
        experts._replace(**{field: damaged}).checked(units)


def test_a_gross_contradiction_passes_nominal_episodes_that_reach_the_limit():
    rng, caught = np.random.default_rng(0), []

    def record(count, camera_off_by=0.0):
        x = [rng.normal(size=(count, 2))]
        for _ in range(59):
            x.append(x[-1] - 0.05 * np.tanh(x[-1]) + 0.1 * rng.normal(size=(count, 2)))
        return [
            si.Episode({"joints": own, "camera": rng.normal(own + camera_off_by, 0.02)}, np.tanh(-own))
            for own in np.stack(x, axis=1)
        ]

    for _ in range(20):
        with toy.hasty():
            monitor = si.SafetyMonitor(seed=0, signals=["incongruence"]).fit(record(20))
        for _ in range(4):
            monitor.calibrate(record(19))
            caught += [monitor.score(episode).alarm.any() for episode in record(2, camera_off_by=0.3)]
    assert np.mean(caught) > 0.85  # among so few, a nominal episode is at times as strange
