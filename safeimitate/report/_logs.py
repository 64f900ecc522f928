"""From a folder of logs to a checked monitor, with no environment."""

import contextlib
import dataclasses
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from safeimitate.episodes import Episode, as_episodes, load_episodes
from safeimitate.monitor import SafetyMonitor, UnfitCloneWarning, logs_drift
from safeimitate.report._findings import Finding, nominal_alarms, score_all
from safeimitate.report._outputs import check_output
from safeimitate.report._page import TITLE, write_page
from safeimitate.report._recordings import alarmed_stretches, cut, stretch_for_logs
from safeimitate.report._split import ENOUGH_TO_FIT, Split, split
from safeimitate.signals import SIGNALS, Signal
from safeimitate.spaces import Encoder

_SURPRISING = 0.01
_ORDERS = {
    "random": "at random",
    "latest": "at random but for the latest, which are held out since the logs drift",
    "recorded": "in recording order",
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LogReport:
    """What `from_logs` made and found. Prints as sentences.

    Attributes:
        monitor: The calibrated monitor.
        episodes: All the logs. Long recordings are cut into the pieces that fit, calibrate and check.
        fitted: The places in ``episodes`` of those given to `fit`.
        calibrated: Likewise for `calibrate`; after cross-fitting, the same ones.
        findings: One for each episode that was held out, failed, or holds an intervention.
        order: How they were split: "random", "recorded", or "latest" if the latest were held out for drift.
        stretches: If the guarantee is per stretch: how many held-out ones alarmed, and how many there are.
    """

    monitor: SafetyMonitor
    episodes: list[Episode]
    fitted: list[int]
    calibrated: list[int]
    findings: list[Finding]
    order: str
    stretches: tuple[int, int] | None = None

    @property
    def false_alarms(self) -> tuple[int, int]:
        """Of the held-out episodes, or stretches, that did not fail: how many alarmed, and of how many."""
        return self.stretches or nominal_alarms(self.findings)

    @property
    def excess(self) -> str:
        """A sentence, if more held-out episodes alarmed than chance explains; else empty."""
        from scipy.stats import betabinom

        (alarms, count), guarantee = self.false_alarms, self.monitor.guarantee
        # A calibration's own rate follows a beta distribution, which widens the binomial.
        ranks = guarantee.ranked + 1
        above = ranks * (guarantee.level if guarantee.folds is None else guarantee.bound)
        chance = betabinom.sf(alarms - 1, count, above, ranks - above) if alarms and above < ranks else 1
        if chance > _SURPRISING:
            return ""
        unit = "stretches" if self.stretches else "episodes"
        return (
            f"{alarms} alarms in {count} held-out {unit} are more than "
            "the guarantee explains. Either they hold faults, or the recordings change over time: see which "
            "sensors are blamed, ignore those that do not matter, and follow slow drift with update."
        )

    def _notes(self) -> list[str]:
        fitted, calibrated = (
            sum(not self.episodes[index].failed for index in part) for part in (self.fitted, self.calibrated)
        )
        crossed = self.monitor.guarantee.folds is not None
        use = f"{fitted} to cross-fit" if crossed else f"{fitted} to fit, {calibrated} to calibrate"
        alarms, count = self.false_alarms
        failed = [found.alarm for found in self.findings if found.failed]
        divided = f"Split {len(self.episodes)} episodes {_ORDERS[self.order]}: {use}, {count} held out."
        if stretch := self.monitor.guarantee.stretch:
            steps = [sum(len(self.episodes[at]) for at in part) for part in (self.fitted, self.calibrated)]
            divided = (
                f"The guarantee is per stretch of {stretch} steps. Cut the logs in recording order: "
                f"{steps[0]:,} steps to fit, {steps[1]:,} to calibrate, {count} stretches held out."
            )
        lines = [
            divided,
            f"{alarms} of the {count} held out alarmed."
            if count
            else "No held-out episode checks the guarantee.",
            self.excess,
            f"{sum(failed)} of the {len(failed)} failed episodes alarmed." if failed else "",
            "So few to fit on give a weak monitor; cross-fitting uses every episode twice."
            if fitted < ENOUGH_TO_FIT and not (crossed or stretch)
            else "",
            "The guarantee is about the policy or person that made these logs. To guard another policy, the "
            "clone included, calibrate on its own episodes."
            if self.monitor.action_space is not None
            else "",
        ]
        return [line for line in lines if line]

    def __repr__(self) -> str:
        fit = dataclasses.replace(self.monitor.fit_report, errors={})  # the clone's, which is not to act
        return "\n".join([*self._notes(), repr(fit), repr(self.monitor.guarantee)])

    def write(self, path: str | os.PathLike[str], *, title: str = TITLE, force: bool = False) -> None:
        """Write the page of `write_report` on the held-out episodes."""
        check_output(path, force=force)
        names = {
            place: f"episode {index}" + (f" ({source})" if (source := self.episodes[index].source) else "")
            for place, index in enumerate(self.fitted)
        }
        write_page(
            path,
            self.monitor,
            self.episodes,
            self.findings,
            title=title,
            notes=self._notes(),
            demonstrations=names,
        )


@contextlib.contextmanager
def _among(episodes: Sequence[Episode], part: Sequence[int]) -> Iterator[list[Episode]]:
    """Gives this part of the episodes. An error that names one of them gives its place among them all."""
    try:
        yield [episodes[index] for index in part]
    except ValueError as error:
        error.args = (re.sub(r"(?<=[Ee]pisode )\d+", lambda found: str(part[int(found[0])]), str(error)),)
        raise


def from_logs(
    logs: Any,
    alpha: float = 0.05,
    *,
    confidence: float | None = None,
    cross_fit: bool = False,
    folds: int = 5,
    order: Literal["auto", "random", "recorded"] = "auto",
    held_out: int | None = None,
    stretch: int | None = None,
    report: str | os.PathLike[str] | None = None,
    seed: int | None = 0,
    ignore: Sequence[str | int] = (),
    signals: Sequence[str | Signal] = SIGNALS,
    encoder: Encoder | str | os.PathLike[str] | None = None,
    probes: Any = None,
    **reading: Any,
) -> LogReport:
    """Split logs, fit a monitor, calibrate it, and count its alarms on episodes that it has not seen.

    Args:
        logs: A folder or file, or episodes in recording order, from the policy that will be guarded.
        alpha: The false-alarm rate per episode.
        confidence: If given, the rate holds for this very calibration with this confidence.
        cross_fit: For few episodes: each one both fits and calibrates. The proven rate is then a little
            over ``2 * alpha`` (see `Guarantee.bound`), and a step costs ``folds`` times as much.
        folds: The number of folds in cross-fitting.
        order: "recorded" fits on the earliest episodes and holds out the latest, as deployment would.
            "auto" is "random", but holds out the latest if the logs drift.
        held_out: How many episodes to keep for the check. By default a fifth, or fewer if they are scarce.
        stretch: Guarantee ``alpha`` per stretch of this many steps, and cut the logs in time. ``held_out``
            then counts stretches. One is chosen if the logs are no more than three long recordings.
        report: Where to write an HTML page on the held-out episodes.
        seed: Makes the split and the monitor reproducible.
        ignore: Sensors, by name or index, that the monitor must not look at.
        signals: As for `SafetyMonitor`.
        encoder: Likewise.
        probes: As for `SafetyMonitor.fit`.
        **reading: For `load_episodes`, such as ``failed`` and ``action_columns``.
    """
    if order not in ("auto", "random", "recorded"):
        raise ValueError(f"order must be 'auto', 'random' or 'recorded', got {order!r}.")
    for name, value, least in ("held_out", held_out, 0), ("folds", folds or 0, 2), ("stretch", stretch, 1):
        if value is not None and (not isinstance(value, int | np.integer) or value < least):
            raise ValueError(f"{name} must be a whole number, at least {least}, got {value!r}.")
    for name, option in ("a confidence", confidence), ("a stretch", stretch), ("probes", probes):
        if cross_fit and option is not None:
            raise ValueError(f"Cross-fitting does not go with {name}. Leave one of the two out.")
    named = isinstance(logs, str | os.PathLike)
    if reading and not named:
        raise ValueError(f"{', '.join(reading)} can only be given with a path, for reading its files.")
    if report is not None:
        check_output(report, [logs])
    monitor = SafetyMonitor(seed=seed, signals=signals, ignore=ignore, encoder=encoder)
    episodes = load_episodes(logs, **reading) if named else as_episodes(logs)

    def build(parts: Split) -> None:
        with _among(episodes, parts.fitted) as fitted:
            monitor.cross_fit(fitted, alpha, folds=folds) if cross_fit else monitor.fit(fitted, probes)
        if not cross_fit:
            # The logs' own policy is the one to guard, so the clone will not act.
            unfit = warnings.catch_warnings(action="ignore", category=UnfitCloneWarning)
            with _among(episodes, parts.calibrated) as calibrated, unfit:
                monitor.calibrate(calibrated, alpha, confidence=confidence, stretch=stretch)

    def divide(how: str) -> Split:
        rng = None if how == "recorded" else np.random.default_rng(seed)
        return split(
            episodes, alpha, confidence, folds if cross_fit else None, held_out, rng, how == "latest"
        )

    if stretch is None and not cross_fit:
        stretch = stretch_for_logs(episodes, alpha, confidence)
    if stretch is not None:
        (episodes, parts), how = cut(episodes, stretch, held_out), "recorded"
    else:
        how = order
        if order == "auto":
            how = "latest" if logs_drift([own for own in episodes if not own.failed]) else "random"
        parts = divide(how)
    build(parts)
    if (order, how) == ("auto", "random") and monitor.guarantee.drift:  # which only the models could see
        how = "latest"
        if (later := divide(how)) != parts:
            build(parts := later)

    checked = {index: episodes[index] for index in parts.held_out}
    findings = [found for found, _ in score_all(monitor, checked)]
    stretches = None if stretch is None else alarmed_stretches(monitor, [*checked.values()], stretch)
    result = LogReport(monitor, episodes, parts.fitted, parts.calibrated, findings, how, stretches)
    if excess := result.excess:
        warnings.warn(excess, stacklevel=2)
    if report is not None:
        result.write(report)
    return result
