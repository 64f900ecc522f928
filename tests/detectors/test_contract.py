"""What every built-in detector guarantees."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

from safeimitate.detectors import DETECTORS, KNN, OCSVM, as_detector

RNG = np.random.default_rng(0)
TRAIN, NOMINAL = RNG.normal(size=(2, 300, 5))
STRANGE = RNG.normal(size=(50, 5)) + RNG.choice([-3, 3], (50, 5))
QUERIES, LABELS = np.vstack([NOMINAL, STRANGE]), np.arange(350) >= 300


@pytest.fixture(scope="module", params=DETECTORS)
def fitted(request):
    return as_detector(DETECTORS[request.param](), seed=0).fit(TRAIN)


def refitted(detector, X):
    return as_detector(detector).fit(X)


def test_strange_rows_score_higher(fitted):
    assert roc_auc_score(LABELS, fitted.anomaly_score(QUERIES)) > 0.99


def test_units_do_not_matter(fitted):
    scale, shift = np.array([1e-200, 1e-6, 1, 1e9, 1e200]), np.array([0, 1, 1e6, 0, 0])
    scores = refitted(fitted, TRAIN * scale + shift).anomaly_score(QUERIES * scale + shift)
    assert np.corrcoef(scores, fitted.anomaly_score(QUERIES))[0, 1] > 0.999


def test_constant_columns_and_repeated_rows(fitted):
    detector = refitted(fitted, np.pad(np.repeat(TRAIN[:60], [60] + [3] * 59, axis=0), ((0, 0), (0, 1))))
    queries = np.pad(QUERIES, ((0, 0), (0, 1)))
    assert roc_auc_score(LABELS, detector.anomaly_score(queries)) > 0.95
    assert detector.anomaly_score([[0, 0, 0, 0, 0, 1e3]]) > detector.anomaly_score(queries[:300]).max()


@pytest.mark.parametrize("X", [np.ones((30, 3)), [[0.0], [1.0]], np.eye(4), TRAIN[:3]])
def test_degenerate_data_gives_finite_ordered_scores(fitted, X):
    detector = refitted(fitted, X)
    near, far = detector.anomaly_score(X), detector.anomaly_score(np.add(X, 50))
    assert np.isfinite([near, far]).all() and near.max() < far.min()


def test_a_row_scores_alone_as_in_a_batch(fitted):
    alone = [fitted.anomaly_score(row[None])[0] for row in QUERIES]
    assert np.array_equal(fitted.anomaly_score(np.tile(QUERIES, (13, 1))), np.tile(alone, 13))


def test_a_wide_row_scores_alone_as_in_a_batch(fitted):
    train, queries = np.split(np.random.default_rng(0).normal(size=(400, 71)), [330])
    detector = refitted(fitted, train)
    assert detector.anomaly_score(queries).tolist() == [detector.anomaly_score([row])[0] for row in queries]


def test_scores_keep_growing_far_outside(fitted):
    scores = fitted.anomaly_score(np.logspace(1, 17, 17)[:, None] * [1, -1, 0, 0.5, 0])
    assert np.isfinite(scores).all() and (np.diff(scores) > 0).all()


def test_rows_that_are_not_finite_or_overflow_score_infinity(fitted):
    rows = NOMINAL[:5].copy()
    rows[1:, 2] = np.nan, np.inf, -np.inf, 1e300
    assert fitted.anomaly_score(rows).tolist() == [fitted.anomaly_score(rows[:1])[0], *[np.inf] * 4]


def test_any_layout_and_number_type_is_converted(fitted):
    whole = QUERIES.round()
    for X in (
        whole.astype(">f4"),
        whole.astype(int),
        np.asfortranarray(whole),
        whole.tolist(),
        whole.astype(object),
    ):
        assert np.array_equal(fitted.anomaly_score(X), fitted.anomaly_score(whole))
    assert fitted.anomaly_score(np.empty((0, 5))).shape == (0,)


@pytest.mark.parametrize("X", [TRAIN[0], TRAIN[:, :4], TRAIN[None], [["a"] * 5], TRAIN * 1j, None])
def test_rows_of_the_wrong_kind_are_refused(fitted, X):
    with pytest.raises(ValueError, match=r"X must|X has"):
        fitted.anomaly_score(X)


def test_a_refused_fit_changes_nothing(fitted):
    before = fitted.anomaly_score(QUERIES)
    for X in TRAIN[:1], TRAIN[:, :0], np.where(TRAIN > 2, np.nan, TRAIN):
        with pytest.raises(ValueError, match=r"at least 2 rows|impute"):
            fitted.fit(X)
    assert np.array_equal(fitted.anomaly_score(QUERIES), before)
    with pytest.raises(ValueError, match="not fitted"):
        as_detector(fitted).anomaly_score(TRAIN)


@pytest.mark.parametrize("detector", [KNN(0), KNN(2.5), KNN(None), OCSVM(nu=2), OCSVM(seed=-1)])
def test_settings_are_checked(detector):
    with pytest.raises(ValueError, match=r"must be a .*number from"):
        detector.fit(TRAIN)


def test_a_restored_detector_scores_and_refits_alike(fitted):
    restored = type(fitted).from_arrays(fitted.to_arrays())
    assert restored.get_params() == fitted.get_params()
    assert np.array_equal(restored.anomaly_score(QUERIES), fitted.anomaly_score(QUERIES))
    assert np.array_equal(restored.fit(TRAIN).anomaly_score(QUERIES), fitted.anomaly_score(QUERIES))


def test_damaged_arrays_are_refused(fitted):
    arrays = fitted.to_arrays()
    for name, array in arrays.items():
        damages = [array[None], array.astype(complex), np.full(array.shape, np.nan, np.float32)]
        if not name.startswith("setting"):
            damages.append(array[..., :0])
            if array.dtype.kind in "iu":
                damages += [np.full_like(array, 10**6), np.full(array.shape, -1).astype(array.dtype)]
            elif name != "boxes":
                damages.append(array[..., :-1] if name != "quartiles" else -abs(array))
        for damage in damages:
            if name == "leaves" and damage.shape[:-1] == array.shape[:-1] and 0 < damage.size < array.size:
                continue  # a smaller index is still an index
            with pytest.raises(ValueError):
                type(fitted).from_arrays({**arrays, name: damage})
        with pytest.raises(ValueError, match=name):
            type(fitted).from_arrays({key: arrays[key] for key in arrays if key != name})


def test_flipped_bytes_are_refused_or_scored_safely(fitted):
    """With NUMBA_BOUNDSCHECK=1 and an empty cache, any stray read raises here."""
    rng, names = np.random.default_rng(0), [name for name, array in fitted.to_arrays().items() if array.size]
    for name in rng.choice(names, 100):
        arrays = fitted.to_arrays()
        raw = arrays[name].reshape(-1).view(np.uint8)
        raw[rng.integers(len(raw), size=2)] = rng.integers(256, size=2)
        try:
            restored = type(fitted).from_arrays(arrays)
        except ValueError:
            continue
        assert restored.anomaly_score(QUERIES[::50]).shape == (7,)


def test_scoring_needs_neither_scikit_learn_nor_scipy_stats(tmp_path):
    for name, make in DETECTORS.items():
        np.savez(tmp_path / name, **make().fit(TRAIN[:40]).to_arrays())
    script = """if True:
        import sys, numpy, safeimitate.conformal, safeimitate.detectors
        for name, make in safeimitate.detectors.DETECTORS.items():
            make.from_arrays(numpy.load(f"{sys.argv[1]}/{name}.npz")).anomaly_score([[0.0] * 5])
        assert not {"sklearn", "scipy.stats", "pandas"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_pixels_that_are_nearly_always_blank_do_not_drown_the_rest():
    X, y = load_digits(return_X_y=True)
    known = np.random.default_rng(0).permutation(X[y < 8])
    train, test, spread = known[:700], known[700:], known[:700].std(axis=0) + 1e-9

    def recall(score):
        return np.mean(score(X[y >= 8]) > np.quantile(score(test), 0.95))

    naive = recall(
        lambda rows: np.array([np.linalg.norm((row - train) / spread, axis=1).min() for row in rows])
    )
    assert recall(KNN(1).fit(train).anomaly_score) > max(0.7, naive + 0.2)
