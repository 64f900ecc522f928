"""Conformal ranks, p-values and PAC bounds on raw scores, and the open-set classifier built on them."""

from ._binomial import binomial_interval, binomial_upper_bound
from ._ranks import alarm_level, allowed_exceedances, p_value, p_values, required_size
from ._risk import risk_threshold

__all__ = [
    "alarm_level",
    "allowed_exceedances",
    "binomial_interval",
    "binomial_upper_bound",
    "p_value",
    "p_values",
    "required_size",
    "risk_threshold",
]
