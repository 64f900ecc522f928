"""A monitor as one archive. docs/files.md describes the format."""

import copy
import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from safeimitate._archive import read_archive, reading, write_archive
from safeimitate.cloning import ClonedPolicy
from safeimitate.detectors import DETECTORS, as_detector
from safeimitate.episodes import Episode
from safeimitate.monitor._action_set import Reference
from safeimitate.monitor._arrays import check_model, flatten, rebuild, require, shaped
from safeimitate.monitor._calibration import Calibrated
from safeimitate.monitor._cross_fit import Panel
from safeimitate.monitor._examples import Examples
from safeimitate.monitor._fit_report import FitReport
from safeimitate.monitor._fitting import Fitted, Settings, signal_name
from safeimitate.monitor._guarantee import Guarantee
from safeimitate.monitor._judge import Judge
from safeimitate.monitor._model import Model
from safeimitate.monitor._protocol import DetectorSignal, Signal, signal_values
from safeimitate.monitor._readings import SUPPLIED
from safeimitate.monitor._signals import STATE
from safeimitate.spaces import Actions, Encoder, ImageEncoder, Sensors, describe, restore

KIND, VERSION = "monitor", 1
_OWN = "own"  # in place of a built-in part's name

Arrays = Mapping[str, np.ndarray]


