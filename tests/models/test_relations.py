"""The linear relations against plain least squares, and how sensors' habits are recognised."""

import numpy as np
import pytest

from safeimitate.models import (
    UNROUNDED,
    Roles,
    find_clocks,
    find_decimals,
    find_periods,
    fit_relations,
    residuals_in,
)
from safeimitate.models.dynamics._blocks import group


def roles(count):
    return Roles(*np.ones((4, count), bool), np.full(count, np.inf), np.zeros(count))


def rows(seed, steps=300):
    rng = np.random.default_rng(seed)
    return 0.1 * rng.normal(size=(steps, 5)).cumsum(axis=0) + rng.normal(size=(steps, 5)) @ np.tri(5)


def test_the_innovations_length_is_that_of_an_autoregression():
    known = rows(0)
    past = np.c_[np.ones(298), known[1:-1], known[:-2]]
    errors = known[2:] - past @ np.linalg.lstsq(past, known[2:])[0]
    expected = (errors @ np.linalg.inv(errors.T @ errors / 298) * errors).sum(axis=1)
    found = residuals_in(fit_relations(roles(5), [known], [], None), [known])[0]
    np.testing.assert_allclose(np.square(found[:, 0, :8]).sum(axis=1), expected, rtol=1e-3)


def test_a_parity_residual_keeps_an_offset_that_the_innovation_forgets():
    level = np.random.default_rng(0).normal(size=(2000, 2)).cumsum(axis=0) / 20
    known = np.c_[level, level.sum(axis=1) + 0.1 * level[::-1, 0]]
    relations = fit_relations(roles(3), [known], [], None)
    sound, biased = residuals_in(relations, [known, known + np.array([0, 0, 1])])
    innovation, parity = (biased - sound)[-1, 0, [2, 6]]
    assert parity > 5 > abs(innovation)


def test_learning_goes_on_from_earlier_rows_unless_the_law_has_changed():
    first, second, unseen = ([rows(seed, 100)] for seed in range(3))
    known = fit_relations(roles(5), first, [], None)
    together = fit_relations(roles(5), first + second, [], None)
    np.testing.assert_allclose(
        fit_relations(roles(5), second, unseen, known).weights, together.weights, atol=1e-5
    )
    second, unseen = ([own[0][:, ::-1] * [1, -1, 1, -1, 1]] for own in (second, unseen))
    alone = fit_relations(roles(5), second, [], None)
    np.testing.assert_allclose(
        fit_relations(roles(5), second, unseen, known).weights, alone.weights, atol=1e-5
    )


@pytest.mark.parametrize("count", [120, 1200])
def test_blocks_keep_related_columns_together_at_a_bounded_cost(count):
    rng = np.random.default_rng(0)
    cause = np.r_[rng.permutation(count // 2) // 4, count + np.arange(count // 2) // 4]
    blocks = group(
        [rng.normal(size=(200, 2 * count))[:, cause] + 0.3 * rng.normal(size=(200, count))],
        np.arange(count),
        1000,
    )
    assert sorted(blocks[blocks < count]) == list(range(count))
    assert blocks.size * blocks.shape[1] <= 1.5 * max(6400, 8 * count)
    assert sum(len(set(cause[own[own < count]])) for own in blocks) <= 1.02 * len(set(cause))


def test_only_what_wraps_has_a_period():
    rng, steps = np.random.default_rng(0), np.arange(600)
    glitchy = np.where(steps % 97 == 50, 0, 1 + 0.1 * np.sin(steps / 9))
    columns = {
        "heading that dithers about south": ((0.3 * rng.normal(size=600)) % (2 * np.pi) - np.pi, 2 * np.pi),
        "hour of the day": (steps % 24, 24),
        "noise": (rng.uniform(-np.pi, np.pi, 600), np.inf),
        "switch": (360.0 * (steps // 40 % 2), np.inf),
        "dropouts": (glitchy, np.inf),
        "constant": (0 * steps, np.inf),
    }
    values, periods = zip(*columns.values(), strict=True)
    np.testing.assert_allclose(find_periods([np.column_stack(values)], np.ones(6)), periods)


def test_clocks_are_told_apart_by_when_they_tick():
    steps, rng = np.arange(600), np.random.default_rng(0)
    ticks = [
        steps >= 0,
        steps % 3 == 0,
        steps % 5 == 0,
        steps % 3 == 0,
        rng.random(600) < 0.3,
        steps % 5 == 0,
    ]
    assert find_clocks(np.column_stack(ticks) & (rng.random((600, 6)) < 0.9)).tolist() == [-1, 1, 2, 1, -1, 2]


@pytest.mark.parametrize("dtype", [np.float32, float])
def test_the_decimals_are_those_of_the_finest_column_in_use(dtype):
    values = np.random.default_rng(0).normal(size=(50, 3))
    written = np.c_[values[:, 0].round(), values[:, 1].round(3), 1e-3 * values[:, 2]].astype(dtype)
    assert [find_decimals([written], np.arange(count)) for count in (1, 2, 3)] == [0, 3, UNROUNDED]
