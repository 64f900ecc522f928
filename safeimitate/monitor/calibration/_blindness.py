"""Refusing a calibration that could not see even a gross fault, and naming the episodes to blame."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from safeimitate.models import OVERFLOW, Encoded
from safeimitate.monitor.calibration._sensitivity import SENSING, Sensitivity
from safeimitate.monitor.data._excerpts import Excerpts, Span
from safeimitate.monitor.scoring._scorer import Scorer

_GROSS, _MOST_TRIED = 100.0, 6  # the jump, in standard deviations, and the sensors that get it
_DISTURBED = (*SENSING, "action", "incongruence")  # by one wild sensor


class BlindCalibrationError(ValueError):
    """A calibration could not see even a gross fault. The message names the episodes to blame."""


def _culprit(scorer: Scorer, encoded: Encoded, span: Span, heights: np.ndarray) -> tuple[str, int]:
    """What is strangest in a ranked episode, and at which of its span's steps."""
    layout, channels, part = scorer.layout, scorer.statistic.channels, slice(span.first, span.end)
    out = {name: values[part] for name, values in scorer.replay(encoded).items()}
    step, top = int(out["statistic"].argmax()), heights.argmax()
    if out["statistic"][step] == np.inf:
        name = scorer.names[out["evidence"][step].argmax()]
        if name == "state":
            with np.errstate(invalid="ignore", over="ignore"):
                sound = np.abs(layout.units.states(encoded.steps.observations[part])[step]) < OVERFLOW
            return f"the sensor {layout.column_names[sound.argmin()]} is not finite (NaN or infinite)", step
        return f"the {name} signal is not finite (NaN or infinite)", step
    name, states = scorer.names[channels.signal[top]], layout.units.states(encoded.steps.observations[part])
    if name not in _DISTURBED or scorer.signals[name] is not scorer.built_in.get(name):
        peak = int(out["evidence"][:, channels.signal[top]].argmax())
        return f"the signal {name!r} is unlike any other episode's", peak
    sensor = layout.owners[np.abs(states).max(axis=0).argmax()]
    if scorer.signals.get("transition") is scorer.built_in["transition"]:
        naming = (channels.signal == scorer.names.index("transition")) & (channels.sensor >= 0)
        sensor = channels.sensor[np.where(naming, heights, -np.inf).argmax()]
    changes = np.abs(np.diff(states[:, layout.owners == sensor], axis=0, prepend=0)).sum(axis=1)
    return f"the sensor {layout.sensors.names[sensor]} is unlike any other episode's", int(changes.argmax())


def refuse_if_blind(
    scorer: Scorer, excerpts: Excerpts, given: Sequence[Encoded], ranked: Sequence[Span], heights: Any
) -> None:
    """Refuse a calibration under which even a gross jump goes unseen. ``heights`` go by ranked span."""
    peaks = np.concatenate([fold.statistic.peaks for fold in scorer.folds])
    allowed = round(scorer.level * (len(peaks) + 1))
    if np.isinf(peaks).sum() < allowed:
        units, sensitivity = scorer.layout.units, Sensitivity(scorer, excerpts)
        # A switch cannot jump far, and what stands still in a picture is the camera signal's to watch.
        filmed = np.concatenate([[], *(own.features for own in scorer.layout.sensors.cameras)])
        scenery = units.static & np.isin(units.columns, filmed)
        moving = np.flatnonzero(~scorer.built_in["transition"].weights.switches & ~scenery)
        tried = moving[:: -(-len(moving) // _MOST_TRIED) or 1]
        seen = (sensitivity.catches(units.columns[[j]], "jump", _GROSS * units.scale[j], 0.5) for j in tried)
        if not sensitivity.signals or sum(seen) >= len(tried) / 2:
            return
    folds = [fold for fold in scorer.folds for _ in fold.statistic.peaks]
    blamed = []
    for at in np.argsort(-peaks)[: min(allowed, 3)]:
        what, step = _culprit(folds[at], given[ranked[at].episode], ranked[at], heights[at])
        blamed.append(f"In episode {ranked[at].episode}, near step {ranked[at].first + step}, {what}.")
    raise BlindCalibrationError(
        f"This calibration is refused: it could not see even a jump of {_GROSS:g} standard deviations. "
        f"{' '.join(blamed)} If that was a fault, repair or drop the episode. If it is normal, calibrate on "
        "more episodes, raise alpha, or fit again with SafetyMonitor(ignore=[that sensor])."
    )
