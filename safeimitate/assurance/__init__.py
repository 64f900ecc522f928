"""Evidence about a guarded system: evaluation under faults, certificates, and learning from alarms."""

from safeimitate.assurance._evaluate import evaluate
from safeimitate.assurance._evaluation import Evaluation
from safeimitate.assurance._rows import judge_episodes
from safeimitate.assurance._summary import summarise

__all__ = ["Evaluation", "evaluate", "judge_episodes", "summarise"]
