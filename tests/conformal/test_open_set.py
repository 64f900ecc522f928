import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import neighbors
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits, make_blobs
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OutputCodeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from safeimitate.conformal import OpenSetClassifier, ambiguity
from safeimitate.detectors import DETECTORS, KNN, IsolationForest

X, Y = make_blobs(900, centers=[[0, 0], [8, 0], [0, 8]], random_state=0)
FAR = np.array([[60.0, 0.0], [-20.0, -20.0]])


def ready(estimator=None, detector=None, X=X, y=Y, **options):
    model = OpenSetClassifier(LogisticRegression() if estimator is None else estimator, detector, **options)
    return model.fit(X[:300], y[:300]).calibrate(X[300:600], y[300:600])


def assert_works(model, X=X, y=Y, far=FAR):
    sets = model.predict_set(X[600:])
    assert sets.dtype == bool
    assert sets[model.classes_ == np.asarray(y[600:])[:, None]].mean() > 0.9
    assert sets.sum(axis=1).mean() < 1.2
    assert not model.predict_set(far).any()


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), LogisticRegression()),
        FrozenEstimator(LogisticRegression().fit(X[:300], Y[:300])),
        FrozenEstimator(make_pipeline(StandardScaler(), "passthrough", SVC()).fit(X[:300], Y[:300])),
        GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1, 2]}, cv=2),
        SVC(decision_function_shape="ovo"),
        OutputCodeClassifier(LogisticRegression(), code_size=4, random_state=0),
    ],
)
def test_any_classifier(estimator):
    assert_works(ready(estimator))


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_conventions():
    check_estimator(OpenSetClassifier(LogisticRegression()))


def test_a_small_unusual_class_of_real_data_is_not_shut_out(shared):
    table, covered = pd.read_csv(shared / "data/uci/pageblocks.csv.gz"), []
    for seed in range(5):
        rows = table.sample(frac=1, random_state=seed)
        y, X = rows.pop("target").to_numpy(), rows.to_numpy()
        model = OpenSetClassifier(RandomForestClassifier(10), random_state=seed).fit(X[:1_800], y[:1_800])
        sets = model.calibrate(X[1_800:3_800], y[1_800:3_800]).predict_set(X[3_800:])
        covered.append([sets[y[3_800:] == label, label - 1].mean() for label in model.classes_])
    assert np.mean(covered, axis=0).min() > 0.88  # three standard errors for a class of about 100


def test_a_binary_margin_has_the_right_sign():
    assert_works(ready(RidgeClassifier(), y=Y == 1), y=Y == 1)


@pytest.mark.parametrize(
    "detector", [*(make() for make in DETECTORS.values()), neighbors.LocalOutlierFactor()]
)
def test_any_gate(detector):
    assert_works(ready(detector=detector, random_state=0))


@pytest.mark.parametrize(
    "y",
    [
        np.array(["b", "c", "a"])[Y],
        (10 - 3 * Y).tolist(),
        pd.Series(Y).map("zyx".__getitem__).astype("category"),
    ],
)
def test_any_labels(y):
    model = ready(y=y)
    assert_works(model, y=y)
    assert model.score(X, y) > 0.99


def test_data_frames_keep_their_column_names():
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = ready(X=frame)
    assert_works(model, frame, far=pd.DataFrame(FAR, columns=["a", "b"]))
    with pytest.raises(ValueError, match="feature names"):
        model.predict_set(frame[["b", "a"]])


def test_a_pipeline_encodes_text_and_gaps_for_the_gate():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": np.where(Y == 0, "on", "off")})
    frame.loc[::97, "a"] = np.nan
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), (SimpleImputer(), ["a", "b"]))
    assert_works(ready(make_pipeline(columns, SVC()), X=frame), frame, far=frame[1:3].assign(b=-90.0))


def test_sparse_features_of_raw_text():
    texts = [f"{['red fox', 'blue jay', 'grey owl'][y]} w{i % 7}" for i, y in enumerate(Y)]
    assert_works(ready(make_pipeline(CountVectorizer(), SVC()), X=texts), texts, far=["red jay owl owl"])


def test_unknown_digits_are_caught_better_than_without_the_gate():
    X, y = load_digits(return_X_y=True)
    known = np.random.default_rng(0).permutation(np.flatnonzero(y < 8))
    train, calibration = known[:700], known[700:]
    forest = FrozenEstimator(RandomForestClassifier(50, random_state=0).fit(X[train], y[train]))
    models = (OpenSetClassifier(forest, gate_share=share).fit(X[train], y[train]) for share in (0.75, 0))
    gated, plain = (
        m.calibrate(X[calibration], y[calibration]).predict_set(X[y >= 8]).any(1).mean() for m in models
    )
    assert gated < min(0.3, 0.6 * plain)


