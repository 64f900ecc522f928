"""Evidence about a guarded system: evaluation under faults, certificates, and learning from alarms."""

from safeimitate.assurance._certificate import Candidate, Certificate
from safeimitate.assurance._certify import certify
from safeimitate.assurance._dagger import Round, dagger
from safeimitate.assurance._misses import MissCalibration, calibrate_misses
from safeimitate.assurance.evaluation._evaluate import evaluate
from safeimitate.assurance.evaluation._evaluation import Evaluation
from safeimitate.assurance.evaluation._pairs import compare
from safeimitate.assurance.evaluation._rows import judge_episodes
from safeimitate.assurance.evaluation._summary import summarise

__all__ = [
    "Candidate",
    "Certificate",
    "Evaluation",
    "MissCalibration",
    "Round",
    "calibrate_misses",
    "certify",
    "compare",
    "dagger",
    "evaluate",
    "judge_episodes",
    "summarise",
]
