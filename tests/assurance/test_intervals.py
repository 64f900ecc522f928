"""Intervals and paired tests over seeds and calibrations, on simulated rows whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, binomtest, norm, ttest_rel

from safeimitate.assurance import compare, summarise
from safeimitate.assurance.evaluation._intervals import (
    Sample,
    difference_test,
    mean_interval,
    median_interval,
)
from safeimitate.assurance.evaluation._rows import typed

REPEATS, FAULTS, SEEDS = 300, 3, 60


def latent(rng, calibrations, spread, seeds):
    """Standard normal but for the calibrations' part, and alike on one seed."""
    numbers, cells, places = np.indices((calibrations, FAULTS, SEEDS)).reshape(3, -1)
    own = 0.6 * seeds[places] + 0.8 * rng.normal(size=(FAULTS, SEEDS))[cells, places]
    return Sample(own + spread * rng.normal(size=calibrations)[numbers], cells, places, numbers)


def caught(sample, below=0.5):
    return sample._replace(values=(sample.values < below).astype(float))


def as_one(sample):
    return sample._replace(calibrations=0 * sample.calibrations)


def at_most(rate):
    return binom.ppf(0.999, REPEATS, rate)


def at_least(rate):
    return binom.ppf(0.001, REPEATS, rate)


@pytest.mark.parametrize(("calibrations", "spread"), [(2, 0.6), (5, 0.6), (5, 0.0)])
def test_intervals_cover_the_mean_over_calibrations(calibrations, spread):
    rng, truth, misses = np.random.default_rng(0), norm.cdf(0.5 / np.hypot(1, spread)), np.zeros(3)
    for _ in range(REPEATS):
        sample = latent(rng, calibrations, spread, rng.normal(size=SEEDS))
        estimates = mean_interval(caught(sample), 0.8), mean_interval(as_one(caught(sample)), 0.8)
        median = median_interval(sample._replace(values=np.exp(sample.values)), 0.8)
        misses += [*(not low <= truth <= high for _, low, high in estimates), not median[1] <= 1 <= median[2]]
    mean, naive, median = misses
    assert at_least(0.1) <= mean <= at_most(0.2) and at_least(0.1) <= median <= at_most(0.2)
    assert (naive > at_most(0.2)) == (spread > 0)


@pytest.mark.parametrize(("calibrations", "spread"), [(1, 0.0), (2, 0.6), (5, 0.6)])
def test_equal_monitors_are_told_apart_no_more_often_than_the_level(calibrations, spread):
    rng, found, naive = np.random.default_rng(1), 0, 0
    for _ in range(REPEATS):
        seeds = rng.normal(size=SEEDS)
        pair = [caught(latent(rng, calibrations, spread, seeds)) for _ in "ab"]
        _, low, high, p_value = difference_test(*pair, 0.9)
        assert (p_value < 0.1) == (not low <= 0 <= high)
        found, naive = found + (p_value < 0.1), naive + (difference_test(*map(as_one, pair), 0.9)[3] < 0.1)
    assert at_least(0.06) <= found <= at_most(0.1)
    assert (naive > at_most(0.1)) == (spread > 0)


def test_pairing_finds_a_gain_that_the_calibrations_would_hide():
    sample = latent(np.random.default_rng(2), 5, 0.6, np.zeros(SEEDS))
    better, worse = caught(sample, 0.7), caught(sample, 0.3)
    assert mean_interval(better, 0.95)[1] < mean_interval(worse, 0.95)[0]
    assert difference_test(better, worse, 0.95)[3] < 0.05


def plain(values):
    zeros = np.zeros(len(values), int)
    return Sample(np.asarray(values, float), zeros, np.arange(len(values)), zeros)


def test_under_one_calibration_it_is_near_the_textbook_tests():
    a, b = np.random.default_rng(3).random((2, 30))
    assert difference_test(plain(a), plain(b), 0.95)[3] == pytest.approx(ttest_rel(a, b).pvalue)
    for wins, losses in (4, 0), (6, 0), (12, 3):
        a, b = np.zeros((2, 100))
        a[:wins], b[wins : wins + losses] = 1, 1
        exact = binomtest(losses, wins + losses).pvalue
        assert difference_test(plain(a), plain(b), 0.95)[3] == pytest.approx(exact, rel=0.25)
    assert difference_test(plain([1] * 5), plain([0] * 5), 0.95)[3] == pytest.approx(1 / 16)
    assert difference_test(plain([1] * 5), plain([1] * 5), 0.95)[3] == 1


def rows_of(**caught):
    """From each monitor's outcomes, by calibration and seed."""
    lines = [
        {"monitor": name, "calibration": number, "seed": seed, "episode": seed, "caught": value}
        for name, own in caught.items()
        for (number, seed), value in np.ndenumerate(own)
    ]
    return typed(pd.DataFrame(lines).assign(fault="f", steps=1, faulty=True).to_dict("list"))


def test_the_worst_calibration_is_the_lowest_share_caught_and_the_most_false_alarms():
    rows = rows_of(m=[[1, 1, 1, 1], [1, 0, 0, 0], [1, 1, 0, 0]])
    line = summarise(rows.assign(false_alarm=rows.caught, delay=rows.caught)).iloc[0]
    assert (line.caught, line.caught_worst, line.false_alarm_worst, line.delay_worst) == (7 / 12, 0.25, 1, 1)
    assert "caught_worst" not in summarise(rows.drop(columns="calibration"))


def test_pairs_are_chosen_and_corrected():
    rows = rows_of(**{name: [np.arange(40) < count] for name, count in zip("abc", (30, 24, 10), strict=True)})
    table = compare(rows)
    assert table[["monitor", "other"]].to_numpy().tolist() == [["a", "b"], ["a", "c"]]
    assert table.difference.tolist() == pytest.approx([0.15, 0.5])
    assert table.p_holm.tolist() == pytest.approx(table.p_value * [1, 2])
    assert compare(rows, reference="c").difference.tolist() == pytest.approx([-0.5, -0.35])
    assert len(compare(rows, all_pairs=True)) == 3
    for options, message in ({"measures": "delay"}, "other episodes"), ({"reference": "d"}, "one of"):
        with pytest.raises(ValueError, match=message):
            compare(rows, **options)
    with pytest.raises(ValueError, match="no condition in common"):
        compare(rows.assign(family=rows.monitor))
