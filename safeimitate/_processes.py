"""Shares out the compiling of a new install among short-lived processes.

joblib would serve, but a deployed monitor must not import it, and its workers would outlive their use.
"""

import contextlib
import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

_MOST = 4  # processes; the longest job takes a quarter of the time or more
# An orderly exit would spend time on freeing what the compiler made.
_SERVE = "import os, pickle, sys; work, *given = pickle.load(sys.stdin.buffer); work(*given); os._exit(0)"


def _cores() -> int:
    """Those to use. A worker of a vector environment has siblings that use the others."""
    plain = Path(sys.executable or "").name.lower().startswith("python") and not hasattr(sys, "frozen")
    if not plain or multiprocessing.parent_process() is not None:
        return 1
    return min(
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, _MOST
    )


def _work(function: Callable[..., None], jobs: Sequence[tuple], claims: str) -> None:
    """Do the jobs that no other process has claimed. Only one can make a folder."""
    for index, arguments in enumerate(jobs):
        try:
            os.mkdir(os.path.join(claims, str(index)))
        except OSError:
            continue
        function(*arguments)


def _stop(process: subprocess.Popen) -> None:
    process.kill()
    process.wait()


def shared_out(function: Callable[..., None], jobs: Sequence[tuple]) -> None:
    """Try to call ``function`` with each job's arguments, in whichever process is free. Give long ones first.

    It is to fill a cache, so what is left undone is no error.
    """
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path)}
    command, quiet, workers = [sys.executable, "-P", "-c", _SERVE], subprocess.DEVNULL, []
    with contextlib.ExitStack() as stack:
        try:
            claims = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        except OSError:
            return
        for _ in range(min(_cores(), len(jobs)) - 1):
            with contextlib.suppress(OSError):
                worker = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env=environment
                )
                stack.callback(_stop, worker)
                workers.append(worker)
                with worker.stdin as pipe:  # type: ignore[union-attr]
                    pickle.dump((_work, function, jobs, claims), pipe)
        _work(function, jobs, claims)
        for worker in workers:
            worker.wait()
