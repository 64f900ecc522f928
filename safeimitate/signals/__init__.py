"""The signals: one interface, and one file for each. A new built-in signal also goes in `BUILT_IN`."""

from safeimitate.signals._action import Action, choice_surprise, control_spread
from safeimitate.signals._chunk import Chunk
from safeimitate.signals._detector import OWN, DetectorState
from safeimitate.signals._embedding import Embedding
from safeimitate.signals._interface import SHARES, Data, FittedSignal
from safeimitate.signals._own import OwnSignal, Signal
from safeimitate.signals._progress import Progress
from safeimitate.signals._risk import Risk
from safeimitate.signals._state import State
from safeimitate.signals.camera._signal import Camera
from safeimitate.signals.incongruence._ensembles import Incongruence
from safeimitate.signals.incongruence._signal import CloneIncongruence
from safeimitate.signals.transition._signal import Transition

BUILT_IN: dict[str, type[FittedSignal]] = {
    signal.name: signal
    for signal in (State, Action, CloneIncongruence, Transition, Camera, Progress, Chunk, Embedding, Risk)
}
SIGNALS = tuple(BUILT_IN)
"""The names of all built-in signals. `SafetyMonitor.signals` holds those that are on."""

__all__ = [
    "BUILT_IN",
    "OWN",
    "SHARES",
    "SIGNALS",
    "Action",
    "Camera",
    "Data",
    "DetectorState",
    "FittedSignal",
    "Incongruence",
    "OwnSignal",
    "Signal",
    "State",
    "choice_surprise",
    "control_spread",
]
