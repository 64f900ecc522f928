"""What a calibration guarantees, and on what."""

import dataclasses
from collections.abc import Sequence

from safeimitate.conformal import required_size
from safeimitate.monitor.calibration._split import FEWEST_SPARED

DRIFT_LEVEL = 0.01
_UNLIKE_SHARE = 0.25
FAR = 2.0  # times the first calibration's alarm level


@dataclasses.dataclass(frozen=True)
class Updates:
    """What `SafetyMonitor.update` has done since the calibration. It counts episodes, or else stretches.

    Attributes:
        taken: How many it has taken in.
        alarmed: How many of those alarmed before they were.
        waiting: How many wait for later ones to show that they began no lasting fault.
        left_out: How many were left out, by reason.
        holding: Whether a sudden change is going on, during which nothing is taken in.
        moved: For the sensors and signals that have moved most, the greatest factor by which one of their
            alarm levels exceeds the calibration's.
        typical: That factor for the median one of all.
    """

    taken: int = 0
    alarmed: int = 0
    waiting: int = 0
    left_out: dict[str, int] = dataclasses.field(default_factory=dict)
    holding: bool = False
    moved: dict[str, float] = dataclasses.field(default_factory=dict)
    typical: float = 1.0

    @property
    def farthest(self) -> float:
        """The greatest factor in ``moved``: 1 if nothing has moved."""
        return max(self.moved.values(), default=1.0)

    @property
    def movement(self) -> str:
        """A sentence on `moved`."""
        if not self.moved:
            return "No alarm level has moved since the first calibration."
        most = ", ".join(f"{factor:.2f} times for {name}" for name, factor in list(self.moved.items())[:3])
        return (
            f"Since the first calibration, alarm levels have moved up to {most}, and {self.typical:.2f} "
            "times for the median sensor or signal. The sensitivity shows what is still caught."
            + " That is far, and a slow fault looks the same: inspect the machine."
            * (self.farthest >= FAR)
        )

    @property
    def suspension(self) -> str:
        """A sentence on `holding`; empty if updates go on."""
        return self.holding * (
            "Many of the latest episodes alarm, all of a sudden, so update takes in none while that lasts. "
            "Look for a fault. If the change is meant, calibrate again on episodes from after it."
        )

    def sentences(self, unit: str) -> list[str]:
        left_out = "; ".join(f"{count} that {reason}" for reason, count in self.left_out.items())
        return [
            f"Updated with {self.taken} later {unit}, of which {self.alarmed} had alarmed"
            + f"; {self.waiting} more wait for the next ones" * bool(self.waiting)
            + ".",
            f"Of the {unit} given, updates left out {left_out}." if left_out else "",
            "Updates never lower an alarm level below the calibration's, so its guarantee holds as long "
            "as nothing drifts. Under drift no rate is proven, for one episode or in the long run. The "
            "levels are steered to keep the long-run rate under alpha, and they can follow a slow fault too.",
            self.movement,
            self.suspension,
        ]


