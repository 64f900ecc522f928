"""Kittler and Zor's figures 1 to 7, and how much estimation noise moves each of the three measures.

The paper leaves two things open. Pairs are drawn here uniformly on the simplex (--sampler normalised divides
uniform numbers by their sum instead). Noise is folded at 0 and 1 class by class, as in equation 6 with its
first case read as "0 for η < -P", and the result is divided by its sum, which meets equations 4 and 5.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from safeimitate.incongruence import bayesian_surprise, delta_max, delta_star

from ._common import parser, run_jobs

SIGMA = 0.1
EDGES = np.linspace(0, 1, 101)
CENTRES = (EDGES[1:] + EDGES[:-1]) / 2
NOISE_FREE = {"agreement": (0.1, 0.2, 0.3), "disagreement": (0.2, 0.3, 0.5, 0.7, 0.8)}
FIGURES_3_TO_5 = [("agreement", 0.2), ("disagreement", 0.2), ("disagreement", 0.7)]
MEASURES = {"Δmax": delta_max, "Δ*": delta_star, "Bayesian surprise": bayesian_surprise}


def fold(values: np.ndarray) -> np.ndarray:
    """Mirror at 0 and at 1."""
    return 1 - np.abs(1 - np.abs(values) % 2)


def corrupt(probabilities: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    noisy = fold(probabilities + rng.normal(0, sigma, probabilities.shape))
    return noisy / noisy.sum(axis=-1, keepdims=True)


def shares(values: np.ndarray) -> np.ndarray:
    return np.histogram(values, EDGES)[0] / len(values)


def sensitivity(pairs: np.ndarray, rng: np.random.Generator) -> list[dict[str, Any]]:
    """The measures have different ranges, so errors count in units of each one's own spread."""
    records = []
    clean = {name: measure(*pairs) for name, measure in MEASURES.items()}
    for sigma in (0.01, 0.02, 0.05, 0.1, 0.2):
        noisy_pairs = corrupt(pairs, sigma, rng)
        for name, measure in MEASURES.items():
            noisy = measure(*noisy_pairs)
            error = np.sqrt(np.mean((noisy - clean[name]) ** 2)) / clean[name].std()
            order = stats.spearmanr(clean[name], noisy).statistic
            records.append(
                {"sigma": sigma, "measure": name, "relative_error": error, "rank_correlation": order}
            )
    return records


