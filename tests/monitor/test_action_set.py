import numpy as np
import pytest

from tests.fixtures import toy

KNOWN = np.float32([0.1, -0.1, 0.0])


def test_continuous_sets_are_boxes_around_the_clone_that_shrink_with_alpha():
    monitor = toy.monitor()
    wide, narrow = monitor.action_set(KNOWN), monitor.action_set(KNOWN, alpha=0.5)
    assert (wide.low < narrow.low).all() and (narrow.high < wide.high).all()
    assert all(action in narrow for action in (monitor.policy(KNOWN), narrow.low, narrow.high))
    assert not any(action in narrow for action in (wide.high, [1, 1], [np.nan, 0]))
    assert np.array_equal(wide.project([1, -1]), [wide.high[0], wide.low[1]])
    assert wide.project([np.nan, np.inf]) in wide
    with pytest.raises(ValueError, match="shape"):
        _ = [0, 0, 0] in wide


def test_discrete_sets_can_be_listed():
    monitor = toy.monitor(True)
    found = monitor.action_set(np.float32([0.6, 0, 0]))
    assert (list(found), len(found), found.project(1)) == ([-1], 1, -1)
    assert [action in found for action in (-1, 0, 7, -0.5)] == [True, False, False, False]


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("value", [8.0, 1e300, np.nan])
def test_the_set_is_empty_in_a_novel_state(discrete, value):
    monitor, seen = toy.monitor(discrete), np.array([0, value, 0])
    found = monitor.action_set(seen)
    assert not found and not list(found) and found.low is None and monitor.policy(seen) not in found
    with pytest.raises(ValueError, match="empty"):
        found.project(monitor.policy(seen))


@pytest.mark.parametrize(
    ("alpha", "message"),
    [
        (0.05, "at least 19 held-out demonstrations, got 12.*0.077"),
        (0, "alpha"),
        (1.5, "alpha"),
        ([0.1], "alpha"),
    ],
)
def test_an_alpha_that_the_demonstrations_cannot_support_is_refused(alpha, message):
    with pytest.raises(ValueError, match=message):
        toy.monitor().action_set(KNOWN, alpha)


def test_what_a_learner_proposed_does_not_widen_the_set():
    demos = toy.episodes(12, 0)
    corrected = [demo.replace(proposed_actions=-demo.actions) for demo in demos]
    assert np.array_equal(*(toy.quick(given).action_set(KNOWN, 0.5).high for given in (demos, corrected)))