def _under(arrays: Arrays, prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _prefixed(arrays: Arrays, prefix: str) -> dict[str, np.ndarray]:
    return {prefix + name: array for name, array in arrays.items()}


def _detector_kind(signal: Any) -> str | None:
    if not isinstance(signal, DetectorSignal):
        return None
    return next((name for name, kind in DETECTORS.items() if type(signal.detector) is kind), _OWN)


def _judge_arrays(judge: Judge, probe: Episode) -> dict[str, np.ndarray]:
    arrays = flatten(judge.model, "model")
    for index, signal in judge.supplied.items():
        arrays[f"probe.{index}"] = signal_values(signal, probe)
        if isinstance(signal, DetectorSignal):
            detector: Any = signal.detector
            stored = {"rows": signal.rows} if _detector_kind(signal) == _OWN else detector.to_arrays()
            arrays |= _prefixed(stored, "detector.")
    return arrays


def save(
    path: str | os.PathLike[str], settings: Settings, fitted: Fitted, calibrated: Calibrated | None
) -> None:
    sensors, actions, probe = fitted.judge.sensors, fitted.judge.actions, fitted.probe
    judges = [fitted.judge]
    arrays = flatten(fitted.reference, "reference") | flatten(fitted.examples, "examples")
    arrays |= {"trained": fitted.trained, "probe.actions": probe.actions}
    arrays |= {
        f"probe.observations.{index}": part for index, part in enumerate(sensors.parts(probe.observations))
    }
    arrays["probe.rows"] = sensors.encode(probe.observations)
    if calibrated is not None:
        judges += calibrated.judge.folds if isinstance(calibrated.judge, Panel) else [calibrated.judge]
        arrays |= {"shaped": calibrated.shaped, "signal_peaks": calibrated.signal_peaks}
    for index, judge in enumerate(judges):
        arrays |= _prefixed(_judge_arrays(judge, probe), f"judge{index}.")
    for index, encoder in enumerate(sensors.encoders.values()):
        if type(encoder) is ImageEncoder:
            arrays |= _prefixed(encoder.to_arrays(), f"encoder{index}.")
    header = {
        "observation_space": describe(sensors.space),
        "action_space": describe(actions.space),
        "inferred": [sensors.inferred, actions.inferred],
        "sensor_names": sensors.names,
        "encoders": {
            name: "image" if type(own) is ImageEncoder else _OWN for name, own in sensors.encoders.items()
        },
        "seed": settings.seed,
        "drawn_seed": fitted.seed,
        "ignore": settings.ignore,
        "signal_names": fitted.judge.names,
        "signals": {signal_name(signal): not isinstance(signal, str) for signal in settings.signals},
        "detector": _detector_kind(fitted.judge.supplied.get(STATE)),
        "judges": len(judges),
        "fit_report": dataclasses.asdict(fitted.report),
        "guarantee": calibrated and dataclasses.asdict(calibrated.guarantee),
    }
    write_archive(path, KIND, VERSION, header, arrays)


def _same(found: np.ndarray, stored: np.ndarray) -> bool:
    tolerance = 1e-4 * np.abs(np.nan_to_num(stored, posinf=0, neginf=0)).max() + 1e-9
    return found.shape == stored.shape and np.allclose(
        found, stored, rtol=1e-4, atol=tolerance, equal_nan=True
    )


class _Loader:
    def __init__(
        self, header: dict, arrays: Arrays, signals: Any, detector: Any, encoder: Encoder | None
    ) -> None:
        self.header, self.arrays, self.detector = header, arrays, detector
        self.own = {signal.name: signal for signal in ([signals] if isinstance(signals, Signal) else signals)}
        wanted = {f"the signal {name!r}" for name, own in header["signals"].items() if own}
        wanted |= {"a detector"} if header["detector"] == _OWN else set()
        wanted |= {"an encoder"} if _OWN in header["encoders"].values() else set()
        given = {f"the signal {name!r}" for name in self.own}
        given |= {
            name for name, part in (("a detector", detector), ("an encoder", encoder)) if part is not None
        }
        if missing := " and ".join(sorted(wanted - given)):
            raise ValueError(
                f"It uses {missing} of your own. Pass to load as signals=, detector= or encoder=."
            )
        if extra := " and ".join(sorted(given - wanted)):
            raise ValueError(f"It does not use {extra} of your own. Leave that out.")
        encoders = {
            name: encoder if kind == _OWN else ImageEncoder.from_arrays(_under(arrays, f"encoder{index}."))
            for index, (name, kind) in enumerate(header["encoders"].items())
        }
        space, inferred = restore(header["observation_space"]), header["inferred"]
        self.sensors = Sensors(space, inferred[0], encoders, header["sensor_names"])  # type: ignore[arg-type]
        self.actions = Actions(restore(header["action_space"]), inferred[1])
        parts = _under(arrays, "probe.observations.")
        observations = self.sensors.assemble([parts[str(index)] for index in range(len(parts))])
        self.probe = Episode(observations, arrays["probe.actions"])
        if not _same(self.sensors.encode(observations), arrays["probe.rows"]):
            raise ValueError("The encoder gives other features than when it was saved. Pass the same one.")

    def _detector(self, model: Model, arrays: Arrays) -> DetectorSignal:
        stored, kind = _under(arrays, "detector."), self.header["detector"]
        if kind != _OWN:
            return DetectorSignal(
                DETECTORS[kind].from_arrays(stored), self.sensors, model.units, model.novelty
            )
        # As in fit, a copy learns from the same rows with the same seed.
        detector = as_detector(self.detector, seed=self.header["drawn_seed"]).fit(stored["rows"])
        return DetectorSignal(detector, self.sensors, model.units, model.novelty, stored["rows"])

    def judge(self, index: int, check: bool) -> Judge:
        arrays, names = _under(self.arrays, f"judge{index}."), tuple(self.header["signal_names"])
        model = rebuild(Model, arrays, "model")
        check_model(model, self.sensors, self.actions, len(names))
        supplied: dict[int, Signal] = {}
        for at in np.flatnonzero(model.sources == SUPPLIED).tolist():
            by_detector = at == STATE and self.header["detector"]
            supplied[at] = (
                self._detector(model, arrays) if by_detector else copy.deepcopy(self.own[names[at]])
            )
            if (check or by_detector) and not _same(
                signal_values(supplied[at], self.probe), arrays[f"probe.{at}"]
            ):
                raise ValueError(
                    f"The {'detector' if by_detector else f'signal {names[at]!r}'} gives other values than when it "
                    "was saved. Pass the same one: a detector with the same settings and seed, a signal as fitted "
                    "(see monitor.signals)."
                )
        return Judge(self.sensors, self.actions, model, names, supplied)

    def fitted(self) -> Fitted:
        header, arrays = self.header, self.arrays
        judge = self.judge(0, check=header["guarantee"] is None)
        reference, examples = rebuild(Reference, arrays, "reference"), rebuild(Examples, arrays, "examples")
        require(shaped(np.float64, (2,), reference.gate), "the action set")
        require(reference.scores.shape == (reference.lengths.sum(),), "the action set")
        require(
            examples.states.shape == (examples.lengths.sum(), len(judge.model.units.columns)), "an example"
        )
        trained = arrays["trained"]
        if "shaped" in arrays and any(hasattr(signal, "adapt") for signal in self.own.values()):
            trained = np.concatenate([trained, arrays["shaped"]])  # the signal comes back already adapted
        require(shaped(np.int64, (len(trained), 2), trained), "a fingerprint")
        policy = ClonedPolicy(self.sensors, self.actions, judge.model.units, judge.model.clone)
        report = FitReport(**header["fit_report"])
        return Fitted(judge, policy, reference, examples, trained, self.probe, header["drawn_seed"], report)

    def calibrated(self) -> Calibrated | None:
        if self.header["guarantee"] is None:
            return None
        guarantee = Guarantee(**self.header["guarantee"])
        judges = [self.judge(index, check=True) for index in range(1, self.header["judges"])]
        judge = Panel.of(judges, guarantee.level) if guarantee.folds else judges[0]
        alarm = judge.model.alarm
        require(alarm.level == guarantee.level > 0 and len(alarm.peaks) == guarantee.ranked, "the guarantee")
        signal_peaks = self.arrays["signal_peaks"]
        shape = (0, 0) if guarantee.folds else (guarantee.ranked, len(judge.names))
        require(shaped(np.float64, shape, signal_peaks), "a signal's calibration")
        return Calibrated(judge, guarantee, self.arrays["shaped"], signal_peaks)


def load(
    path: str | os.PathLike[str], signals: Sequence[Signal], detector: Any, encoder: Encoder | None
) -> tuple[Settings, Fitted, Calibrated | None]:
    header, arrays = read_archive(path, KIND, VERSION)
    with reading(path):
        loader = _Loader(header, arrays, signals, detector, encoder)
        fitted, calibrated = loader.fitted(), loader.calibrated()
        state = fitted.judge.supplied.get(STATE)
        settings = Settings(
            None if loader.sensors.inferred else loader.sensors.space,
            None if loader.actions.inferred else loader.actions.space,
            header["seed"],
            tuple(loader.own.get(name, name) for name in header["signals"]),
            state.detector if detector is None and isinstance(state, DetectorSignal) else detector,
            encoder,
            tuple(header["ignore"]),
        )
    return settings, fitted, calibrated
