"""How fast is each detector beside PyOD's counterpart, and the isolation forest beside coniferest?

PyOD's fit always scores the training rows too, so ours is timed both without and with that. PyOD's GMM is a
single Gaussian by default, so it is timed against EGMM both as it is and cut down to one Gaussian.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from coniferest.isoforest import IsolationForest as Coniferest
from threadpoolctl import threadpool_limits

from safeimitate.detectors import DETECTORS, EGMM

from ._common import parser
from ._pyod import COUNTERPARTS
from ._timing import race

SHAPES = [(2_000, 4), (2_000, 17), (2_000, 376), (50_000, 4)]
FITS_IN_LINEAR_TIME = ["IsolationForest", "LODA", "KNN", "LOF"]  # PyOD's others take minutes on 50,000 rows


def _compare(
    ours: Any, peer: Any, train: np.ndarray, batch: np.ndarray, budget: float
) -> dict[str, np.ndarray]:
    peer_score = peer.score_samples if isinstance(peer, Coniferest) else peer.decision_function
    ours.fit(train[:300]).anomaly_score(batch[:1])  # compiling and importing are not timed
    peer.fit(train[:300])
    times = {}
    if isinstance(peer, Coniferest):
        ours.fit(train)
        peer.fit(train)
    else:
        fits = (
            partial(ours.fit, train),
            lambda: ours.fit(train).anomaly_score(train),
            partial(peer.fit, train),
        )
        alone, scored, theirs = race(fits, budget)
        times = {"fit": np.array([alone, theirs]), "fit and score": np.array([scored, theirs])}
    for task, rows in ("one row", batch[:1]), ("batch", batch):
        times[task] = race([partial(ours.anomaly_score, rows), partial(peer_score, rows)], budget)
    return times


def measure(quick: bool = False, clusters: int = 1) -> list[dict[str, Any]]:
    """One row per detector, peer, data shape and task, with both times in microseconds, on one core."""
    rng, records = np.random.default_rng(0), []
    pairs: list[tuple[str, Any, str, Any]] = [
        (name, DETECTORS[name], "PyOD", peer) for name, peer in COUNTERPARTS.items()
    ]
    pairs.append(("EGMM, one Gaussian", partial(EGMM, 1, 1), "PyOD", COUNTERPARTS["EGMM"]))
    pairs.append(
        ("IsolationForest", DETECTORS["IsolationForest"], "coniferest", partial(Coniferest, n_jobs=1))
    )
    with threadpool_limits(1):
        for size, sensors in [(300, 4)] if quick else SHAPES:
            rows = rng.standard_normal((size + (100 if quick else 1_000), sensors))
            rows += rng.choice(rng.normal(0, 3, (clusters, sensors)), len(rows))
            train, batch = np.split(rows, [size])
            for name, ours, library, peer in pairs:
                if size > 10_000 and name not in FITS_IN_LINEAR_TIME:
                    continue
                described = {"detector": name, "peer": library, "training_rows": size, "sensors": sensors}
                for task, (mine, theirs) in _compare(
                    ours(), peer(), train, batch, 1e-4 if quick else 0.02
                ).items():
                    timed = {"ours_us": mine, "peer_us": theirs, "speedup": theirs / mine}
                    records.append({**described, "task": task, **timed})
    return records


def speedups(results: pd.DataFrame) -> pd.DataFrame:
    index, columns = ["detector", "peer", "task"], ["training_rows", "sensors"]
    return results.pivot_table("speedup", index, columns, sort=False).round(1)


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__, "detector_speed")
    options.add_argument("--clusters", type=int, default=1, help="Gaussian clusters in the data")
    args = options.parse_args(argv)
    results = pd.DataFrame(measure(args.quick, args.clusters))
    args.out.mkdir(parents=True, exist_ok=True)
    results.to_csv(args.out / "speed.csv", index=False)
    print(f"The peer's time over ours\n{speedups(results).to_string()}")


if __name__ == "__main__":
    main()
