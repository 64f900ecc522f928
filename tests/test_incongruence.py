from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from safeimitate.incongruence import bayesian_surprise, delta_max, delta_max_row, delta_star


@st.composite
def pairs(draw):
    """Small whole weights, so that zeros and ties are common."""
    classes = draw(st.integers(2, 8))
    weights = st.lists(st.integers(0, 12), min_size=classes, max_size=classes).filter(any)
    return [np.array(w) / sum(w) for w in (draw(weights), draw(weights))]


@given(pairs())
def test_equations_2_and_3(pair):
    p, q = pair
    mu, nu = p.argmax(), q.argmax()
    switch = mu != nu
    first = abs(p[mu] - q[mu]) + switch * abs(q[nu] - q[mu])
    second = abs(q[nu] - p[nu]) + switch * abs(p[mu] - p[nu])
    assert delta_max(p, q) == pytest.approx(max(first, second) / 2)
    assert delta_max_row(np.float32(p), np.float32(q)) == pytest.approx(max(first, second) / 2, abs=1e-6)
    assert delta_star(p, q) == pytest.approx((abs(p[mu] - q[mu]) + abs(q[nu] - p[nu])) / 2)


@given(pairs())
def test_deltas_are_symmetric_bounded_and_zero_for_equal_experts(pair):
    p, q = pair
    for measure in delta_max, delta_star:
        assert measure(p, q) == pytest.approx(measure(q, p))
        assert 0 <= measure(p, q) <= 1
        assert measure(p, p) == 0


@given(pairs())
def test_agreement_halves_delta_star_and_has_the_papers_limit(pair):
    p, q = (np.sort(each)[::-1] for each in pair)
    assert delta_max(p, q) == pytest.approx(delta_star(p, q) / 2)
    assert delta_max(p, q) <= (1 - 1 / len(p)) / 2 + 1e-12


@given(pairs())
def test_a_label_switch_is_never_less_surprising_than_by_delta_star(pair):
    p, q = pair
    if p.argmax() != q.argmax():
        assert delta_max(p, q) >= delta_star(p, q) - 1e-12


@given(pairs())
def test_bayesian_surprise_is_infinite_exactly_where_the_support_is_lost(pair):
    p, q = pair
    assert bayesian_surprise(p, q) >= 0
    assert bayesian_surprise(p, p) == 0
    assert np.isinf(bayesian_surprise(p, q)) == ((p > 0) & (q == 0)).any()


@pytest.mark.parametrize("gap", [1.0, 1e-3, 1e-5])
def test_bayesian_surprise_keeps_its_digits_when_the_classifiers_nearly_agree(gap):
    p, other = np.random.default_rng(0).dirichlet(np.ones(6), (2, 20))
    q = p + gap * (other - p)
    exact = [
        float(sum(Decimal(a) * (Decimal(a) / Decimal(b)).ln() for a, b in zip(*pair, strict=True)))
        for pair in zip(p, q, strict=True)
    ]
    np.testing.assert_allclose(bayesian_surprise(p, q), exact, rtol=1e-14 / gap)


def test_bayesian_surprise_takes_the_smallest_probabilities():
    assert bayesian_surprise([1, 0], [5e-324, 1]) == pytest.approx(1074 * np.log(2))
    assert bayesian_surprise([5e-324, 1], [0.5, 0.5]) == pytest.approx(np.log(2))
    assert bayesian_surprise([0.5, 0.5], [-0.0, 1]) == np.inf


def test_the_limits_are_reached():
    assert delta_max([1, 0, 0], [0, 1, 0]) == 1
    assert delta_max([1, 0, 0, 0], [0.25] * 4) == (1 - 1 / 4) / 2


def test_only_bayesian_surprise_feels_the_minor_classes_and_the_order():
    p, q, jittered = [0.6, 0.2, 0.1, 0.1], [0.2, 0.6, 0.1, 0.1], [0.2, 0.6, 0.199, 0.001]
    assert delta_max(p, q) == delta_max(p, jittered)
    assert delta_star(p, q) == delta_star(p, jittered)
    assert bayesian_surprise(p, q) == pytest.approx(0.4 * np.log(3))
    assert bayesian_surprise(p, jittered) > bayesian_surprise(jittered, p) > bayesian_surprise(p, q)


@pytest.mark.parametrize("measure", [delta_max, delta_star, bayesian_surprise])
def test_batches_broadcast(measure):
    rng = np.random.default_rng(0)
    p, q = rng.dirichlet(np.ones(4), (5, 1)), rng.dirichlet(np.ones(4), 3)
    np.testing.assert_allclose(measure(p, q), [[measure(a[0], b) for b in q] for a in p])
    assert measure(np.empty((0, 4)), q[0]).shape == (0,)


@pytest.mark.parametrize("q", [[2.0, -1.0], [3, 4], [np.nan, 1.0], [1.0], [0.2, 0.3, 0.5], 1.0])
def test_what_is_not_a_matching_distribution_is_refused(q):
    with pytest.raises(ValueError, match=r"probabilities|same classes"):
        delta_max([0.5, 0.5], q)
