"""The signals, the running statistic, calibration and storage."""

from safeimitate.monitor._action_set import ActionSet
from safeimitate.monitor._ensembles import Incongruence
from safeimitate.monitor._examples import Demonstration
from safeimitate.monitor._fit_report import FitReport, UnfitCloneWarning
from safeimitate.monitor._guarantee import Guarantee
from safeimitate.monitor._judge import Desk, Judge
from safeimitate.monitor._monitor import SafetyMonitor
from safeimitate.monitor._novelty import Novelty
from safeimitate.monitor._plot import ALARM_COLOUR, GUIDE_COLOUR, draw_statistic
from safeimitate.monitor._protocol import Signal
from safeimitate.monitor._provenance import check_fresh, fingerprint
from safeimitate.monitor._run import Run, Verdict, verdict
from safeimitate.monitor._signals import SIGNALS
from safeimitate.monitor._trace import Trace

__all__ = [
    "ALARM_COLOUR",
    "GUIDE_COLOUR",
    "SIGNALS",
    "ActionSet",
    "Demonstration",
    "Desk",
    "FitReport",
    "Guarantee",
    "Incongruence",
    "Judge",
    "Novelty",
    "Run",
    "SafetyMonitor",
    "Signal",
    "Trace",
    "UnfitCloneWarning",
    "Verdict",
    "check_fresh",
    "draw_statistic",
    "fingerprint",
    "verdict",
]
