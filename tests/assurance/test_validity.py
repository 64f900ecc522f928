"""The guarantees, by repeated simulation on a task whose rates are known."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import safeimitate as si
from experiments import _ledge as ledge
from experiments import assurance_validity as study

ALLOWED = 1 - study.CONFIDENCE


def repeated(function, blocks):
    return pd.DataFrame([row for block in range(blocks) for row in function(block)])


def most(n, rate):
    return binom.ppf(0.999, n, rate)


def test_the_known_rates_are_the_true_ones(monitor):
    options = {"faults": {"blind": ledge.Blind}, "mix": {"blind": 0.3}, "seed": 0}
    found = si.certify(ledge.Ledge(0.1), ledge.walk, monitor, si.Constant(1), 3000, **options)
    for count, rate in (
        (sum(found.chosen.failures.values()), ledge.failure_rate(monitor, 0.1, 0.3)),
        (sum(found.unguarded_failures.values()), ledge.UNGUARDED),
        (found.counts["blind"], 0.3),
    ):
        assert binom.ppf(0.001, 3000, rate) <= count <= most(3000, rate)
    assert found.distinct == found.counts["nominal"] + 1


def test_certificates_are_wrong_as_often_as_an_exact_bound_is():
    rows = repeated(study.certificates, 12)
    # The chance of a count so low that its bound falls below the truth.
    exact = binom.cdf(binom.ppf(ALLOWED, 80, rows.truth) - 1, 80, rows.truth).mean()
    assert exact <= ALLOWED
    assert binom.ppf(0.001, len(rows), exact) <= rows.wrong.sum() <= most(len(rows), exact)
    assert rows.shortcut.sum() > most(len(rows), ALLOWED)


def test_a_choice_among_hopeless_candidates_is_rarely_made():
    rows = repeated(study.hopeless_choices, 6)
    assert 0 < rows.wrong.sum() <= most(len(rows), ALLOWED) < rows.shortcut.sum()


def test_a_good_level_is_usually_found_and_rarely_wrong():
    rows = repeated(study.level_choices, 3)
    assert rows.wrong.sum() <= most(len(rows), ALLOWED)
    assert rows.truth.notna().mean() > 0.5


def test_miss_bounds_hold_and_are_not_idle():
    rows = repeated(study.misses, 10)
    # The share missed is at most a Beta(4, 36) variable, whose standard deviation is 0.047.
    margin = 3.1 * 0.047 / np.sqrt(len(rows))
    assert study.EPSILON - 0.015 - margin < rows.missed.mean() < study.EPSILON + margin
    assert 0 < rows.wrong.sum() <= most(len(rows), ALLOWED)
    assert rows.surely_missed.mean() < rows.missed.mean()
    assert rows.estimate.mean() == pytest.approx(rows.false_alarms.mean(), abs=0.05)
