"""Exact (Clopper-Pearson) confidence bounds on a rate."""

from ._checks import check_count, check_level


def _check_counts(k: int, n: int) -> None:
    if check_count("k", k) > check_count("n", n):
        raise ValueError(f"k counts events among n trials, so it cannot exceed n; got k={k}, n={n}.")


def binomial_upper_bound(k: int, n: int, confidence: float) -> float:
    """The one-sided upper bound on a rate, after ``k`` events in ``n`` independent trials.

    >>> round(binomial_upper_bound(0, 59, 0.95), 4)
    0.0495
    """
    from scipy.special import betaincinv

    _check_counts(k, n)
    confidence = check_level("confidence", confidence)
    return 1.0 if k == n else float(betaincinv(k + 1, n - k, confidence))


def binomial_interval(k: int, n: int, confidence: float = 0.95) -> tuple[float, float]:
    """The two-sided interval for a rate, after ``k`` events in ``n`` independent trials.

    >>> [round(end, 3) for end in binomial_interval(5, 100)]
    [0.016, 0.113]
    """
    _check_counts(k, n)
    each_side = (1 + check_level("confidence", confidence)) / 2
    return 1 - binomial_upper_bound(n - k, n, each_side), binomial_upper_bound(k, n, each_side)
