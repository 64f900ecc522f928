"""Safety actions, and the core through which wrappers run them."""

from safeimitate.safety._actions import Constant, Fallback, Halt, HandBack, Hold, Notify, Project
from safeimitate.safety._protocol import fork
from safeimitate.safety._recover import Recover
from safeimitate.safety._responder import Responder
from safeimitate.safety._route import Route
from safeimitate.safety._situation import HALT, HAND_BACK, KEEP, Directive, SafetyAction, Situation
from safeimitate.safety.diagnosis._diagnoser import Diagnoser, Diagnosis

__all__ = [
    "HALT",
    "HAND_BACK",
    "KEEP",
    "Constant",
    "Diagnoser",
    "Diagnosis",
    "Directive",
    "Fallback",
    "Halt",
    "HandBack",
    "Hold",
    "Notify",
    "Project",
    "Recover",
    "Responder",
    "Route",
    "SafetyAction",
    "Situation",
    "fork",
]
