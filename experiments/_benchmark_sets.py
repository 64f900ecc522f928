"""Emmott et al.'s generator (arXiv 1503.01158): from a labelled data set to anomaly benchmarks."""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.spatial.distance import pdist
from sklearn.ensemble import RandomForestClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from . import _uci

REPLICATES = 5
FREE = "free"
DIFFICULTY = {
    FREE: (0, np.inf),
    "0-1/6": (0, 1 / 6),
    "1/6-1/3": (1 / 6, 1 / 3),
    "1/3-1/2": (1 / 3, 1 / 2),
    "1/2-1": (1 / 2, 1),
}


class Factors(NamedTuple):
    frequency: float | str
    difficulty: str
    clusteredness: str
    irrelevance: float


FREQUENCIES: list[float | str] = [FREE, 0.001, 0.005, 0.01, 0.05, 0.1]
CLUSTEREDNESS = [FREE, "scattered", "clustered"]
IRRELEVANCE = [1.0, 1.2, 1.5, 2.0]
DESIGN = [
    Factors(*levels) for levels in itertools.product(FREQUENCIES, DIFFICULTY, CLUSTEREDNESS, IRRELEVANCE)
]


class Mother(NamedTuple):
    rows: np.ndarray
    anomalous: np.ndarray
    difficulty: np.ndarray


def standardised(X: np.ndarray) -> np.ndarray:
    X = X[:, np.ptp(X, axis=0) > 0]
    return (X - X.mean(axis=0)) / X.std(axis=0)


def _total_variance(rows: np.ndarray) -> float:
    return float(rows.var(axis=0).sum())


