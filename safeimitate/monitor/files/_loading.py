"""A monitor from a file. Each part checks its own arrays, and here they are checked against one another."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from safeimitate._archive import reading
from safeimitate.detectors import DETECTORS
from safeimitate.episodes import Episode
from safeimitate.models import ClonedPolicy, Layout, Lazy, Response
from safeimitate.monitor._settings import Settings
from safeimitate.monitor.calibration._calibrate import Calibrated
from safeimitate.monitor.calibration._guarantee import Guarantee, Updates
from safeimitate.monitor.data._excerpts import Excerpts
from safeimitate.monitor.files._saving import NamedReading, same
from safeimitate.monitor.fitting._action_set import Reference
from safeimitate.monitor.fitting._examples import Examples
from safeimitate.monitor.fitting._fit import ALWAYS_FITTED, Fitted, no_clone
from safeimitate.monitor.fitting._report import CLONE, FitReport
from safeimitate.monitor.scoring._folds import CrossFitted
from safeimitate.monitor.scoring._scorer import Scorer
from safeimitate.monitor.updating._tracking import Tracking
from safeimitate.monitor.updating._update import scales_of
from safeimitate.signals import BUILT_IN, OWN, DetectorState, OwnSignal, Signal, State
from safeimitate.spaces import Actions, Album, Sensors, restore, restore_views
from safeimitate.statistic import Statistic
from safeimitate.storage import (
    TINY,
    Arrays,
    conforms,
    declared_size,
    expect,
    expect_parts,
    read_monitor,
    rebuild,
    require,
    under,
)

_FIELDS = {
    "observation_space": dict,
    "action_space": dict | None,
    "inferred": Sequence[bool],
    "sensor_names": Sequence[str],
    "columns": dict[str, Sequence[str]],
    "encoders": dict[str, str],
    "seed": int | None,
    "drawn_seed": int,
    "ignore": Sequence[str | int],
    "signals": dict[str, bool],
    "silent": dict[str, bool],
    "readings": Sequence[Sequence[NamedReading]],
    "detector": str | None,
    "names_states": bool,
    "scorers": int,
    "fit_report": FitReport,
    "guarantee": Guarantee | None,
}


def _check_header(header: Mapping[str, Any], sample_size: int) -> None:
    """``sample_size`` counts the numbers in the stored steps. It bounds the spaces, before they are built."""
    for name, kind in _FIELDS.items():
        require(name in header and conforms(header[name], kind), f"the header's {name!r}")
    require(declared_size([header["observation_space"], header["action_space"]]) <= sample_size, "a space")
    cloned = CLONE in header["fit_report"]["errors"]
    require(len(header["inferred"]) == 2 and cloned == bool(header["action_space"]), "the header")
    signals = header["signals"] | header["silent"]
    require(all(own or name in BUILT_IN for name, own in signals.items()), "a signal's name")
    require(len(signals) == len(header["signals"]) + len(header["silent"]), "a signal's name")
    require(len(header["readings"]) == header["scorers"], "a reading")
    require(
        all(own["size"] <= max(sample_size, 128) for each in header["readings"] for own in each), "a reading"
    )
    require(header["detector"] is None or header["signals"].get("state") is False, "the detector")
    guarantee = header["guarantee"] and Guarantee(**header["guarantee"])
    require(header["scorers"] == (1 + (guarantee.folds or 1) if guarantee else 1), "the number of scorers")
    if guarantee:
        steps = guarantee.level * (guarantee.ranked + 1)
        require(0 < guarantee.level <= guarantee.alpha + 1e-9 <= 1 + 1e-9, "the guarantee's level")
        require(steps > 0.5 and abs(steps - round(steps)) < 1e-6, "the guarantee's level")
        require(guarantee.confidence is None or 0 < guarantee.confidence < 1, "the guarantee's confidence")
        require(guarantee.episodes and guarantee.ranked and len(guarantee.lengths) == 3, "the guarantee")
        require(guarantee.drift_p_value <= 1 and guarantee.novel_share <= 1, "the guarantee")
        require(guarantee.stretch != 0 and guarantee.folds not in (0, 1), "the guarantee")


class _Loader:
    def __init__(
        self, header: dict, arrays: Arrays, own: Mapping[str, Signal], detector: Any, encoder: Any
    ) -> None:
        _check_header(header, sum(array.size for array in under(arrays, "probe").values()))
        if type(detector) is DETECTORS.get(header["detector"]):
            detector = None  # a built-in one is in the file
        self.header, self.arrays, self.own, self.detector = header, arrays, own, detector
        wanted = {
            f"the signal {name!r}"
            for name, is_own in (header["signals"] | header["silent"]).items()
            if is_own
        }
        wanted |= {"a detector"} if header["detector"] == OWN else set()
        kinds = set(header["encoders"].values()) - {"image"}  # a pretrained one may be given from a new place
        wanted |= {"an encoder"} if OWN in kinds or (kinds and encoder is not None) else set()
        given = {f"the signal {name!r}" for name in self.own}
        given |= {
            name for name, part in (("a detector", detector), ("an encoder", encoder)) if part is not None
        }
        if missing := " and ".join(sorted(wanted - given)):
            raise ValueError(
                f"It uses {missing} of your own, which no file can hold. In Python, pass that to "
                "SafetyMonitor.load as signals=, detector= or encoder=."
            )
        if extra := " and ".join(sorted(given - wanted)):
            raise ValueError(f"It does not use {extra} of your own. Leave that out.")
        space, inferred = restore(header["observation_space"]), header["inferred"]
        stored = [under(arrays, f"encoder{index}") for index in range(len(header["encoders"]))]
        views = restore_views(space, header["encoders"], stored, encoder)
        self.sensors = Sensors(space, inferred[0], views, header["sensor_names"])
        self.encoder = min(kinds, default=None) if encoder is None else encoder
        self.actions = Actions.of(header["action_space"] and restore(header["action_space"]), inferred[1])
        parts = under(arrays, "probe.observations")
        observations = self.sensors.assemble([parts[str(index)] for index in range(len(parts))])
        self.sample = Episode(observations, arrays["probe.actions"])
        self.actions.encode(self.sample.actions)
        if self.actions.absent:
            self.sample = self.sample.replace(actions=None).excerpt(0, len(self.sample))
        require(self.sensors.names == header["sensor_names"], "a sensor's name")
        if not same(self.sensors.encode(observations), arrays["probe.rows"]):
            require(kinds, "a stored observation")
            raise ValueError("The encoder gives other features than when it was saved. Pass the same one.")

    def _built_in(self, name: str, layout: Layout, arrays: Arrays) -> Any:
        signal, kind = BUILT_IN[name].from_arrays(layout, arrays), self.header["detector"]
        if not isinstance(signal, State) or kind is None:
            return signal
        if kind != OWN:
            return DetectorState(
                layout, signal.weights, DETECTORS[kind].from_arrays(under(arrays, "detector"))
            )
        # As in fit, a copy learns from the same rows with the same seed.
        return DetectorState.of(
            signal, self.detector, self.header["drawn_seed"], None, arrays["detector.rows"]
        )

    def _check_on_sample(self, signal: Any, stored: np.ndarray) -> None:
        what = f"signal {signal.name!r}" if isinstance(signal, OwnSignal) else "detector"
        remedy = (
            "Pass the same one: a detector with the same settings and seed, a signal as fitted "
            "(see monitor.signals)."
        )
        try:
            found, stochastic = signal.probed(self.sample)
        except Exception as error:  # the user's own code, whose failure is no sign of a damaged file
            raise ValueError(f"The {what} raised {error!r} on the stored steps. {remedy}") from error
        if not (found.shape == stored.shape if stochastic else same(found, stored)):
            raise ValueError(f"The {what} gives other values than when it was saved. {remedy}")

    def scorer(self, index: int, last: bool) -> Scorer:
        """Only the ``last`` stage's own signals are checked, since they come back as it left them."""
        header, arrays = self.header, under(self.arrays, f"scorer{index}")
        layout = Layout.from_arrays(self.sensors, self.actions, under(arrays, "layout"))
        require(np.array_equal(layout.units.columns, self.sensors.columns(header["ignore"])), "a column")
        clone: Lazy = Lazy(no_clone)
        if not self.actions.absent:
            networks = under(arrays, "clone")
            clone = Lazy(value=ClonedPolicy.from_arrays(self.sensors, self.actions, layout.units, networks))
        silent = header["silent"] if index else {}
        endless = index and header["guarantee"]["stretch"]
        given = {
            name: own
            for name, own in (header["signals"] | silent).items()
            if own or not (endless and BUILT_IN[name].episodic)
        }
        names = [name for name in BUILT_IN if name in ALWAYS_FITTED or given.get(name) is False]
        built_in = {name: self._built_in(name, layout, under(arrays, f"built_in.{name}")) for name in names}
        signals = {
            name: OwnSignal.of(layout, self.own[name]) if own else built_in[name]
            for name, own in given.items()
        }
        for at, signal in enumerate(signals.values()):
            if isinstance(signal, DetectorState) or (last and not signal.compiled):
                self._check_on_sample(signal, arrays[f"probe.{at}"])
        scorer = Scorer(layout, clone, signals, built_in, silent=frozenset(silent))
        scorer = scorer.replace(names_states=header["names_states"] or not index)
        for signal in scorer.running.values():
            require(set(signal.sources) <= scorer.scalars.keys(), "a signal's list of readings")
            require(not (signal.needs_clone and self.actions.absent), "a signal")
        if not (index or scorer.signals):
            return scorer
        lists = [[(own["signal"], own["name"], own["size"]) for own in each] for each in header["readings"]]
        # A list may lack a reading that later releases added, but then they all do. Any other gap would
        # shift the channels onto the wrong readings.
        declared = {(*key, len(own)) for key, own in scorer.positions.items()}
        require(declared & set().union(*lists) <= set(lists[index]), "a signal's list of readings")
        stored = {(signal, name): range(size) for signal, name, size in lists[index]}
        places = scorer.positions_of(stored), scorer.owners, scorer.sensors, len(scorer.signals)
        return scorer.replace(statistic=Statistic.from_arrays(under(arrays, "statistic"), *places))

    def fitted(self) -> Fitted:
        header, arrays = self.header, self.arrays
        scorer = self.scorer(0, last=header["guarantee"] is None)
        gate, trained = arrays["gate"], arrays["trained"]
        reference, examples = rebuild(Reference, arrays, "reference"), rebuild(Examples, arrays, "examples")
        expect("the action set", float, (2,), gate)
        expect("the action set", float, (1,), gate[1:], low=TINY)
        expect_parts("the action set", reference.lengths, float, (), reference.scores)
        expect_parts("an example", examples.lengths, np.float32, scorer.layout.owners.shape, examples.states)
        expect("an example", np.int64, (max(examples.lengths.size, 1),), examples.indices)
        if "learned" in arrays and any(hasattr(signal, "adapt") for signal in self.own.values()):
            trained = np.concatenate([trained, arrays["learned"]])  # the signal comes back already adapted
        expect("a fingerprint", np.int64, (len(trained), 2), trained)
        report = FitReport(**header["fit_report"])
        assessment = Lazy(value=(reference, report.errors))
        probes = rebuild(Excerpts, arrays, "probes").checked(scorer.layout)
        album = rebuild(Album, arrays, "album") if self.sensors.cameras else Album.keep(self.sensors, [], [])
        require(album.is_sound(len(self.sensors.cameras)), "a thumbnail")
        known = under(arrays, "response")
        response = rebuild(Response, arrays, "response").checked(scorer.layout.units) if known else None
        seed, columns = header["drawn_seed"], header["columns"]
        return Fitted(
            scorer,
            gate,
            assessment,
            examples,
            album,
            trained,
            self.sample,
            seed,
            report,
            columns,
            probes,
            response,
        )

    def calibrated(self) -> Calibrated | None:
        if self.header["guarantee"] is None:
            return None
        stored, learned, seen = self.header["guarantee"], self.arrays["learned"], self.arrays["seen"]
        guarantee = Guarantee(**stored | {"updates": stored["updates"] and Updates(**stored["updates"])})
        folds = [self.scorer(index, last=True) for index in range(1, self.header["scorers"])]
        rankings = [(fold.statistic.ranking, fold.statistic.kinds) for fold in folds]
        found = {(len(own.scores), len(own.apart), own.stretch, kinds) for own, kinds in rankings}
        apart = guarantee.ranked if guarantee.tasks else guarantee.starts or 0
        stated = guarantee.ranked / len(folds), apart, guarantee.stretch or 0
        require(found == {(*stated, len(guarantee.kinds) or 1)}, "the guarantee")
        scorer = CrossFitted.of(folds, guarantee.level) if guarantee.folds else folds[0]
        require(scorer.level == guarantee.level, "the guarantee")
        for prints in learned, seen:
            expect("a fingerprint", np.int64, (prints.size // 2, 2), prints)
        excerpts = rebuild(Excerpts, self.arrays, "excerpts").checked(scorer.layout)
        tracking = None
        if guarantee.updates is not None:
            tracking = rebuild(Tracking, self.arrays, "tracking").checked(*scales_of(scorer))
        return Calibrated(scorer, guarantee, learned, excerpts, seen, tracking)


def load(
    path: str | os.PathLike[str], own: Mapping[str, Signal], detector: Any, encoder: Any
) -> tuple[Settings, Fitted, Calibrated | None]:
    header, arrays = read_monitor(path)
    with reading(path):
        loader = _Loader(header, arrays, own, detector, encoder)
        fitted, calibrated = loader.fitted(), loader.calibrated()
    settings = Settings(
        None if loader.sensors.inferred else loader.sensors.space,
        None if loader.actions.inferred else loader.actions.space,
        header["seed"],
        tuple(own[name] if is_own else name for name, is_own in header["signals"].items()),
        getattr(fitted.scorer.built_in["state"], "detector", None) if detector is None else detector,
        loader.encoder,
        tuple(header["ignore"]),
    )
    return settings, fitted, calibrated
