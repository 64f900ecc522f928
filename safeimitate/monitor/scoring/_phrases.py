"""What each reading's alarm means, in words. A reading that is not listed gets its signal's phrase."""

from typing import NamedTuple

from safeimitate.signals import Camera


class Phrase(NamedTuple):
    """``text`` may hold ``{sensor}``, ``{member}`` of a vector, and ``{up}`` or ``{high}`` for the direction.

    ``lag`` is how many steps after its cause the reading rises.
    """

    text: str
    lag: int = 0


_JUMPED = "{sensor} reads too {high}, after a jump"
_DRIFTS = Phrase("{sensor} drifts {up} from its forecast")
_STUCK = Phrase("{sensor} is stuck")
_UNBALANCED = Phrase("{sensor} does not fit the other sensors' readings")
_LATE = Phrase("the episode is taking longer than those that succeed")

_PHRASES: dict[str, dict[str, Phrase]] = {
    "state": {
        "": Phrase("the state is unlike any demonstrated one"),
        "start": Phrase("the episode starts unlike any demonstration"),
        "near_failure": Phrase("the state is like those of episodes that failed"),
    },
    "action": {
        "": Phrase("the policy's actions differ from those that the demonstrations suggest"),
        "held": Phrase("the policy holds its action where it should change it"),
        "offset": Phrase("the policy's action {member} is too {high} for what it sees"),
        "habit": Phrase("the policy acts unlike it did in calibration"),
    },
    "incongruence": {
        "": Phrase("the experts disagree on the action, since their evidence conflicts"),
        "delta_max": Phrase("the clone's two ensembles disagree on the action"),
        "context": Phrase("the observation calls for another action than the steps before it do"),
        "groups": Phrase("groups of sensors call for different actions"),
    },
    "transition": {
        "": Phrase("{sensor} does not move as forecast"),
        "error": Phrase(_JUMPED),
        "jump": Phrase(_JUMPED),
        "flip": Phrase("{sensor} is in a position that was not expected"),
        "clipped": _DRIFTS,
        "weighted": _DRIFTS,
        "along": Phrase("{sensor} moves {more} than forecast"),
        "size": Phrase("{sensor} is noisier than usual"),
        "smooth": Phrase("{sensor} has noise that is slower than usual"),
        "repeat": _STUCK,
        "stuck": _STUCK,
        "frozen": _STUCK,
        "offset": Phrase("{sensor} has a lasting offset", 4),
        "shift": Phrase("{sensor} has a lasting offset, after a jump", 4),
        "residual": Phrase("{sensor}, which should stand still, moves {up}"),
        "early": Phrase("{sensor} is off, after a jump between two of its updates"),
        "off_clock": Phrase("{sensor} changes between its updates"),
        "parity": Phrase("{sensor} reads too {high} for what the other sensors show"),
        "joint": _UNBALANCED,
        "imbalance": _UNBALANCED,
    },
    "progress": {
        "": Phrase("the episode makes less progress than usual"),
        "behind": Phrase("the episode is behind those that succeed"),
        "stalled": Phrase("the episode makes no progress"),
        "still": Phrase("the state stands still, or goes in circles"),
        "late": _LATE,
        "overdue": _LATE,
    },
    "chunk": {
        "": Phrase("the policy's new plans contradict its earlier ones"),
        "spread": Phrase("the policy's sampled plans disagree with one another"),
    },
    "embedding": {"": Phrase("the policy's embedding is unlike any in calibration")},
    "risk": {"": Phrase("the episode looks like those that went on to fail")},
}

# A drift also makes these readings rise, and is the plainer thing to say.
PLAINER = {
    ("transition", reading): ("clipped", "weighted") for reading in ("along", "size", "smooth", "joint")
}


def phrase(signal: str, reading: str, filmed: bool, named: bool) -> Phrase:
    """For a built-in signal's alarm, which may have ``named`` a sensor. A camera is ``filmed``."""
    if signal == "camera":
        return Phrase(f"{{sensor}} {Camera.phrase(reading)}")
    known = _PHRASES.get(signal, {"": Phrase(f"the {signal} signal is higher than usual")})
    found = known.get(reading, known[""])
    if "{sensor}" not in found.text:
        return found
    if not named:
        return Phrase("the sensors together do not move as forecast", found.lag)
    # The components of an encoder's features have no direction that a reader could check.
    return Phrase("{sensor} shows a picture that does not change as forecast", found.lag) if filmed else found
