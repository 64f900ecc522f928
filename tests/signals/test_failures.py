import copy

import numpy as np

import safeimitate as si
from tests.fixtures import toy


def marked(count, seed):
    """Episodes that fail if they start in one ordinary corner, which is no more novel than any other."""
    return [e.replace(failed=bool((e.observations[0] > 0.1).all())) for e in toy.episodes(count, seed)]


def rate(monitor, episodes, failed):
    return np.mean([monitor.score(e).alarm[:10].any() for e in episodes if e.failed == failed])


def test_known_failures_are_announced_within_the_promise(tmp_path):
    episodes, fresh = marked(600, 1), marked(1000, 2)
    with toy.hasty():
        remembering = copy.copy(toy.monitor()).calibrate(episodes, alpha=0.1)
        forgetting = copy.copy(toy.monitor()).calibrate([e for e in episodes if not e.failed], alpha=0.1)
    assert remembering.guarantee.kinds == ["faults", "failures"]
    assert rate(forgetting, fresh, True) < 0.25 and rate(remembering, fresh, True) > 0.6
    # About 270 ranked and 900 fresh episodes give the rate a standard deviation of 0.021.
    assert 0.03 < np.mean([remembering.score(e).alarm.any() for e in fresh if not e.failed]) < 0.17
    remembering.save(tmp_path / "monitor")
    episode = next(e for e in fresh if e.failed and remembering.score(e).alarm.any())
    toy.assert_same(
        toy.live(si.SafetyMonitor.load(tmp_path / "monitor"), episode), remembering.score(episode)
    )
    assert remembering.score(episode).cause == "state"


def test_rare_failures_are_not_remembered():
    episodes = [e.replace(failed=index < 6) for index, e in enumerate(toy.episodes(200, 1))]
    with toy.hasty():
        assert not copy.copy(toy.monitor()).calibrate(episodes).guarantee.kinds