def split_at_median(rows: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Which rows of a regression set are anomalous: the half with the larger total variance."""
    median = np.median(target)
    upper = min(target > median, target >= median, key=lambda half: abs(half.mean() - 0.5))
    return upper if _total_variance(rows[upper]) > _total_variance(rows[~upper]) else ~upper


def split_by_confusion(rows: np.ndarray, target: np.ndarray, seed: int) -> np.ndarray:
    """Which rows of a multiclass set are anomalous: classes that a forest confuses go to opposite sides."""
    classes, codes = np.unique(target, return_inverse=True)
    forest = RandomForestClassifier(oob_score=True, max_samples=min(len(rows), 5_000), random_state=seed)
    confusion = np.eye(len(classes))[codes].T @ forest.fit(rows, codes).oob_decision_function_
    edges = np.triu(confusion + confusion.T + 1e-9, k=1)  # classes never confused still join the tree
    depth = shortest_path(minimum_spanning_tree(-edges) != 0, directed=False, unweighted=True, indices=0)
    side = (depth % 2 == 1)[codes]
    return side if side.mean() < 0.5 else ~side


def point_difficulty(rows: np.ndarray, anomalous: np.ndarray, seed: int, landmarks: int = 300) -> np.ndarray:
    """Each row's wrong-class probability under RBF kernel logistic regression, on Nyström features."""
    order = np.random.default_rng(seed).permutation(len(rows))
    tuning, checking = np.array_split(order[:3_000], [2 * min(len(rows), 3_000) // 3])

    def fitted(C: float, features: np.ndarray, chosen: np.ndarray) -> LogisticRegression:
        return LogisticRegression(C=C, solver="newton-cholesky").fit(features[chosen], anomalous[chosen])

    trials = []
    for gamma in np.array([0.1, 0.4, 1.6]) / rows.shape[1]:
        features = Nystroem(
            gamma=gamma, n_components=min(landmarks, len(rows)), random_state=seed
        ).fit_transform(rows)
        for C in (1.0, 10.0, 100.0, 1000.0):
            predicted = fitted(C, features, tuning).predict_proba(features[checking])
            trials.append((log_loss(anomalous[checking], predicted, labels=[False, True]), C, features))
    _, C, features = min(trials, key=lambda trial: trial[0])
    return np.abs(anomalous - fitted(C, features, order[:10_000]).predict_proba(features)[:, 1])


def make_mother(X: np.ndarray, target: np.ndarray, regression: bool, seed: int = 0) -> Mother:
    kept = np.sort(
        np.random.default_rng(seed).permutation(len(X))[:100_000]
    )  # only Year Prediction is larger
    rows, target = standardised(X[kept]), target[kept]
    anomalous = split_at_median(rows, target) if regression else split_by_confusion(rows, target, seed)
    return Mother(rows, anomalous, point_difficulty(rows, anomalous, seed))


def clusteredness(rows: np.ndarray, anomalous: np.ndarray) -> float:
    return float(np.log(_total_variance(rows[~anomalous]) / max(_total_variance(rows[anomalous]), 1e-12)))


def _draw(
    difficulty: np.ndarray, count: int, low: float, high: float, rng: np.random.Generator
) -> np.ndarray:
    """``count`` positions at random, leaning on difficulty just enough to bring their mean into range."""
    noise = rng.gumbel(size=len(difficulty))
    lean = 1 if difficulty[np.argsort(-noise)[:count]].mean() < low else -1
    for strength in (0, *np.geomspace(0.25, 1e4, 40)):
        chosen = np.argpartition(-noise - lean * strength * difficulty, count - 1)[:count]
        if low <= difficulty[chosen].mean() < high:
            break
    return chosen


def _grow(rows: np.ndarray, count: int, clustered: bool, rng: np.random.Generator) -> np.ndarray:
    """Greedily add the row nearest to, or farthest from, the mean of those chosen so far."""
    chosen, norms = [int(rng.integers(len(rows)))], (rows**2).sum(axis=1)
    while len(chosen) < count:
        distance = norms - 2 * rows @ rows[chosen].mean(axis=0)
        distance[chosen] = np.nan
        chosen.append(int(np.nanargmin(distance) if clustered else np.nanargmax(distance)))
    return np.array(chosen)


def _counts(mother: Mother, frequency: float | str, max_points: int) -> tuple[int, int]:
    """The numbers of nominal and anomalous rows. The cap gives way to leave room for two anomalies."""
    share = mother.anomalous.mean() if frequency == FREE else float(frequency)
    available = min((~mother.anomalous).sum() / (1 - share), mother.anomalous.sum() / share)
    total = int(min(max(max_points, np.ceil(2 / share)), available) + 1e-9)
    anomalies = int(total * share + 1e-9)
    return min(total - anomalies, (~mother.anomalous).sum()), anomalies


def select(mother: Mother, factors: Factors, max_points: int, rng: np.random.Generator) -> np.ndarray | None:
    """The rows of one benchmark, as positions in the mother set; None if the factors cannot be met."""
    nominals, anomalies = _counts(mother, factors.frequency, max_points)
    if anomalies < 2:
        return None
    low, high = DIFFICULTY[factors.difficulty]
    normal, odd = np.flatnonzero(~mother.anomalous), np.flatnonzero(mother.anomalous)
    normal = normal[_draw(mother.difficulty[normal], nominals, low, high, rng)]
    # A shortlist four times too long leaves the greedy choice room without undoing the difficulty.
    shortlist = anomalies if factors.clusteredness == FREE else min(4 * anomalies, len(odd))
    odd = odd[_draw(mother.difficulty[odd], shortlist, low, high, rng)]
    if factors.clusteredness != FREE:
        odd = odd[_grow(mother.rows[odd], anomalies, factors.clusteredness == "clustered", rng)]
    chosen = rng.permutation(np.concatenate([normal, odd]))
    measured = clusteredness(mother.rows[chosen], mother.anomalous[chosen])
    wrong_sign = factors.clusteredness == ("scattered" if measured >= 0 else "clustered")
    return None if wrong_sign or not low <= mother.difficulty[chosen].mean() < high else chosen


def add_irrelevant(rows: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Append permuted copies of columns until the mean distance between rows has grown by ``ratio``."""
    columns, squares = [rows], pdist(rows[:150], "sqeuclidean")
    wanted = ratio * np.sqrt(squares).mean()
    while np.sqrt(squares).mean() < wanted:
        columns.append(rng.permutation(rows[:, [rng.integers(rows.shape[1])]]))
        squares += pdist(columns[-1][:150], "sqeuclidean")
    return np.hstack(columns)


class Plan(NamedTuple):
    """One benchmark, before its rows are copied out of the mother set."""

    factors: Factors
    seed: int
    chosen: np.ndarray

    def build(self, mother: Mother) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([self.seed, 1])
        rows = add_irrelevant(mother.rows[self.chosen], self.factors.irrelevance, rng)
        return rows, mother.anomalous[self.chosen]


def plan_benchmarks(path: Path, count: int, max_points: int) -> tuple[Mother, list[Plan]]:
    """A uniform sample of ``count`` of the feasible (factors, replicate) cells of one data set."""
    name = path.name.split(".")[0]
    X, target = _uci.load(path)
    mother = make_mother(X, target, regression=name not in _uci.MULTICLASS)
    seeds = np.random.default_rng(list(name.encode())).permutation(len(DESIGN) * REPLICATES).tolist()
    plans: list[Plan] = []
    for seed in seeds:
        factors = DESIGN[seed % len(DESIGN)]
        chosen = select(mother, factors, max_points, np.random.default_rng(seed))
        if chosen is not None:
            plans.append(Plan(factors, seed, chosen))
        if len(plans) == count:
            break
    return mother, plans
