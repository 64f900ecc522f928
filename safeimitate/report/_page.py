"""The report: one HTML page that needs no network and no scripts."""

import functools
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from safeimitate._archive import atomic_write
from safeimitate.episodes import Episode, as_episodes, load_episodes
from safeimitate.monitor import SafetyMonitor, Trace
from safeimitate.report._charts import HEIGHT, WIDTH
from safeimitate.report._detail import detail
from safeimitate.report._findings import Finding, score_all
from safeimitate.report._outputs import check_output

TITLE = "Safety report"
DETAILS = 100
_MOST_ROWS = 2000
_MOST_CAUSES = 8
_SURROGATES = re.compile("[\ud800-\udfff]")  # in the name of a file, which need not be valid Unicode


def write_report(
    monitor: SafetyMonitor | str | os.PathLike[str],
    episodes: Any,
    path: str | os.PathLike[str],
    *,
    title: str = TITLE,
    details: int = DETAILS,
    force: bool = False,
) -> list[Finding]:
    """Score episodes and write one self-contained HTML page on them. Returns a `Finding` for each.

    The page holds the guarantee and, for an alarmed episode, its signals over time, the sensor blamed and
    the nearest demonstration, with the frames of both.

    Args:
        monitor: A calibrated monitor, or the path of a saved one.
        episodes: A list of `Episode`, or anything else that `SafetyMonitor.fit` takes. They may hold NaN.
        path: The page to write.
        title: Its heading.
        details: How many alarmed episodes to draw, at about 10 kB each and as much again for a camera. If
            there are more, each cause and sensor is drawn in turn, strongest evidence first.
        force: Write the page even over a monitor or episodes, though never over an input.
    """
    if not isinstance(details, int) or details < 0:
        raise ValueError(f"details must be a whole number, 0 or more, got {details!r}.")
    if not isinstance(monitor, SafetyMonitor | str | os.PathLike) or not isinstance(path, str | os.PathLike):
        raise ValueError("write_report takes a monitor, then the episodes, then the path of the page.")
    check_output(path, [monitor, episodes], force=force)
    if not isinstance(monitor, SafetyMonitor):
        monitor = SafetyMonitor.load(monitor)
    named = isinstance(episodes, str | os.PathLike)
    episodes = load_episodes(episodes, allow_nan=True) if named else as_episodes(episodes)
    if not episodes:
        raise ValueError("There are no episodes to report on.")
    findings, traces = [], dict[int, Trace]()
    for found, trace in score_all(monitor, dict(enumerate(episodes))):
        findings.append(found)
        if found.alarm and len(traces) < details:
            traces[found.episode] = trace
    write_page(path, monitor, episodes, findings, title=title, details=details, traces=traces)
    return findings


def _most_telling(alarmed: Sequence[Finding], count: int) -> list[Finding]:
    """The strongest of each kind of alarm, then the second, and so on: no rare kind is crowded out."""
    seen: Counter = Counter()
    turns = {}
    for found in sorted(alarmed, key=lambda found: -found.peak):
        turns[found] = seen[found.cause, found.sensor]
        seen[found.cause, found.sensor] += 1
    return sorted(sorted(turns, key=turns.__getitem__)[:count], key=lambda found: found.episode)


@functools.cache
def _template() -> Any:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {"number": "{:.3g}".format, "count": "{:,}".format}
    return templates.get_template("page.html.jinja")


def write_page(
    path: str | os.PathLike[str],
    monitor: SafetyMonitor,
    episodes: Sequence[Episode],
    findings: Sequence[Finding],
    *,
    title: str = TITLE,
    details: int = DETAILS,
    notes: Sequence[str] = (),
    demonstrations: Mapping[int, str] | None = None,
    traces: Mapping[int, Trace] | None = None,
) -> None:
    """``demonstrations`` names the episodes given to `fit`, by their place in that list.

    An episode that is drawn is scored again, unless it is among ``traces``.
    """
    traces = traces or {}
    alarmed = [found for found in findings if found.alarm]
    drawn = _most_telling(alarmed, details)
    listed = _most_telling(alarmed, max(details, _MOST_ROWS))
    quiet = [found for found in findings if not found.alarm]
    page = _template().render(
        title=title,
        notes=notes,
        guarantee=monitor.guarantee,
        sentences=f"{monitor.guarantee!r}\n{monitor.fit_report!r}".splitlines(),
        sensitivity=monitor.sensitivity,
        findings=findings,
        alarmed=alarmed,
        failed=[found for found in findings if found.failed],
        causes=Counter((found.cause, found.sensor_name) for found in alarmed).most_common(_MOST_CAUSES),
        listed=listed,
        quiet=sorted(quiet, key=lambda found: (not found.failed, -found.peak))[:_MOST_ROWS],
        details=[
            detail(monitor, episodes[found.episode], found, traces.get(found.episode)) for found in drawn
        ],
        drawn={found.episode for found in drawn},
        demonstrations=demonstrations or {},
        width=WIDTH,
        height=HEIGHT,
    )
    with atomic_write(path) as file:
        file.write(_SURROGATES.sub("\ufffd", page).encode())
