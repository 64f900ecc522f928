"""From a step's readings to one number and its p-value. Nothing here knows a signal by name."""

from safeimitate.statistic._channels import (
    KNEE,
    NAMED,
    STEEPEST,
    Channels,
    Reading,
    greatest,
    lay_out,
    measured,
    raise_peaks,
    steepen,
)
from safeimitate.statistic._scales import Scales, heights, offsets, phase_edges, records, widths
from safeimitate.statistic._statistic import Statistic
from safeimitate.statistic._step import CALM, Verdicts

__all__ = [
    "CALM",
    "KNEE",
    "NAMED",
    "STEEPEST",
    "Channels",
    "Reading",
    "Scales",
    "Statistic",
    "Verdicts",
    "greatest",
    "heights",
    "lay_out",
    "measured",
    "offsets",
    "phase_edges",
    "raise_peaks",
    "records",
    "steepen",
    "widths",
]
