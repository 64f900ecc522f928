"""The UCI data sets of the anomaly benchmark, from a folder or downloaded."""

import argparse
import functools
from pathlib import Path

import numpy as np
import pandas as pd

MULTICLASS = {
    "fault": 198,
    "gas": 224,
    "imgseg": 50,
    "landsat": 146,
    "letter": 59,
    "optdigits": 80,
    "pageblocks": 78,
    "shuttle": 148,
    "waveform": 107,
    "yeast": 110,
}
REGRESSION = {"abalone": 1, "communities": 183, "concrete": 165, "wine": 186}
# Numbers that describe no row: a state's code, and a fold for cross-validation.
NOT_PREDICTIVE = {"communities": ["state", "fold"]}
SUPPLIED_ONLY = ["yearp"]  # Year Prediction, a regression set
EVERY_SET = [*MULTICLASS, *REGRESSION, *SUPPLIED_ONLY]
# The detectors' and the gate's defaults were chosen on these; results on the others are out of sample.
TUNED_ON = {"abalone", "concrete", "fault", "imgseg", "landsat", "letter", "optdigits", "pageblocks"}


def add_options(options: argparse.ArgumentParser) -> None:
    options.add_argument(
        "--data",
        type=Path,
        help="a folder of NAME.csv or NAME.csv.gz with a header and a column 'target' (default: download)",
    )
    options.add_argument("--sets", nargs="+", metavar="NAME", help="only these data sets")


def _file(folder: Path, name: str) -> Path | None:
    return next((path for end in (".csv", ".csv.gz") if (path := folder / (name + end)).is_file()), None)


def _download(name: str, path: Path) -> None:
    from ucimlrepo import fetch_ucirepo

    data = fetch_ucirepo(id={**MULTICLASS, **REGRESSION}[name]).data
    # Steel Plates Faults has one indicator column per class.
    target = data.targets.idxmax(axis=1) if name == "fault" else data.targets.iloc[:, 0]
    features = data.features.drop(columns=NOT_PREDICTIVE.get(name, []), errors="ignore")
    features = features.select_dtypes("number").dropna(axis=1)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    features.assign(target=target).to_csv(partial, index=False)
    partial.replace(path)


def locate(args: argparse.Namespace, default: list[str]) -> dict[str, Path]:
    """The file of each data set asked for. Without ``--data`` they are downloaded once, under ``--out``."""
    files = {}
    for name in args.sets or default:
        path = _file(args.data or args.out / "data", name)
        if path is None and not args.data and name in {**MULTICLASS, **REGRESSION}:
            from ucimlrepo.fetch import DatasetNotFoundError

            path = args.out / "data" / f"{name}.csv"
            try:
                _download(name, path)
            except DatasetNotFoundError as error:  # UCI does not serve every set to its client
                print(f"Skipping {name}; supply it with --data. {error}")
                continue
            except ConnectionError as error:
                raise SystemExit(f"Could not download {name} ({error}). Name a folder with --data.") from None
        if path is not None:
            files[name] = path.resolve()
        elif args.sets or name not in SUPPLIED_ONLY:
            raise SystemExit(
                f"Found no {name}.csv or {name}.csv.gz. Name the folder that holds it with --data."
            )
    if not files:
        raise SystemExit("No data set could be downloaded. Name a folder with --data.")
    return files


@functools.lru_cache(maxsize=2)
def load(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The features in raw units, and the target."""
    table = pd.read_csv(path)
    if "target" not in table:
        raise ValueError(f"{path} needs a header row with a column named 'target'.")
    return table.drop(columns="target").to_numpy(float), table["target"].to_numpy()
