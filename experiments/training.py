"""Does a policy that is trained under the wrapper learn anything?

PPO trains with the expert as its fallback. The log shows the guarded system's return; the policy
is then evaluated alone. Stable-Baselines3 learns from the action that it proposed, whichever one ran.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import safeimitate as si
from experiments._common import parser, run_jobs
from safeimitate.sb3 import SafetyCallback, VecSafetyWrapper
from safeimitate_envs import TASKS, failed

#: Each recipe's signals and penalty. Without signals, there is no wrapper.
RECIPES: dict[str, tuple[tuple[str, ...], float]] = {
    "all signals, no penalty": (si.SIGNALS, 0.0),
    "state signal, no penalty": (("state",), 0.0),
    "state signal, penalty 1": (("state",), 1.0),
    "state signal, penalty 5": (("state",), 5.0),
    "no wrapper": ((), 0.0),
}
STEPS = {"CartPole": 60_000, "Pendulum": 100_000}


def train(name: str, recipe: str, seed: int, steps: int) -> dict[str, Any]:
    task, (signals, penalty) = TASKS[name], RECIPES[recipe]
    env, callback = task.make(), None
    venv = make_vec_env(task.make, 16, seed)
    if signals:
        demos = si.rollout(env, task.expert, 150, seed=0, failed=failed)
        with warnings.catch_warnings(action="ignore", category=si.UnfitCloneWarning):
            monitor = si.SafetyMonitor(env.observation_space, env.action_space, seed=0, signals=signals)
            monitor.fit(demos[:50]).calibrate(demos[50:])
        venv = VecSafetyWrapper(venv, monitor, si.Fallback(task.expert), penalty=penalty)
        callback = SafetyCallback()
    model = PPO("MlpPolicy", venv, 2e-3, n_steps=128, batch_size=256, gamma=0.9, seed=seed)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model.learn(steps, callback)
    return {
        "task": name,
        "recipe": recipe,
        "seed": seed,
        "logged return": np.mean([episode["r"] for episode in model.ep_info_buffer or ()]),
        "return alone": evaluate_policy(model, make_vec_env(task.make, 16, 1000), 48)[0],
        "steps overridden": callback.overridden if callback else 0.0,
    }


def main(argv: list[str] | None = None) -> pd.DataFrame:
    options = parser(__doc__, "training")
    options.add_argument("--seeds", type=int, default=1)
    args = options.parse_args(argv)
    jobs = [
        (name, recipe, seed, STEPS[name])
        for name in STEPS
        for recipe in RECIPES
        for seed in range(args.seeds)
    ]
    if args.quick:
        jobs = [("CartPole", next(iter(RECIPES)), 0, 4096)]
    table = pd.DataFrame(run_jobs(train, jobs, args))
    table.to_csv(args.out / "training.csv", index=False)
    print(table.round(2).to_string(index=False))
    return table


if __name__ == "__main__":
    main()
