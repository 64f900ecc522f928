"""What the open-set studies share: holding classes out, and ambiguity against training size."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from sklearn.frozen import FrozenEstimator

from safeimitate.conformal import OpenSetClassifier, ambiguity


class Split(NamedTuple):
    """Each part is (X, y). The unknown part holds the classes that the others lack."""

    train: tuple[np.ndarray, np.ndarray]
    calibration: tuple[np.ndarray, np.ndarray]
    test: tuple[np.ndarray, np.ndarray]
    unknown: tuple[np.ndarray, np.ndarray]


def hold_out(X: np.ndarray, y: np.ndarray, seed: int, size: int, novel: list[str] | None = None) -> Split:
    """Hold a fifth of the classes out, others for each seed, and halve ``size`` rows to train and calibrate.

    At least a fifth of the known rows, and at most 1,000, are kept for testing.
    """
    classes = np.random.default_rng(1).permutation(np.unique(y))
    count = max(1, len(classes) // 5)
    is_unknown = np.isin(y, novel or np.roll(classes, -seed * count)[:count])
    order = np.random.default_rng(seed).permutation(len(y))
    known, unknown = order[~is_unknown[order]], order[is_unknown[order]]
    half = min(size, int(0.8 * len(known))) // 2
    train, calibration, test = known[:half], known[half : 2 * half], known[2 * half :][-1_000:]
    # A class so small that training missed it is neither known nor one of those held out.
    calibration, test = (part[np.isin(y[part], y[train])] for part in (calibration, test))
    return Split(*((X[part], y[part]) for part in (train, calibration, test, unknown[:1_000])))


def judge(classes: np.ndarray, split: Split, known: np.ndarray, unknown: np.ndarray) -> dict[str, float]:
    """Sum up the prediction sets of the test part and of the unknown part."""
    return {
        "coverage": known[np.arange(len(known)), np.searchsorted(classes, split.test[1])].mean(),
        "missed": unknown.any(axis=1).mean(),
        "known_ambiguity": ambiguity(known).mean(),
        "unknown_ambiguity": ambiguity(unknown).mean(),
        "ideal_ambiguity": -1 / max(len(classes) - 1, 1),
    }


def judge_classifier(model: OpenSetClassifier, split: Split) -> dict[str, float]:
    model.fit(*split.train).calibrate(*split.calibration)
    return judge(model.classes_, split, model.predict_set(split.test[0]), model.predict_set(split.unknown[0]))


class OpenGate:
    """Lets everything through, which leaves plain class-conditional conformal prediction."""

    def fit(self, X: ArrayLike) -> Self:
        return self

    def anomaly_score(self, X: np.ndarray) -> np.ndarray:
        return np.zeros(len(X))


def plain_and_series(name: str, estimator: Any, split: Split, size: int) -> list[dict[str, Any]]:
    """Both kinds of conformal prediction over one fitted classifier."""
    frozen = FrozenEstimator(estimator.fit(*split.train))
    models = {
        "plain": OpenSetClassifier(frozen, OpenGate(), gate_share=0),
        "series": OpenSetClassifier(frozen),
    }
    described = {"data": name, "size": size, "examples": 2 * len(split.train[1])}
    return [
        {**described, "method": method, **judge_classifier(model, split)} for method, model in models.items()
    ]


def report_curves(runs: list[list[dict[str, Any]]], path: Path) -> None:
    """Plot ambiguity against training size to ``path``, with the table beside it."""
    results = pd.DataFrame([row for rows in runs for row in rows])
    results.to_csv(path.with_suffix(".csv"), index=False)
    means = results.groupby(["data", "method", "size"]).mean()
    print(means.groupby(["data", "method"]).tail(1).round(3).to_string())

    names = results["data"].unique()
    columns = min(len(names), 5)
    lines = -(-len(names) // columns)
    figure = Figure((max(2.2 * columns, 5.5), 1.2 + 2.2 * lines), layout="constrained")
    for place, name in enumerate(names, start=1):
        axes = figure.add_subplot(lines, columns, place, title=name, xscale="log")
        for method, colour in ("plain", "C1"), ("series", "C0"):
            curve = means.loc[name, method].set_index("examples")
            axes.plot(curve["unknown_ambiguity"], ".-", color=colour, label=f"{method}, unknown")
            axes.plot(curve["known_ambiguity"], "--", color=colour, linewidth=1, label=f"{method}, known")
        axes.plot(curve["ideal_ambiguity"], "k:", label="empty set")
        axes.tick_params(which="minor", labelbottom=False)
        ticks = curve.index[[0, -1]].round().astype(int)
        axes.set_xticks(ticks, map(str, ticks))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=max(columns, 3))
    figure.supxlabel("labelled examples, half of them for calibration", fontsize=10)
    figure.supylabel("mean ambiguity", fontsize=10)
    figure.savefig(path, dpi=90)
