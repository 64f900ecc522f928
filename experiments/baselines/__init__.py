"""Published run-time monitors, written as signals so that all share one calibration per episode.

``BASELINES[name](observation_space, action_space, seed)`` makes one. docs/tasks.md says where each departs
from its original.
"""

from experiments.baselines._base import Baseline
from experiments.baselines._dexter import Dexter
from experiments.baselines._ensemble import EnsembleVariance
from experiments.baselines._fail_detect import FailDetect
from experiments.baselines._novelty import NearestState, NearestTransition, StateForest
from experiments.baselines._pedm import PEDM

BASELINES: dict[str, type[Baseline]] = {
    kind.name: kind
    for kind in (StateForest, NearestState, NearestTransition, EnsembleVariance, PEDM, Dexter, FailDetect)
}

__all__ = ["BASELINES", "Baseline"]
