"""A monitor as one archive. docs/files.md describes the format."""

import copy
import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from safeimitate._archive import read_archive, reading, write_archive
from safeimitate.cloning import ClonedPolicy
from safeimitate.detectors import DETECTORS, as_detector
from safeimitate.episodes import Episode
from safeimitate.monitor._action_set import Reference
from safeimitate.monitor._arrays import check_model, check_parts, flatten, rebuild, require, shaped
from safeimitate.monitor._calibration import Calibrated, peaks_of
from safeimitate.monitor._cross_fit import Panel
from safeimitate.monitor._examples import Examples
from safeimitate.monitor._fit_report import FitReport
from safeimitate.monitor._fitting import Fitted
from safeimitate.monitor._guarantee import Guarantee
from safeimitate.monitor._header import check_header
from safeimitate.monitor._judge import Judge
from safeimitate.monitor._model import Model
from safeimitate.monitor._protocol import DetectorSignal, Signal, signal_values
from safeimitate.monitor._readings import BUILT_IN, OFF, SUPPLIED
from safeimitate.monitor._settings import Settings, signal_name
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
        for at, signal in judge.supplied.items() if index > 1 else ():
            probes = arrays[f"judge{index}.probe.{at}"], arrays[f"judge1.probe.{at}"]
            if not isinstance(signal, DetectorSignal) and not _same(*probes):
                raise ValueError(
                    f"Cross-fitting made a different copy of the signal {signal.name!r} for each fold, "
                    "and load could restore only one. Use fit and calibrate, or a signal that learns nothing."
                )
    for index, encoder in enumerate(sensors.encoders.values()):
        if type(encoder) is ImageEncoder:
            arrays |= _prefixed(encoder.to_arrays(), f"encoder{index}.")
    header = {
        "observation_space": describe(sensors.space),
        "action_space": describe(actions.space),
        "inferred": [sensors.inferred, actions.inferred],
        "sensor_names": sensors.names,
        "columns": fitted.columns,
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
        self, header: dict, arrays: Arrays, own: Mapping[str, Signal], detector: Any, encoder: Encoder | None
    ) -> None:
        header.setdefault("columns", {})  # the first files of version 1 lack it
        check_header(header, sum(array.size for array in _under(arrays, "probe.").values()))
        if type(detector) is DETECTORS.get(header["detector"]):
            detector = None  # a built-in one is in the file
        self.header, self.arrays, self.own, self.detector = header, arrays, own, detector
        wanted = {f"the signal {name!r}" for name, is_own in header["signals"].items() if is_own}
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
        self.actions.encode(self.probe.actions)
        require(self.sensors.names == header["sensor_names"], "a sensor's name")
        if not _same(self.sensors.encode(observations), arrays["probe.rows"]):
            require(encoder is not None, "a stored observation")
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

    def _check_sources(self, model: Model) -> None:
        header = self.header
        own = header["signals"] | ({"state": True} if header["detector"] else {})
        kinds = {None: OFF, False: BUILT_IN, True: SUPPLIED}
        require(
            model.sources.tolist() == [kinds[own.get(name)] for name in header["signal_names"]], "a signal"
        )
        ignored = np.isin(self.sensors.owners, self.sensors.indices(header["ignore"]))
        require(np.array_equal(model.units.columns, np.flatnonzero(~ignored)), "a column")

    def _check_probe(self, signal: Signal, stored: np.ndarray) -> None:
        what = "detector" if isinstance(signal, DetectorSignal) else f"signal {signal.name!r}"
        remedy = (
            "Pass the same one: a detector with the same settings and seed, a signal as fitted "
            "(see monitor.signals)."
        )
        try:
            found = signal_values(signal, self.probe)
        except Exception as error:  # the user's own code, whose failure is no sign of a damaged file
            raise ValueError(f"The {what} raised {error!r} on the stored steps. {remedy}") from error
        if not _same(found, stored):
            raise ValueError(f"The {what} gives other values than when it was saved. {remedy}")

    def judge(self, index: int, check: bool) -> Judge:
        arrays, names = _under(self.arrays, f"judge{index}."), tuple(self.header["signal_names"])
        model = rebuild(Model, arrays, "model")
        check_model(model, self.sensors, self.actions, len(names))
        self._check_sources(model)
        dynamics = model.dynamics._replace(networks=model.dynamics.networks.aligned())
        model = model._replace(clone=model.clone.aligned(), dynamics=dynamics)
        supplied: dict[int, Signal] = {}
        for at in np.flatnonzero(model.sources == SUPPLIED).tolist():
            by_detector = at == STATE and self.header["detector"]
            supplied[at] = (
                self._detector(model, arrays) if by_detector else copy.deepcopy(self.own[names[at]])
            )
            if check or by_detector:
                self._check_probe(supplied[at], arrays[f"probe.{at}"])
        return Judge(self.sensors, self.actions, model, names, supplied)

    def fitted(self) -> Fitted:
        header, arrays = self.header, self.arrays
        judge = self.judge(0, check=header["guarantee"] is None)
        reference, examples = rebuild(Reference, arrays, "reference"), rebuild(Examples, arrays, "examples")
        require(shaped(np.float64, (2,), reference.gate) and reference.gate[1] > 0, "the action set")
        check_parts(reference.lengths, reference.scores, np.float64, (), "the action set")
        check_parts(
            examples.lengths, examples.states, np.float32, judge.model.units.columns.shape, "an example"
        )
        require(
            examples.indices.size and shaped(np.int64, examples.lengths.shape, examples.indices), "an example"
        )
        trained = arrays["trained"]
        if "shaped" in arrays and any(hasattr(signal, "adapt") for signal in self.own.values()):
            trained = np.concatenate([trained, arrays["shaped"]])  # the signal comes back already adapted
        require(shaped(np.int64, (len(trained), 2), trained), "a fingerprint")
        policy = ClonedPolicy(self.sensors, self.actions, judge.model.units, judge.model.clone)
        report = FitReport(**header["fit_report"])
        seed, columns = header["drawn_seed"], header["columns"]
        return Fitted(judge, policy, reference, examples, trained, self.probe, seed, report, columns)

    def calibrated(self) -> Calibrated | None:
        if self.header["guarantee"] is None:
            return None
        guarantee = Guarantee(**self.header["guarantee"])
        judges = [self.judge(index, check=True) for index in range(1, self.header["judges"])]
        size = guarantee.ranked / len(judges)
        alarms = {(len(judge.model.alarm.peaks), judge.model.alarm.stretch) for judge in judges}
        require(alarms == {(size, guarantee.stretch or 0)}, "the guarantee")
        judge = Panel.of(judges, guarantee.level) if guarantee.folds else judges[0]
        alarm = judge.model.alarm
        require(alarm.level == guarantee.level, "the guarantee")
        signal_peaks, prints = self.arrays["signal_peaks"], self.arrays["shaped"]
        require(shaped(np.int64, (prints.size // 2, 2), prints), "a fingerprint")
        shape = (0, 0) if guarantee.folds else (guarantee.ranked, len(judge.names))
        require(shaped(np.float64, shape, signal_peaks), "a signal's calibration")
        if not guarantee.folds:
            peaks = peaks_of(signal_peaks, list(judge.active.values()))
            require(np.array_equal(peaks, alarm.peaks), "a signal's calibration")
        return Calibrated(judge, guarantee, prints, signal_peaks)


def load(
    path: str | os.PathLike[str], own: Mapping[str, Signal], detector: Any, encoder: Encoder | None
) -> tuple[Settings, Fitted, Calibrated | None]:
    header, arrays = read_archive(path, KIND, VERSION)
    with reading(path):
        loader = _Loader(header, arrays, own, detector, encoder)
        fitted, calibrated = loader.fitted(), loader.calibrated()
        state = fitted.judge.supplied.get(STATE)
        settings = Settings(
            None if loader.sensors.inferred else loader.sensors.space,
            None if loader.actions.inferred else loader.actions.space,
            header["seed"],
            tuple(own.get(name, name) for name in header["signals"]),
            state.detector if detector is None and isinstance(state, DetectorSignal) else detector,
            encoder,
            tuple(header["ignore"]),
        )
    return settings, fitted, calibrated
