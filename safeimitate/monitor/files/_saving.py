"""A monitor as a header and arrays. Each part gives its own; docs/files.md lists them."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from safeimitate.episodes import Episode
from safeimitate.monitor._settings import Settings
from safeimitate.monitor.calibration._calibrate import Calibrated
from safeimitate.monitor.fitting._fit import Fitted
from safeimitate.signals import OwnSignal
from safeimitate.spaces import describe, encoder_kinds
from safeimitate.storage import flatten, write_monitor


@dataclasses.dataclass
class NamedReading:
    """A reading, as the file lists them: in the order of the positions that its channels hold."""

    signal: str
    name: str
    size: int


def same(found: np.ndarray, stored: np.ndarray) -> bool:
    tolerance = 1e-4 * np.abs(np.nan_to_num(stored, posinf=0, neginf=0)).max() + 1e-9
    return found.shape == stored.shape and np.allclose(
        found, stored, rtol=1e-4, atol=tolerance, equal_nan=True
    )


def _on_sample(signals: Mapping[str, Any], sample: Episode) -> dict[str, np.ndarray]:
    """What the signals that run in Python give on the stored steps, by their place."""
    return {str(at): own.probed(sample)[0] for at, own in enumerate(signals.values()) if not own.compiled}


def save(
    path: str | os.PathLike[str], settings: Settings, fitted: Fitted, calibrated: Calibrated | None
) -> None:
    first, sample, (reference, errors) = fitted.scorer, fitted.sample, fitted.assessment()
    sensors, actions = first.layout.sensors, first.layout.actions
    scorers = [first, *(calibrated.scorer.folds if calibrated else ())]
    last = scorers[-1]
    observations = {str(index): part for index, part in enumerate(sensors.parts(sample.observations))}
    parts = {
        "gate": fitted.gate,
        "reference": reference,
        "examples": fitted.examples,
        "trained": fitted.trained,
        "probes": fitted.probes,
    }
    parts["probe"] = {
        "observations": observations,
        "actions": np.zeros((len(sample), 1)) if actions.absent else sample.actions,
        "rows": sensors.encode(sample.observations),
    }
    if fitted.response is not None:
        parts["response"] = fitted.response
    if calibrated is not None:
        parts |= {"learned": calibrated.learned, "excerpts": calibrated.excerpts, "seen": calibrated.seen}
        parts |= {"tracking": calibrated.tracking} if calibrated.tracking else {}
    for index, scorer in enumerate(scorers):
        parts[f"scorer{index}"] = {
            "layout": scorer.layout.to_arrays(),
            "clone": {} if actions.absent else scorer.clone().to_arrays(),
            "built_in": {name: signal.to_arrays() for name, signal in scorer.built_in.items()},
            "probe": _on_sample(scorer.given, sample),
            "statistic": scorer.statistic.to_arrays() if scorer.signals else {},
        }
        for name, signal in scorer.signals.items():
            if index and isinstance(signal, OwnSignal):
                (found, stochastic), kept = signal.probed(sample), scorers[1].signals[name].probed(sample)[0]  # type: ignore[attr-defined]
                if not (stochastic or same(found, kept)):
                    raise ValueError(
                        f"Cross-fitting made a different copy of the signal {name!r} for each fold, and load "
                        "could restore only one. Use fit and calibrate, or a signal that learns nothing."
                    )
    parts |= {f"encoder{at}": view.to_arrays() for at, view in enumerate(sensors.views.values())}
    parts |= {"album": fitted.album} if sensors.cameras else {}
    header = {
        "observation_space": describe(sensors.space),
        "action_space": None if actions.absent else describe(actions.space),
        "inferred": [sensors.inferred, actions.inferred],
        "sensor_names": sensors.names,
        "columns": fitted.columns,
        "encoders": encoder_kinds(sensors),
        "seed": settings.seed,
        "drawn_seed": fitted.seed,
        "ignore": settings.ignore,
        "signals": {name: isinstance(signal, OwnSignal) for name, signal in first.given.items()},
        "silent": {
            name: isinstance(own, OwnSignal) for name, own in last.given.items() if name in last.silent
        },
        "readings": [
            [vars(NamedReading(*key, len(own))) for key, own in scorer.positions.items()]
            for scorer in scorers
        ],
        "detector": getattr(first.built_in["state"], "detector_name", None),
        "names_states": last.names_states,
        "scorers": len(scorers),
        "fit_report": dataclasses.asdict(fitted.report) | {"errors": errors},
        "guarantee": calibrated and dataclasses.asdict(calibrated.guarantee),
    }
    write_monitor(path, header, flatten(**parts))
