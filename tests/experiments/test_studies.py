"""The quick mode of each study of the two papers."""

import importlib

import numpy as np
import pandas as pd
import pytest
from scipy import stats


@pytest.fixture
def run(tmp_path):
    def run(name, table, *options):
        importlib.import_module(f"experiments.{name}").main(
            ["--quick", "--out", str(tmp_path), *map(str, options)]
        )
        return pd.read_csv(tmp_path / f"{table}.csv")

    return run


@pytest.fixture
def uci(shared):
    return "--data", shared / "data/uci"


def test_incongruence_measures(run, tmp_path):
    tails = run("incongruence_measures", "tails").set_index(["classes", "case", "delta_max"])
    assert (
        tails.loc[(3, "agreement", 0.2), "above_0.7"]
        < 0.1
        < 0.8
        < tails.loc[(3, "disagreement", 0.8), "above_0.5"]
    )
    errors = pd.read_csv(tmp_path / "sensitivity.csv").pivot_table("relative_error", "sigma", "measure")
    assert (errors.diff()[1:] > 0).all(axis=None)
    assert len(list(tmp_path.glob("*.png"))) == 3


def test_the_noise_follows_equations_4_to_6():
    study, rng = importlib.import_module("experiments.incongruence_measures"), np.random.default_rng(0)
    assert (
        stats.kstest(study.fold(rng.normal(0.1, 0.1, 5_000)), stats.foldnorm(1, scale=0.1).cdf).pvalue > 1e-3
    )
    assert study.fold(np.array([1.25, 0.5])).tolist() == [0.75, 0.5]
    noisy = study.corrupt(np.tile([0.0, 0.05, 0.95], (100, 1)), 0.1, rng)
    assert np.allclose(noisy.sum(axis=1), 1) and noisy.min() >= 0


@pytest.mark.parametrize("name", ["open_set_forest", "open_set_images"])
def test_the_gate_lowers_the_ambiguity_of_unknowns(run, uci, tmp_path, name):
    results = run(name, name.replace("_", "-"), *uci)
    largest = results[results["size"] == 800].set_index("method")
    assert largest.loc["series", "unknown_ambiguity"] < largest.loc["plain", "unknown_ambiguity"]
    assert results["coverage"].min() > 0.9
    assert len(list(tmp_path.glob("*.png"))) == 1


def test_a_folder_of_images(run, tmp_path):
    image, rng = pytest.importorskip("PIL.Image"), np.random.default_rng(0)
    for channel, name in enumerate(["red", "green", "blue"]):
        (tmp_path / "pictures" / name).mkdir(parents=True)
        for number in range(80):
            pixels = rng.integers(0, 60, (10, 14, 3)) + 190 * np.eye(3, dtype=int)[channel]
            image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "pictures" / name / f"{number}.png")
    results = run(
        "open_set_images",
        "open-set-images",
        "--images",
        tmp_path / "pictures",
        "--novel",
        "blue",
        "--side",
        8,
    )
    assert results.loc[results["method"] == "series", "missed"].max() == 0


def test_open_set_comparison(run, uci):
    results = run("open_set_comparison", "comparison", *uci).set_index("method")
    for peer in "MAPIE", "crepes", "crepes by class":
        assert 0 <= results.loc["ours", "coverage"] - results.loc[peer, "coverage"] < 0.02
        assert results.loc["ours", "missed"] < results.loc[peer, "missed"]


def test_anomaly_benchmark_runs_and_resumes(run, uci, tmp_path):
    results = run("anomaly_benchmark", "benchmarks", *uci)
    assert results.groupby(["mother", "seed"]).size().tolist() == [8] * 20
    np.testing.assert_allclose(results["auc"], 1 / (1 + np.exp(-results["logit_auc"])))
    assert results["auc"].mean() > 0.55
    assert pd.read_csv(tmp_path / "anova.csv")["F"].notna().sum() == 2 * 6
    assert pd.read_csv(tmp_path / "generator.csv", index_col=0).loc["concrete", "same_labels"] == 1
    assert run("anomaly_benchmark", "benchmarks", *uci).equals(results)  # the timings too: nothing was redone


def test_detector_quality(run, uci):
    results = run("detector_quality", "auc", *uci).dropna()
    assert results["detector"].nunique() == 8
    assert results["ours"].mean() > results["pyod"].mean() - 0.02 > 0.5


def test_detector_speed(run):
    results = run("detector_speed", "speed")
    assert len(results) == 9 * 4 + 2
    np.testing.assert_allclose(results["speedup"] * results["ours_us"], results["peer_us"])