@dataclasses.dataclass(frozen=True, repr=False)
class Guarantee:
    """What a calibration guarantees, and on what episodes. Prints as sentences.

    Attributes:
        alpha: The false-alarm rate that was asked for.
        confidence: For the PAC form, the confidence that the rate holds for this very calibration.
        level: The first alarm comes when ``p_value <= level``.
        episodes: How many calibration episodes were used, not counting the ``failed`` ones left out.
        ranked: How many episodes, or stretches, set the threshold. The signals learned from the rest.
        unknown: How many of those used have no known outcome.
        lengths: The shortest, median and longest of them.
        sources: Where they come from, where known.
        non_finite: How many of the ranked held a non-finite value.
        drift_p_value: From a test that the episodes do not change in the order in which they were given.
        drifting: What drifts: sensors, by name, and "the statistic".
        novel_share: The share of their steps in states that are rarer than 1 in 100 for the expert.
        stretch: If set, the guarantee is per stretch of this many steps, not per episode.
        folds: For a cross-fitted calibration, the number of folds.
        note: How the level was chosen, if not from ``alpha``.
        kinds: The kinds of evidence that share ``alpha``, if there are several.
        starts: With ``stretch``, how many first stretches after a reset were ranked, apart from the others.
        tasks: The tasks for each of which the guarantee holds, with how many of its episodes were ranked.
        other_tasks: How many were ranked of all other tasks; None unless there are several tasks.
        off: The signals that had too few episodes to learn from, with what each needs.
        updates: What `SafetyMonitor.update` has done since, if it has been called.
    """

    alpha: float
    confidence: float | None
    level: float
    episodes: int
    ranked: int
    failed: int
    unknown: int
    lengths: Sequence[int]
    sources: Sequence[str]
    non_finite: int
    drift_p_value: float
    drifting: Sequence[str]
    novel_share: float
    stretch: int | None = None
    folds: int | None = None
    note: str = ""
    kinds: Sequence[str] = dataclasses.field(default_factory=list)
    starts: int | None = None
    tasks: dict[str, int] = dataclasses.field(default_factory=dict)
    other_tasks: int | None = None
    off: dict[str, str] = dataclasses.field(default_factory=dict)
    updates: Updates | None = None

    @property
    def bound(self) -> float:
        """The false-alarm rate that is proven: ``alpha``, or more for a cross-fitted calibration."""
        if self.folds is None:
            return self.alpha
        # Barber, Candès, Ramdas and Tibshirani (2021), theorem 4.
        k, n = self.folds, self.ranked
        excess = min(2 * (1 - 1 / k) / (n / k + 1), (1 - k / n) / (k + 1))
        return min(1.0, 2 * self.alpha + max(len(self.kinds), 1) * excess)

    @property
    def first_bound(self) -> float:
        """The rate that is proven for the first stretch after a reset: `bound`, given enough ``starts``."""
        return self.bound if self.stretch is None else self._proven(self.starts or 0)

    def _proven(self, ranked: int) -> float:
        """The rate in a stratum with this many ranked episodes."""
        if self.confidence is None or not ranked:
            return max(self.alpha, 1 / (ranked + 1))
        return max(self.alpha, 1 - (1 - self.confidence) ** (1 / ranked))

    @property
    def drift(self) -> bool:
        """Whether the calibration episodes change over time, which the guarantee assumes they do not."""
        return self.drift_p_value <= DRIFT_LEVEL

    @property
    def unlike_demonstrations(self) -> bool:
        """Whether the calibration episodes often leave the demonstrated states, or often fail."""
        return max(self.novel_share, self.failed / (self.failed + self.episodes)) > _UNLIKE_SHARE

    @property
    def unfitness(self) -> str:
        """A sentence on `unlike_demonstrations`; empty if they are alike."""
        if not self.unlike_demonstrations:
            return ""
        signs = []
        if self.novel_share > _UNLIKE_SHARE:
            signs.append(
                f"{self.novel_share:.0%} of their steps are in novel states, against 1% for the expert"
            )
        if self.failed:
            signs.append(f"{self.failed} of {self.failed + self.episodes} failed")
        return (
            f"The calibration episodes are unlike the demonstrations: {', and '.join(signs)}. The policy may "
            "be unfit, and its own excursions can hide faults. Add demonstrations, and mark failed episodes."
        )

    @property
    def blindness(self) -> str:
        """A sentence on `non_finite`, where they leave no room for any other alarm; else empty."""
        if self.non_finite < round(self.level * (self.ranked + 1)):
            return ""
        return (
            f"{self.non_finite} of the {self.ranked} ranked episodes hold non-finite values. Those always "
            "alarm, so they can exceed the guaranteed rate, and nothing else will alarm. Repair or drop "
            "them."
        )

    def _stretches(self) -> str:
        if self.stretch is None:
            return ""
        assumed = "Stretches after the first are assumed exchangeable: a steady task with a short memory."
        if not self.starts:
            return f"{assumed} The first after a reset is not covered: calibrate again."
        if self.first_bound <= self.alpha * (1 + 1e-9):
            return f"{assumed} The first after a reset has the same guarantee, from {self.starts} such."
        return (
            f"{assumed} The first after a reset is ranked among only {self.starts}, which proves a rate of "
            f"{self.first_bound:.2g}, so it alarms only on stronger evidence. Calibrate on "
            f"{required_size(self.alpha, self.confidence)} recordings to have the same guarantee there."
        )

    def _tasks(self) -> str:
        if self.other_tasks is None:
            return ""
        needed = (
            f"A task needs {required_size(self.alpha, self.confidence)} successes, or twice that among many,"
        )
        if not self.tasks:
            return f"That is over the calibration's mix of tasks. {needed} for a guarantee of its own."
        named = ", ".join(map(repr, list(self.tasks)[:5])) + " and others" * (len(self.tasks) > 5)
        if not self.other_tasks:
            return f"It holds for each task: {named}. Any other is judged leniently, with no guarantee."
        return (
            f"It holds for each of these tasks: {named}. The others are ranked together, which proves a rate "
            f"of {self._proven(self.other_tasks):.2g} for their mix. {needed} for a guarantee of its own."
        )

    def _statement(self) -> list[str]:
        unit = "episode" if self.stretch is None else f"stretch of {self.stretch} steps"
        which = " that would have succeeded" if self.failed else ""
        claim = f"a nominal {unit}{which} raises a false alarm with probability at most {self.bound:.3g}."
        if self.confidence is not None:
            return [f"With confidence {self.confidence:g}, under this very calibration {claim}"]
        lines = [f"On average over calibrations, {claim}"]
        if self.folds is not None:
            lines.append(
                f"That is the weaker bound of cross-fitting with {self.folds} folds; "
                f"the rate is usually at most alpha={self.alpha:g}, but this is not proven."
            )
        return lines

    def __repr__(self) -> str:
        shortest, median, longest = self.lengths
        length = f"{median}" if shortest == longest else f"{shortest} to {longest} (median {median})"
        shown = "; ".join(self.sources[:3]) + ("; and others" if len(self.sources) > 3 else "")
        ranked = f"{self.ranked}" if self.stretch is None else f"{self.ranked} stretches"
        lines = [
            *self._statement(),
            self.note,
            f"The alarm comes when p_value <= {self.level:.4g}.",
            "Nominal means fault-free and drawn like the calibration episodes: the same policy, sampling "
            "mode, starts and time limit.",
            f"The rate is shared among alarms on {' and on '.join(self.kinds)}." if self.kinds else "",
            self._stretches(),
            self._tasks(),
            *(f"The signal {name!r} is off: it needs {lack}." for name, lack in self.off.items()),
            f"Calibrated on {self.episodes} episodes of {length} steps, from {shown or 'an unknown source'}; "
            f"{ranked} were ranked.",
            f"{'Too few' if self.episodes > self.ranked else 'None'} could be spared for learning how this "
            "policy behaves, so small faults go unseen: see the sensitivity. Calibrate on 200 to 300 "
            "episodes if you can."
            if self.episodes - self.ranked < FEWEST_SPARED and not (self.stretch or self.folds)
            else "",
            f"{self.failed} failed and were left out; {self.unknown} have no known outcome"
            + (", and count as nominal: if some failed, mark them with failed=." if self.unknown else "."),
            f"They drift in the order given (p = {self.drift_p_value:.1g}; in {', '.join(self.drifting)}), "
            "so later episodes may alarm more often than guaranteed. Follow that with update."
            if self.drift
            else f"No drift was found in them (p = {self.drift_p_value:.2g}).",
            self.unfitness,
            self.blindness,
            *(self.updates.sentences("stretches" if self.stretch else "episodes") if self.updates else ()),
        ]
        return "\n".join(line for line in lines if line)