def simulate(classes: int, count: int, sampler: str) -> dict[Any, Any]:
    rng = np.random.default_rng(classes)
    pairs = (rng.standard_exponential if sampler == "simplex" else rng.random)((2, count, classes))
    pairs /= pairs.sum(axis=-1, keepdims=True)
    delta, agree = delta_max(*pairs), np.equal(*pairs.argmax(axis=-1))
    cases = {"agreement": agree, "disagreement": ~agree, "all": np.ones(count, bool)}
    found: dict[Any, Any] = {case: shares(delta[chosen]) for case, chosen in cases.items()}
    found["highest in agreement"] = delta[agree].max()
    for case, values in NOISE_FREE.items():
        for value in values:
            near = np.flatnonzero(cases[case] & (np.abs(delta - value) < 0.005))
            if not len(near):
                continue
            draws = [rng.choice(near, count // 10), *(np.full(count // 50, one) for one in near[:10])]
            pooled, *single = (shares(delta_max(*corrupt(pairs[:, drawn], SIGMA, rng))) for drawn in draws)
            found[case, value] = {"pairs": len(near), "pooled": pooled, "single": single}
    found["sensitivity"] = sensitivity(pairs[:, : count // 5], rng)
    return found


def upper_tail(pooled: np.ndarray) -> np.ndarray:
    """The share above each of ``EDGES[:-1]``."""
    return pooled[::-1].cumsum()[::-1]


def plot_densities(found: dict[int, dict], path: Path) -> None:
    figure = Figure((10, 5), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False)[:, 0]
    for axes, case in zip(top.subplots(1, 3), ("agreement", "disagreement", "all"), strict=True):
        for classes, style in (3, "--"), (6, "-"):
            axes.plot(CENTRES, 100 * found[classes][case], style, label=f"{classes} classes")
        axes.set(title=f"Figure 1: {case}", xlabel="Δmax", ylabel="density")
    axes.legend()
    noise, true = np.linspace(-0.4, 0.4, 401), 0.1
    gaussian = stats.norm(0, SIGMA).pdf
    folded = np.where(noise >= -true, gaussian(noise) + gaussian(-2 * true - noise), 0)
    drawn = fold(true + np.random.default_rng(0).normal(0, SIGMA, 100_000))
    for axes, shift, label in zip(
        bottom.subplots(1, 2), (0, true), ("noise η", "estimate P + η"), strict=True
    ):
        axes.bar(CENTRES - true + shift, 100 * shares(drawn), 0.01, color="0.85", label="simulated")
        axes.plot(noise + shift, gaussian(noise), linewidth=0.8, label="Gaussian")
        axes.plot(noise + shift, folded, linewidth=2, label="equation 6")
        axes.set(title="Figure 2: P = 0.1, σ = 0.1", xlabel=label, xlim=(shift - 0.4, shift + 0.4))
    axes.legend()
    figure.savefig(path, dpi=90)


def plot_noisy(found: dict[int, dict], path: Path) -> None:
    figure = Figure((10, 5), layout="constrained")
    for line, classes in zip(figure.subplots(2, 3, sharex=True), found, strict=True):
        for number, (axes, (case, value)) in enumerate(zip(line, FIGURES_3_TO_5, strict=True), start=3):
            if curves := found[classes].get((case, value)):
                axes.plot(CENTRES, 100 * np.transpose(curves["single"]), color="0.7", linewidth=0.6)
                axes.plot(CENTRES, 100 * curves["pooled"])
            axes.set_title(f"Figure {number}: {case}, Δmax = {value}, {classes} classes", fontsize=9)
    figure.supxlabel("noisy Δmax: ten single pairs (grey) and all pairs pooled", fontsize=10)
    figure.supylabel("density", fontsize=10)
    figure.savefig(path, dpi=90)


def plot_tails(found: dict[int, dict], errors: pd.DataFrame, path: Path) -> None:
    figure = Figure((10, 5), layout="constrained")
    for number, (line, classes) in enumerate(zip(figure.subplots(2, 3), found, strict=True), start=6):
        for axes, (case, values) in zip(line[:2], NOISE_FREE.items(), strict=True):
            for value in values:
                if curves := found[classes].get((case, value)):
                    axes.plot(EDGES[:-1], upper_tail(curves["pooled"]), label=f"Δmax = {value}")
            axes.set(
                title=f"Figure {number}: {case}, {classes} classes", xlabel="threshold", ylabel="upper tail"
            )
        table = errors[errors["classes"] == classes].pivot_table("relative_error", "sigma", "measure")
        line[2].plot(table, ".-", label=list(table))
        line[2].set(title=f"Sensitivity, {classes} classes", xlabel="σ", ylabel="RMS error / spread")
        for axes in line:
            axes.legend(fontsize=8)
    figure.savefig(path, dpi=90)


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__, "incongruence_measures")
    options.add_argument("--sampler", choices=["simplex", "normalised"], default="simplex")
    args = options.parse_args(argv)
    jobs = [(classes, 20_000 if args.quick else 10**6, args.sampler) for classes in (3, 6)]
    found = dict(zip((3, 6), run_jobs(simulate, jobs, args), strict=True))

    errors = pd.DataFrame([{"classes": m, **row} for m in found for row in found[m]["sensitivity"]])
    tails = pd.DataFrame(
        {"classes": m, "case": key[0], "delta_max": key[1], "pairs": curves["pairs"]}
        | {f"above_0.{tenth}": upper_tail(curves["pooled"])[10 * tenth] for tenth in range(1, 9)}
        for m in found
        for key, curves in found[m].items()
        if isinstance(key, tuple)
    )
    for m in found:
        highest, high = found[m]["highest in agreement"], upper_tail(found[m]["disagreement"])[50]
        print(f"{m} classes: in agreement at most {highest:.3f}; in disagreement {high:.3f} lie above 0.5")
    for name, table in ("tails", tails), ("sensitivity", errors):
        table.to_csv(args.out / f"{name}.csv", index=False)
        print(f"\n{table.round(3).to_string(index=False)}")
    plot_densities(found, args.out / "incongruence-densities.png")
    plot_noisy(found, args.out / "incongruence-noise.png")
    plot_tails(found, errors, args.out / "incongruence-tails.png")


if __name__ == "__main__":
    main()
