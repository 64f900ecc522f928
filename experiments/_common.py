"""What every experiment shares: its options, resumable parallel jobs, and where figures go."""

import argparse
import inspect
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


def _run(key: str, function: Callable[..., Any], job: tuple) -> Any:
    return function(*job)


def run_jobs(function: Callable[..., Any], jobs: Iterable[tuple], args: argparse.Namespace) -> list:
    """``function(*job)`` for each job. Finished jobs are kept under ``--out``, so a rerun resumes."""
    cached = joblib.Memory(args.out / "cache", verbose=0).cache(_run, ignore=["function", "job"])
    # Hashed here, since a worker cannot hash a type that the running script defines.
    source = inspect.getsource(function)
    calls = [joblib.delayed(cached)(joblib.hash((source, job)), function, job) for job in jobs]
    results = joblib.Parallel(args.jobs, return_as="generator")(calls)
    return list(tqdm(results, total=len(calls), desc=function.__name__, disable=None))
