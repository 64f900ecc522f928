"""What every experiment shares: its options, resumable parallel jobs, and where figures go."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import joblib
from tqdm.auto import tqdm


def parser(description: str | None, name: str) -> argparse.ArgumentParser:
    """The options of every script; a script adds its own."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--quick", action="store_true", help="a run of seconds that only checks the script")
    options.add_argument("--jobs", type=int, default=1, help="joblib workers")
    options.add_argument("--out", type=Path, default=Path("results") / name, help="tables, plots and cache")
    return options


def run_jobs(function: Callable[..., Any], jobs: Iterable[tuple], args: argparse.Namespace) -> list:
    """``function(*job)`` for each job. Finished jobs are kept under ``--out``, so a rerun resumes."""
    jobs = list(jobs)
    cached = joblib.Memory(args.out / "cache", verbose=0).cache(function)
    results = joblib.Parallel(args.jobs, return_as="generator")(joblib.delayed(cached)(*job) for job in jobs)
    return list(tqdm(results, total=len(jobs), desc=function.__name__, disable=None))
