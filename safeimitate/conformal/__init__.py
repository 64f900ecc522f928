"""Conformal ranks, p-values and PAC bounds on raw scores, and the open-set classifier built on them."""

from typing import TYPE_CHECKING, Any

from ._aliens import alien_sample_size, alien_threshold
from ._binomial import binomial_interval, binomial_upper_bound
from ._checks import check_count, check_level
from ._ranks import alarm_level, allowed_exceedances, p_value, p_values, required_size
from ._risk import risk_threshold
from ._sets import ambiguity

if TYPE_CHECKING:
    from ._open_set import OpenSetClassifier

__all__ = [
    "OpenSetClassifier",
    "alarm_level",
    "alien_sample_size",
    "alien_threshold",
    "allowed_exceedances",
    "ambiguity",
    "binomial_interval",
    "binomial_upper_bound",
    "check_count",
    "check_level",
    "p_value",
    "p_values",
    "required_size",
    "risk_threshold",
]


def __getattr__(name: str) -> Any:
    if name == "OpenSetClassifier":  # it imports scikit-learn, which a running monitor must not need
        from ._open_set import OpenSetClassifier

        return OpenSetClassifier
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
