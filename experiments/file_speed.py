"""How fast is each file format read and written, beside the quickest way to the same arrays without us?

A peer knows the file's layout beforehand and checks nothing. It gives each episode's observations, actions
and rewards as bare arrays, which must equal ours. Times are CPU times, with the file in the page cache.
"""

import gc
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import safeimitate as si
from experiments._common import parser
from experiments._formats import FIELDS, FORMATS, Triples
from experiments._markdown import publish
from experiments._plant import record, spaces
from experiments._timing import race


class Shape(NamedTuple):
    episodes: int
    length: int
    sensors: int

    def __str__(self) -> str:
        return f"{self.episodes:,} × {self.length:,} × {self.sensors}"


SHAPES = [Shape(10, 100, 4), Shape(4_000, 25, 4), Shape(100, 10_000, 17), Shape(20, 1_000, 376)]

# Run in a fresh process, whose peak memory is its own. The first file warms up the reader.
_GROWTH = """
import json, sys, time
from experiments._scaling import megabytes as peak
from safeimitate import load_episodes
load_episodes(sys.argv[1])
before, start = peak(), time.process_time()
load_episodes(sys.argv[2])
print(json.dumps([time.process_time() - start, peak() - before]))
"""


def sample(shape: Shape) -> list[si.Episode]:
    rng, (count, length, sensors) = np.random.default_rng(0), shape
    sizes = (count, length + 1, sensors), (count, length, *spaces(sensors)[1].shape), (count, length)
    moves, *others = (rng.standard_normal(size, np.float32) for size in sizes)
    moves[:, 0] *= np.sqrt(10 * length)  # smooth runs between resets, which readers compare with the flags
    return [si.Episode(*fields) for fields in zip(moves.cumsum(axis=1), *others, strict=True)]


def check_same(episodes: list[si.Episode], triples: Triples) -> None:
    for episode, triple in zip(episodes, triples, strict=True):
        for name, theirs in zip(FIELDS, triple, strict=True):
            np.testing.assert_allclose(getattr(episode, name)[: len(theirs)][::97], theirs[::97], rtol=1e-9)


def _races(name: str, episodes: list[si.Episode], folder: Path) -> Iterator[tuple[str, Callable, dict]]:
    """Each task on a format, with our call and the peers' calls."""
    write, peers, write_theirs = FORMATS[name]
    ours, theirs = folder / "ours", folder / ("theirs" if write_theirs else "ours")
    write(episodes, ours)
    if write_theirs:
        yield (
            "save_episodes",
            partial(write, episodes, ours),
            {"numpy": partial(write_theirs, episodes, theirs)},
        )
    loaded = si.load_episodes(ours)
    for read in peers.values():
        check_same(loaded, read(theirs))
    yield name, partial(si.load_episodes, ours), {peer: partial(read, theirs) for peer, read in peers.items()}


def measure(
    quick: bool = False, formats: Sequence[str] = tuple(FORMATS), shapes: Sequence[Shape] = SHAPES
) -> list[dict[str, Any]]:
    """One row per format, peer and shape of the data, with both times in microseconds, on one core."""
    gc.freeze()  # or a full collection, over all that was imported, falls on one side by chance
    records = []
    for shape in [Shape(3, 20, 4)] if quick else shapes:
        episodes = sample(shape)
        for name in formats:
            with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
                for task, ours, peers in _races(name, episodes, Path(folder)):
                    mine, *others = race([ours, *peers.values()], 1e-4 if quick else 0.05)
                    for peer, theirs in zip(peers, others, strict=True):
                        timed = {"ours_us": mine, "peer_us": theirs, "speedup": theirs / mine}
                        records.append({"format": task, "peer": peer, "shape": str(shape), **timed})
    gc.unfreeze()
    return records


def speedups(results: pd.DataFrame) -> pd.DataFrame:
    """The peer's time over ours, with our time in brackets."""
    cells = [
        f"{row.speedup:.1f} ({row.ours_us / 1000:,.{int(row.ours_us < 1e4)}f} ms)"
        for row in results.itertuples()
    ]
    return results.assign(cell=cells).pivot_table("cell", ["format", "peer"], "shape", "first", sort=False)


def growth(quick: bool = False) -> pd.DataFrame:
    """The time and added peak memory (on Linux) of loading 17 sensors, and of ten times as many episodes."""
    samples = [sample(Shape(count, 20 if quick else 1_000, 17)) for count in (1, 100, 1_000)]
    rows = {}
    for name in ["npz"] if quick else FORMATS:
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder) / str(len(episodes)) for episodes in samples]
            for episodes, path in zip(samples, paths, strict=True):
                FORMATS[name].write(episodes, path)
            loads = [[sys.executable, "-c", _GROWTH, paths[0], path] for path in paths[1:]]
            runs = [[json.loads(subprocess.check_output(each)) for each in loads] for _ in range(3)]  # type: ignore[arg-type]
        small, large = np.min(runs, axis=0)
        times = large / np.maximum(small, 1e-3)
        rows[name] = {"s": f"{large[0]:.2f}", "MB": f"{large[1]:.0f}"}
        rows[name] |= {"time, ×": f"{times[0]:.1f}", "memory, ×": f"{times[1]:.1f}"}
    return pd.DataFrame(rows).T


def commands(folder: Path, quick: bool = False) -> pd.DataFrame:
    """CPU seconds of whole commands, and of `write_report` and the scoring in it. Every episode alarms."""
    saved, log, page = (str(folder / name) for name in ("plant.monitor", "log.npz", "page.html"))
    monitor = si.SafetyMonitor(seed=0).fit(record(4, 10, 0)).calibrate(record(4, 19, 1))
    monitor.save(saved)

    def score_each(episodes: list[si.Episode]) -> None:
        for episode in episodes:
            monitor.score(episode)

    def command(*arguments: str) -> float:
        before = os.times()
        subprocess.run([sys.executable, "-m", "safeimitate", *arguments], check=True, capture_output=True)
        return sum(os.times()[2:4]) - sum(before[2:4])

    si.save_episodes(record(4, 1, 2), log)
    command("report", saved, log, "-o", page)  # compiling is not timed
    rows = {}
    for shape in SHAPES[:1] if quick else [*SHAPES[:2], Shape(100, 10_000, 4)]:
        episodes = [episode.replace(observations=9 * episode.observations) for episode in sample(shape)]
        si.save_episodes(episodes, log)
        calls = partial(score_each, episodes), partial(si.write_report, monitor, episodes, page)
        si.write_report(monitor, episodes[:1], page)
        scoring, report = race(calls, 0) / 1e6
        rows[str(shape)] = {
            "--help": command("--help"),
            "score": command("score", saved, log),
            "report": command("report", saved, log, "-o", page),
            "write_report": report,
            "of which monitor.score": scoring,
        }
    return pd.DataFrame(rows).T.round(2)


def main(arguments: Sequence[str] | None = None) -> None:
    options = parser(__doc__, "file_speed")
    parts = ("formats", "growth", "commands")
    options.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = options.parse_args(arguments)
    args.out.mkdir(parents=True, exist_ok=True)
    tables = {}
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        if "formats" in args.parts:
            tables["The peer's time over ours"] = speedups(pd.DataFrame(measure(args.quick)))
        if "growth" in args.parts:
            tables["Ten times the data"] = growth(args.quick)
        if "commands" in args.parts:
            tables["Commands, in seconds"] = commands(args.out, args.quick)
    publish(tables, args.out)


if __name__ == "__main__":
    main()
