"""Rollouts, in one process or spread over joblib's workers."""

import contextlib
import pickle
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ...policies import as_policy
from .._episode import Episode
from .._tree import leaves
from ._runner import Runner
from ._seeds import borrowed_generators, reset_seeds

_BATCHES_PER_WORKER = 4

Digest = Callable[[Episode], Any]


def rollout(
    env: Any,
    policy: Any,
    episodes: int,
    *,
    seed: int | None = None,
    failed: Callable[[Episode], Any] | None = None,
    deterministic: bool | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
    max_steps: int | None = None,
    noise: float = 0.0,
    task: str | int | None = None,
) -> list[Episode]:
    """Run a policy in an environment and record its episodes, with the policy's extras.

    Args:
        env: A Gymnasium environment, or a function that makes one.
        policy: Anything that :func:`as_policy` takes. It is reset before each episode.
        episodes: How many to run.
        seed: Episode ``i`` depends on ``seed`` and ``i`` alone. None draws a fresh seed.
        failed: A predicate on the finished episode. It sees ``info["true_observation"]`` where there is one.
            By default, the outcome is what the environment reports, as in ``info["is_success"]``.
        deterministic: Passed to the policy's ``predict``. None runs the policy as it does by default.
        n_jobs: joblib's worker count; -1 uses every core. The episodes are the same for any count.
        progress: Show a progress bar, on a terminal.
        max_steps: Truncate episodes at this length.
        noise: Exploration noise, to record probes. A Box action gets Gaussian noise with this share of its
            range as the deviation, and is clipped. A discrete one is drawn at random this share of the time.
            ``actions`` are then the noisy ones, and ``proposed_actions`` the policy's.
        task: The episodes' label. By default, what ``reset`` gives in ``info["task"]`` or as text.

    >>> import gymnasium as gym
    >>> episodes = rollout(gym.make("CartPole-v1"), lambda obs: 0, 2, seed=0, failed=lambda e: e.terminated)
    >>> [episode.failed for episode in episodes]
    [True, True]
    """
    options: dict[str, Any] = {"failed": failed, "deterministic": deterministic, "max_steps": max_steps}
    options |= {"noise": noise, "task": task}
    return digest_rollout(None, env, policy, episodes, seed=seed, n_jobs=n_jobs, progress=progress, **options)


def digest_rollout(
    digest: Digest | None,
    env: Any,
    policy: Any,
    episodes: int,
    *,
    seed: int | None = None,
    deterministic: bool | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
    **options: Any,
) -> list[Any]:
    """What ``digest`` makes of each episode of `rollout`.

    It runs in the workers, which then need not send whole episodes back: that costs as much as scoring them.
    """
    from tqdm import tqdm

    runner = Runner(env, as_policy(policy, deterministic=deterministic), **options)
    for name, count in (
        ("episodes", episodes),
        ("max_steps", 1 if runner.max_steps is None else runner.max_steps),
    ):
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"{name} must be an integer of at least 1, got {count!r}.")
    seeds = reset_seeds(seed, episodes)
    workers = _worker_count(n_jobs) if episodes > 3 else 1
    if workers == 1 and not (progress and sys.stderr is not None and sys.stderr.isatty()):
        return _digested(digest, runner.run(seeds))
    with tqdm(
        total=episodes, desc="Rollout", unit="episode", leave=False, disable=None if progress else True
    ) as bar:
        if workers == 1:
            return _digested(digest, runner.run(seeds, bar.update))
        return _spread(runner, digest, seeds, workers, bar.update)


def _digested(digest: Digest | None, episodes: list[Episode]) -> list[Any]:
    return episodes if digest is None else list(map(digest, episodes))


def _worker_count(n_jobs: int | None) -> int:
    if n_jobs == 1 or (n_jobs is None and "joblib" not in sys.modules):
        return 1
    import joblib

    return joblib.effective_n_jobs(n_jobs)


def _spread(
    runner: Runner, digest: Digest | None, seeds: list[int], workers: int, done: Callable[..., Any]
) -> list[Any]:
    import cloudpickle
    import joblib

    try:
        packed = cloudpickle.dumps(runner)
    except Exception as error:
        raise ValueError(
            f"The environment or policy cannot be sent to workers ({error}). Pass a function that makes the "
            "environment, or use n_jobs=1."
        ) from error
    # A copy must repeat the original's episode, even after running another. Otherwise workers would replay
    # one noise stream, or lose changes made to a simulator after it was built, and nobody would notice.
    episodes = runner.run(seeds[:1], done)
    second, repeat = _run_packed(packed, [seeds[1], seeds[0]])
    if not same_steps(episodes[0], repeat):
        warnings.warn(
            "Running in one process, because a copy of the environment and policy does not repeat their "
            "episode. To use workers, pass a function that makes the environment, and give a policy that "
            "has its own random generator a seed(int) method.",
            stacklevel=4,
        )
        return _digested(digest, episodes + runner.run(seeds[1:], done))
    results = _digested(digest, [*episodes, second])
    sent = None if digest is None else _pack_digest(digest, repeat, results[0])
    done()
    batches = np.array_split(seeds[2:], min(len(seeds) - 2, workers * _BATCHES_PER_WORKER))
    streams = joblib.parallel.get_active_backend()[0].supports_return_generator
    parallel = joblib.Parallel(workers, batch_size=1, return_as="generator" if streams else "list")
    for batch in parallel(joblib.delayed(_run_packed)(packed, batch.tolist(), sent) for batch in batches):
        results += batch if sent else _digested(digest, batch)
        done(len(batch))
    return results


def _pack_digest(digest: Digest, episode: Episode, expected: Any) -> bytes | None:
    """None if it must stay in this process: it cannot be copied, or a copy gives another result."""
    import cloudpickle
    import joblib

    with contextlib.suppress(Exception), borrowed_generators():
        packed = cloudpickle.dumps(digest)
        if joblib.hash(pickle.loads(packed)(episode)) == joblib.hash(expected):
            return packed
    return None


def _run_packed(packed: bytes, seeds: list[int], digest: bytes | None = None) -> list[Any]:
    return _digested(pickle.loads(digest) if digest else None, pickle.loads(packed).run(seeds))


def same_steps(first: Episode, second: Episode) -> bool:
    """Whether two episodes have the same observations, actions, rewards and extras."""
    a, b = (dict(leaves((e.observations, e.actions, e.rewards, e.extras), "")) for e in (first, second))
    return a.keys() == b.keys() and all(a[k] is b[k] or np.array_equal(a[k], b[k], equal_nan=True) for k in a)