def test_sets_are_the_p_values_above_alpha_and_shrink_as_it_grows():
    strict, loose = ready(), ready(alpha=0.3)
    assert np.array_equal(strict.predict_p(X) > 0.05, strict.predict_set(X))
    assert np.array_equal(strict.predict_p(X) > 0.3, loose.predict_set(X))
    assert np.array_equal(strict.ambiguity(X), ambiguity(strict.predict_set(X)))
    assert strict.ambiguity(FAR).tolist() == [-0.5, -0.5]


@pytest.mark.parametrize("gate_share", [0, 0.75, 1])
@pytest.mark.parametrize("counts", [(25, 45, 30), (90, 45, 3), (90, 90, 90)])
def test_sets_agree_with_p_values_whichever_stages_run(gate_share, counts):
    chosen = 300 + np.concatenate([np.flatnonzero(Y[300:] == code)[:n] for code, n in enumerate(counts)])
    model = ready(gate_share=gate_share).calibrate(X[chosen], Y[chosen])
    rows = np.vstack([X, 1.5 * X, FAR])
    assert np.array_equal(model.predict_p(rows) > 0.05, model.predict_set(rows))


@pytest.mark.parametrize("examples", [0, 3])
def test_a_rare_class_stays_in_every_set_but_unknowns_are_still_caught(examples):
    chosen = 300 + np.concatenate([np.flatnonzero(Y[300:] < 2), np.flatnonzero(Y[300:] == 2)[:examples]])
    model = ready().calibrate(X[chosen], Y[chosen])
    sets = model.predict_set(X)
    assert model.rare_classes_.tolist() == [2]
    assert np.array_equal(sets[:, 2], sets.any(axis=1))
    assert sets[Y == 2, 2].mean() > 0.9
    assert not model.predict_set(FAR).any()
    assert "but [2], which are too rare" in model.guarantee


def test_rows_that_are_not_finite_get_empty_sets():
    model = ready(RandomForestClassifier(10))
    assert model.predict_set([[np.nan, 0], [0, 0], [1e300, 0]]).sum(axis=1).tolist() == [0, 1, 0]
    assert model.predict_set(np.empty((0, 2))).shape == (0, 3)
    nullable = pd.DataFrame([[pd.NA, 0], [0, 0]], dtype="Float64")
    assert model.predict_set(nullable).sum(axis=1).tolist() == [0, 1]


def test_one_seed_fixes_everything_and_the_arguments_stay_untouched():
    forest, gate = RandomForestClassifier(5), IsolationForest(10)
    first = ready(forest, gate, random_state=1)
    again = clone(first).fit(X[:300], Y[:300]).calibrate(X[300:600], Y[300:600])
    for other in again, pickle.loads(pickle.dumps(first)):
        assert np.array_equal(first.predict_p(X), other.predict_p(X))
    assert not np.array_equal(first.predict_p(X), ready(forest, gate, random_state=2).predict_p(X))
    assert (forest.random_state, gate.seed, hasattr(forest, "classes_")) == (None, None, False)
    assert OpenSetClassifier(forest, KNN()).set_params(detector__k=3).detector.k == 3


def test_calls_out_of_order_say_what_is_missing():
    with pytest.raises(NotFittedError, match="fit"):
        OpenSetClassifier(LogisticRegression()).calibrate(X, Y)
    with pytest.raises(NotFittedError, match="call calibrate"):
        ready().fit(X, Y).predict_set(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.calibrate(X[600:610], Y[600:610]), "at least 19 calibration examples, got 10"),
        (lambda model: model.calibrate(X[:200], Y[:200]), "given to fit"),
        (lambda model: model.calibrate(X[600:], Y[600:] + 1), "holds 3"),
        (lambda model: model.calibrate(X[600:] * np.nan, Y[600:]), "NaN"),
        (lambda model: model.calibrate(X[600:, :1], Y[600:]), "features"),
        (lambda model: model.fit(X, Y[:5]), "inconsistent"),
        (lambda model: model.predict_set(X[0]), "For one sample"),
        (lambda model: model.set_params(alpha=5).fit(X, Y), "alpha"),
        (lambda model: model.set_params(gate_share=2).fit(X, Y), "gate_share"),
        (lambda model: model.set_params(estimator=LinearRegression()).fit(X, Y), "must be a classifier"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(call, message):
    model = ready()
    before = model.predict_set(X)
    with pytest.raises(ValueError, match=message):
        call(model)
    assert np.array_equal(model.predict_set(X), before)


def test_sets_are_the_classes_whose_p_value_is_above_their_level():
    model, rows = ready(RandomForestClassifier(10)), np.random.default_rng(0).normal(X[:500], 2)
    p, sets = model.predict_p(rows), model.predict_set(rows)
    levels = np.floor(0.05 * (model.calibration_counts_ + 1)) / (model.calibration_counts_ + 1)
    assert np.array_equal(sets, p > levels) and 0.05 < sets.mean() < 0.9
