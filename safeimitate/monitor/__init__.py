"""`SafetyMonitor`: fitting, calibration and the guarantee, live runs and traces."""

from safeimitate.monitor._monitor import SafetyMonitor
from safeimitate.monitor.calibration._blindness import BlindCalibrationError
from safeimitate.monitor.calibration._calibrate import usable
from safeimitate.monitor.calibration._drift import logs_drift
from safeimitate.monitor.calibration._guarantee import Guarantee, Updates
from safeimitate.monitor.calibration._sensitivity import Sensitivity, SensorSensitivity
from safeimitate.monitor.data._columns import first_columns, in_order
from safeimitate.monitor.data._provenance import check_fresh, fingerprint
from safeimitate.monitor.fitting._action_set import ActionSet
from safeimitate.monitor.fitting._examples import Demonstration
from safeimitate.monitor.fitting._report import FitReport, UnfitCloneWarning
from safeimitate.monitor.scoring._batch import Batch
from safeimitate.monitor.scoring._explanation import Alarm
from safeimitate.monitor.verdicts._plot import ALARM_COLOUR, GUIDE_COLOUR, draw_statistic
from safeimitate.monitor.verdicts._run import Run, Verdict, verdict
from safeimitate.monitor.verdicts._trace import Trace

__all__ = [
    "ALARM_COLOUR",
    "GUIDE_COLOUR",
    "ActionSet",
    "Alarm",
    "Batch",
    "BlindCalibrationError",
    "Demonstration",
    "FitReport",
    "Guarantee",
    "Run",
    "SafetyMonitor",
    "Sensitivity",
    "SensorSensitivity",
    "Trace",
    "UnfitCloneWarning",
    "Updates",
    "Verdict",
    "check_fresh",
    "draw_statistic",
    "fingerprint",
    "first_columns",
    "in_order",
    "logs_drift",
    "usable",
    "verdict",
]
