"""Published monitors to compare with, by name. docs/baselines.md says where each departs from its source."""

from safeimitate.baselines._baseline import Baseline
from safeimitate.baselines._catalogue import BASELINES, FAILURE_BASELINES, FAULT_BASELINES
from safeimitate.baselines._ranked import RankedScore, peak_threshold
from safeimitate.baselines._set import BaselineSet

__all__ = [
    "BASELINES",
    "FAILURE_BASELINES",
    "FAULT_BASELINES",
    "Baseline",
    "BaselineSet",
    "RankedScore",
    "peak_threshold",
]
