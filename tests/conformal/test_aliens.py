import numpy as np
import pytest
from scipy import stats

from safeimitate.conformal import alien_sample_size, alien_threshold


def recalls(size, share, **options):
    """The true recall of 200 thresholds, for nominal scores N(0, 1) and alien scores N(2, 1)."""
    rng = np.random.default_rng(0)
    samples = ((rng.normal(size=size), rng.normal(2 * (rng.random(size) < share))) for _ in range(200))
    return stats.norm.sf([alien_threshold(*sample, share, **options) for sample in samples], 2)


def test_the_sample_size_is_the_papers():
    assert alien_sample_size(0.5, 0.1, 0.81) == int(0.5 * np.log(20) * 100 * 9) + 1


@pytest.mark.parametrize("share", [0.3, 0.6])
def test_recall_is_within_the_margin_and_centred_on_its_target(share):
    found = recalls(alien_sample_size(share, 0.1), share, miss_rate=0.1)
    assert (found < 0.8).sum() <= stats.binom.ppf(0.999, 200, 0.05)
    assert np.mean(found) == pytest.approx(0.9, abs=0.01)


def test_with_confidence_the_target_itself_is_met():
    found = recalls(2_000, 0.5, miss_rate=0.2, confidence=0.95)
    assert (found < 0.8).sum() <= stats.binom.ppf(0.999, 200, 0.05)
    assert np.mean(found) < 0.92  # 0.8 and the margin of 0.1: not an alarm on everything


def test_too_few_scores_and_bad_input_are_refused():
    with pytest.raises(ValueError, match=f"at least {alien_sample_size(0.2, 0.05)} scores"):
        alien_threshold(np.arange(50), np.arange(50), 0.2, confidence=0.95)
    with pytest.raises(ValueError, match="mixed must be"):
        alien_threshold([1.0], [], 0.2)
    with pytest.raises(ValueError, match="alien_share"):
        alien_threshold([1.0], [1.0], 20)


def test_aliens_that_score_lowest_put_the_threshold_below_everything():
    assert alien_threshold([5, 6], [0, 0, 5, 6], 0.5) == -np.inf
