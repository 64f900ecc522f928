"""The signals that read a policy's chunks and embeddings."""

import copy
import functools

import numpy as np
import pytest

import safeimitate as si
from tests.fixtures import toy

MIXING = np.random.default_rng(0).normal(size=(3, 100))


def planned(episode, rng, every=1, stride=1, samples=0, gaps=False, dither=0.0):
    """With plans along a smooth path, which from step 15 on are off by ``dither``, each in another way."""
    path = np.sin(0.2 * np.arange(len(episode) * stride + 12)[:, None] + rng.uniform(0, 6, 2))
    chunks = np.full((len(episode), max(samples, 1), 12, 2), np.nan)
    for t in range(0, len(episode), every):
        chunk = path[t * stride : t * stride + 12] + 0.02 * rng.normal(size=chunks.shape[1:])
        chunks[t : t + (1 if gaps else every)] = chunk + (t >= 15) * dither * (-1) ** (t // every)
    return episode.replace(extras={"chunk": chunks if samples else chunks[:, 0]})


def embedded(episode, rng, shift=0.0):
    """With an embedding near a plane, which from step 15 on leaves it, by little in each of its numbers."""
    rows = episode.observations[:-1] @ MIXING + 0.05 * rng.normal(size=(len(episode), 100))
    rows[15:] += shift * rng.choice([-1, 1], 100)
    return episode.replace(extras={"embedding": rows})


def episodes(show, count, seed, **options):
    rng = np.random.default_rng(seed)
    return [show(episode, rng, **options) for episode in toy.episodes(count, seed)]


@functools.cache
def calibrated(show, count=120, **options):
    with toy.hasty():
        return copy.copy(toy.monitor()).calibrate(episodes(show, count, 1, **options))


def check(monitor, name, sound, faulty, path):
    # With 59 ranked episodes, the rate exceeds 0.18 in 1 calibration of 1,000.
    assert np.mean([monitor.score(episode).alarm.any() for episode in sound]) < 0.18
    traces = [monitor.score(episode) for episode in faulty]
    assert np.mean([trace.cause == name and 15 <= trace.first_alarm < 25 for trace in traces]) > 0.75
    monitor.save(path)
    toy.assert_same(toy.live(si.SafetyMonitor.load(path), faulty[0]), traces[0], 1e-9)


@pytest.mark.parametrize(
    "form", [{}, {"every": 4}, {"every": 4, "gaps": True}, {"stride": 5}, {"every": 2, "samples": 6}], ids=str
)
def test_plans_that_contradict_each_other(form, tmp_path):
    sound, faulty = episodes(planned, 100, 2, **form), episodes(planned, 20, 3, dither=0.1, **form)
    check(calibrated(planned, **form), "chunk", sound, faulty, tmp_path / "monitor")


def test_a_transposed_chunk_is_refused():
    turned = [
        own.replace(extras={"chunk": own.extras["chunk"].swapaxes(1, 2)}) for own in episodes(planned, 40, 1)
    ]
    with toy.hasty(), pytest.raises(ValueError, match=r"shape \(2, 12\).*horizon comes first"):
        copy.copy(toy.monitor()).calibrate(turned)


@pytest.mark.parametrize("count", [30, 120])
def test_an_embedding_that_leaves_its_manifold(count, tmp_path):
    sound, faulty = episodes(embedded, 100, 2), episodes(embedded, 20, 3, shift=0.25)
    check(calibrated(embedded, count), "embedding", sound, faulty, tmp_path / "monitor")


@pytest.mark.parametrize(("show", "name"), [(planned, "chunk"), (embedded, "embedding")])
def test_an_extra_that_is_not_finite_alarms_and_a_wrong_one_is_refused(show, name):
    monitor, (episode,) = calibrated(show, 120), episodes(show, 1, 4)
    episode.extras[name][7] = np.nan
    assert (monitor.score(episode).first_alarm, monitor.score(episode).cause) == (7, name)
    for extras, found in (None, "none"), ({name: episode.extras[name][:, :5]}, "shape"):
        with pytest.raises(ValueError, match=f"extra '{name}'.* but got {found}"):
            monitor.score(episode.replace(extras=extras))
    with pytest.raises(ValueError, match="episode 1 has the extras"):
        copy.copy(monitor).calibrate([*episodes(show, 1, 5), *toy.episodes(40, 6)])


def test_between_plans_a_chunk_may_be_repeated_or_nan_whatever_calibration_had():
    monitor = calibrated(planned, every=4)
    (repeated,), (sparse,) = (episodes(planned, 1, 2, every=4, gaps=gaps) for gaps in (False, True))
    toy.assert_same(toy.live(monitor, sparse), monitor.score(repeated))
    assert np.array_equal(monitor.score(sparse).statistic, monitor.score(repeated).statistic)


def test_with_no_episodes_to_spare_the_guarantee_says_so():
    monitor = calibrated(planned, 19)
    assert "chunk" not in monitor.signals and "'chunk' is off" in str(monitor.guarantee)
    monitor.score(toy.episodes(1, 2)[0])  # and no extras are asked for
