import argparse
import importlib
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from sklearn.datasets import make_blobs

from experiments import _benchmark_sets as generator
from experiments import _uci


def test_every_benchmark_has_the_factors_it_was_asked_for():
    X, y = make_blobs(3_000, centers=[[0, 0, 0], [1.5, 0, 0]], random_state=0)
    mother, made = generator.make_mother(X, y, regression=False), []
    for seed, factors in enumerate(generator.DESIGN[::4]):
        chosen = generator.select(mother, factors, 200, np.random.default_rng(seed))
        if chosen is None:
            continue
        anomalous, (low, high) = mother.anomalous[chosen], generator.DIFFICULTY[factors.difficulty]
        assert len(set(chosen)) == len(chosen) and anomalous.sum() >= 2
        assert low <= mother.difficulty[chosen].mean() < high
        if factors.frequency != "free":
            assert anomalous.mean() == pytest.approx(factors.frequency, rel=0.05)
        if factors.clusteredness != "free":
            clustered = generator.clusteredness(mother.rows[chosen], anomalous) > 0
            assert clustered == (factors.clusteredness == "clustered")
        made.append(factors)
    assert len(made) > 50
    assert {factors.difficulty for factors in made} == set(generator.DIFFICULTY)
    assert 0.001 not in {factors.frequency for factors in made}  # two anomalies would need 1,998 nominal rows


@pytest.mark.parametrize("ratio", [1.0, 1.2, 2.0])
def test_irrelevant_columns_stretch_distances_by_the_ratio(ratio):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 20))
    wide = generator.add_irrelevant(rows, ratio, rng)
    assert pdist(wide).mean() / pdist(rows).mean() == pytest.approx(ratio, abs=0.04)
    assert np.array_equal(wide[:, :20], rows) and np.isin(wide, rows).all()


def test_confusable_classes_go_to_opposite_sides():
    X, y = make_blobs([100, 100, 100], centers=[[0, 0], [2, 0], [4, 0]], random_state=0)
    assert np.array_equal(generator.split_by_confusion(X, y, 0), y == 1)


@pytest.mark.parametrize("name", ["fault", "communities", "concrete"])
def test_labels_are_the_authors(shared, name):
    X, target = _uci.load(shared / "data/uci" / f"{name}.csv.gz")
    mother = generator.make_mother(X, target, regression=name != "fault")
    theirs = pd.read_csv(shared / "data/uci/emmott_reference" / f"{name}.csv.gz")
    assert np.array_equal(mother.anomalous, theirs["ground.truth"] == "anomaly")
    if name == "communities":
        assert np.corrcoef(mother.difficulty, theirs["diff.score"])[0, 1] > 0.8


def test_the_expected_average_precision_is_exact():
    benchmark = importlib.import_module("experiments.anomaly_benchmark")
    every_ranking = [np.mean(np.arange(1, 4) / ranks) for ranks in combinations(range(1, 9), 3)]
    assert benchmark.expected_average_precision(3, 8) == pytest.approx(np.mean(every_ranking))


def test_downloads_are_cleaned_kept_and_skipped_where_uci_has_none(tmp_path, monkeypatch, capsys):
    client, asked = pytest.importorskip("ucimlrepo"), []

    def fetch(id):
        asked.append(id)
        if id == 224:
            raise client.fetch.DatasetNotFoundError("not available for import")
        if id == 1:
            raise ConnectionError("Error connecting to server")
        features = pd.DataFrame({"a": [1, 2], "text": ["x", "?"], "gaps": [1, np.nan]})
        return SimpleNamespace(
            data=SimpleNamespace(features=features, targets=pd.DataFrame({"P": [0, 1], "Q": [1, 0]}))
        )

    monkeypatch.setattr(client, "fetch_ucirepo", fetch)
    args = argparse.Namespace(data=None, sets=None, out=tmp_path)
    assert list(_uci.locate(args, ["fault", "gas", "yearp"])) == ["fault"]
    X, y = _uci.load(_uci.locate(args, ["fault"])["fault"])
    assert (X.tolist(), y.tolist(), asked) == ([[1], [2]], ["Q", "P"], [198, 224])
    assert "Skipping gas" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="--data"):
        _uci.locate(args, ["abalone"])


def test_a_folder_must_hold_every_set_but_year_prediction(tmp_path):
    rng = np.random.default_rng(0)
    pd.DataFrame({"a": rng.random(200), "target": rng.integers(1950, 2010, 200)}).to_csv(
        tmp_path / "yearp.csv"
    )
    args = argparse.Namespace(data=tmp_path, sets=None, out=tmp_path)
    mother, plans = generator.plan_benchmarks(_uci.locate(args, ["yearp"])["yearp"], 3, 100)
    assert len(plans) == 3 and 0.45 < mother.anomalous.mean() < 0.55
    with pytest.raises(SystemExit, match=r"no wine\.csv"):
        _uci.locate(args, ["wine"])
