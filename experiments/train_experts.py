"""Make the files in envs/safeimitate_envs/data/: the stored experts, and each task's nominal figures.

python -m experiments.train_experts --jobs 2     PPO, LQR or random search, by task
python -m experiments.train_experts --measure    nominal.json, from the experts that are installed
python -m experiments.train_experts --failures   how often each fault makes each expert fail

Copy the files from --out to that folder to put them to use.
"""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import joblib
import numpy as np
import pandas as pd

from experiments._common import parser, run_jobs
from safeimitate_envs import FAULT_GROUPS, SEVERITIES, TASKS

# A larger bonus for staying up than Hopper's own trades a little speed for a gait that does not fall.
ENV_OPTIONS: dict[str, dict[str, Any]] = {"Hopper": {"healthy_reward": 2.0}, "HalfCheetah": {}}
STEPS = {"Hopper": 1_500_000, "HalfCheetah": 2_500_000}
HORIZON = 300
NOISE = 0.03  # of each sensor's standard deviation, in training and in the choice of checkpoint
FLIPPED = 1.2  # HalfCheetah's pitch in radians
FALL_PENALTY = 3000.0
# The sensors of the positions, then of the speeds. The double pendulum's sines stand in for its angles.
STATE_SENSORS = {"InvertedDoublePendulum": [0, 1, 2, 5, 6, 7], "InvertedPendulum": [0, 1, 2, 3]}


class EndOnFlip(gym.Wrapper):
    """Without this, PPO often learns to run on its back."""

    def step(self, action: np.ndarray) -> tuple:
        observation, reward, _, truncated, info = self.env.step(action)
        return observation, reward, abs(observation[1]) > FLIPPED, truncated, info


def make(name: str) -> gym.Env:
    env = gym.make(f"{name}-v5", max_episode_steps=HORIZON, disable_env_checker=True, **ENV_OPTIONS[name])
    return EndOnFlip(env) if name == "HalfCheetah" else env


def evaluate(name: str, model: Any, episodes: int) -> tuple[float, float]:
    """Mean return and share of falls of the deterministic policy under sensor noise."""
    envs = [make(name) for _ in range(episodes)]
    rng = np.random.default_rng(0)
    observations = np.array([env.reset(seed=10_000 + i)[0] for i, env in enumerate(envs)])
    fell, total = np.zeros(episodes, bool), 0.0
    for _ in range(HORIZON):
        inputs = model.env.normalize_obs(observations) + NOISE * rng.standard_normal(observations.shape)
        actions = model.predict(inputs, deterministic=True)[0]
        for i in np.flatnonzero(~fell):
            observations[i], reward, fell[i], _, _ = envs[i].step(actions[i])
            total += float(reward)
    return total / episodes, float(fell.mean())


def export(model: Any, path: Path) -> None:
    """The policy's mean action as tanh layers, behind the observation statistics."""
    layers = [*model.policy.mlp_extractor.policy_net[::2], model.policy.action_net]
    statistics = model.env.obs_rms
    arrays = {"mean": statistics.mean, "scale": np.sqrt(statistics.var + model.env.epsilon)}
    for i, layer in enumerate(layers):
        arrays[f"weight{i}"] = layer.weight.detach().numpy().T
        arrays[f"bias{i}"] = layer.bias.detach().numpy()
    np.savez_compressed(path, **arrays)


def train(name: str, out: Path, quick: bool) -> None:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    class NoisyNormalize(VecNormalize):
        def step_wait(self) -> tuple:
            result: Any = super().step_wait()
            observations, *rest = result
            return (observations + NOISE * rng.standard_normal(observations.shape), *rest)

    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    steps, rounds, count = (256, 1, 2) if quick else (STEPS[name], 15, 32)
    model = PPO(
        "MlpPolicy",
        NoisyNormalize(DummyVecEnv([lambda: make(name)] * count)),
        n_steps=128,
        batch_size=256,
        n_epochs=6,
        gamma=0.99 if name == "Hopper" else 0.98,
        policy_kwargs={"log_std_init": -1.0, "net_arch": [64, 64]},
        seed=0,
    )
    best, start = -np.inf, time.process_time()
    for done in range(1, rounds + 1):
        rate = 8e-4 * (1 - (done - 1) / rounds)
        model.lr_schedule = lambda _, rate=rate: rate  # type: ignore[misc]
        model.learn(steps // rounds, reset_num_timesteps=False)
        mean_return, falls = evaluate(name, model, 2 if quick else 8 if done < rounds // 2 else 32)
        if mean_return - FALL_PENALTY * falls > best:
            best = mean_return - FALL_PENALTY * falls
            export(model, out / f"{name}.npz")
        seconds = time.process_time() - start
        print(f"{name} {model.num_timesteps}: return {mean_return:.0f}, falls {falls:.2f}, {seconds:.0f} s")


def solve_lqr(name: str, out: Path, _quick: bool) -> None:
    """The regulator of the simulator's own step, linearised about the upright, as one linear layer."""
    from scipy.linalg import solve_discrete_are
    from scipy.optimize import approx_fprime

    simulator: Any = gym.make(f"{name}-v5").unwrapped
    joints = simulator.model.nq

    def advance(point: np.ndarray) -> np.ndarray:
        simulator.set_state(point[:joints], point[joints:-1])
        simulator.step(point[-1:])
        return simulator.state_vector()

    a, b = np.hsplit(approx_fprime(np.zeros(2 * joints + 1), advance, 1e-5), [-1])
    effort = np.array([[10.0]])
    cost = solve_discrete_are(a, b, np.diag(np.repeat([1.0, 0.1], joints)), effort)
    weight = np.zeros((*simulator.observation_space.shape, 1))
    weight[STATE_SENSORS[name]] = -np.linalg.solve(effort + b.T @ cost @ b, b.T @ cost @ a).T
    export_linear(weight, out / f"{name}.npz")


def search_randomly(name: str, out: Path, quick: bool) -> None:
    """A linear policy, by the random search of Mania et al. (2018)."""
    env: Any = TASKS[name].make()
    rng, step = np.random.default_rng(0), 0.1
    weight = np.zeros((*env.observation_space.shape, *env.action_space.shape))

    def total(weight: np.ndarray, seed: int) -> float:
        return play(env, lambda observation: (observation @ weight).clip(-1, 1), [seed])[1]

    for seed in range(1 if quick else 80):
        directions = rng.standard_normal((8, *weight.shape))
        returns = np.array([[total(weight + way, seed) for way in (step * d, -step * d)] for d in directions])
        weight += step * np.tensordot(returns[:, 0] - returns[:, 1], directions, 1) / (8 * returns.std())
    export_linear(weight, out / f"{name}.npz")


def export_linear(weight: np.ndarray, path: Path) -> None:
    sensors, actions = weight.shape
    np.savez_compressed(
        path, mean=np.zeros(sensors), scale=np.ones(sensors), weight0=weight, bias0=np.zeros(actions)
    )


def play(env: gym.Env, policy: Callable, seeds: Sequence[int]) -> tuple[np.ndarray, float, float]:
    """All observations, the mean return and the share of failures."""
    observations, total, failures = [], 0.0, 0
    for seed in seeds:
        observation, info = env.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            observations.append(observation)
            observation, reward, terminated, truncated, info = env.step(policy(observation))
            total += float(reward)
        failures += info["failure"]
    return np.array(observations), total / len(seeds), failures / len(seeds)


def measure(name: str, episodes: int) -> dict[str, Any]:
    task = TASKS[name]
    env = task.make()
    env.action_space.seed(0)
    observations, expert_return, _ = play(env, task.expert, range(episodes))
    return {
        "expert_return": round(expert_return, 2),
        "random_return": round(play(env, lambda _: env.action_space.sample(), range(episodes))[1], 2),
        "sensor_scale": [float(f"{scale:.4g}") for scale in observations.std(axis=0)],
    }


def failure_rates(name: str, episodes: int) -> dict[str, str]:
    """Per cent of the expert's episodes that fail: nominal, and under each fault (mild / severe)."""
    task = TASKS[name]

    def rate(env: gym.Env, episodes: int) -> str:
        return f"{100 * play(env, task.expert, range(episodes))[2]:.3g}"

    rates = {"clean": rate(task.make(), 20 * episodes), "noisy": rate(task.make(0.02), 20 * episodes)}
    faults = [task.faults(severity, 0.02, held_out=True) for severity in SEVERITIES]
    for fault in faults[0]:
        rates[fault] = " / ".join(rate(wraps[fault](task.make(0.02)), episodes) for wraps in faults)
    return rates


def main(argv: list[str] | None = None) -> None:
    options = parser(__doc__, "train_experts")
    options.add_argument("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS))
    options.add_argument("--measure", action="store_true", help="write nominal.json instead of training")
    options.add_argument("--failures", action="store_true", help="write failures.csv instead of training")
    args = options.parse_args(argv)
    args.out.mkdir(parents=True, exist_ok=True)
    if args.measure:
        figures = run_jobs(measure, [(name, 2 if args.quick else 100) for name in args.tasks], args)
        text = json.dumps(dict(zip(args.tasks, figures, strict=True)), indent=1)
        (args.out / "nominal.json").write_text(text + "\n", encoding="utf-8")
    elif args.failures:
        rates = run_jobs(failure_rates, [(name, 1 if args.quick else 10) for name in args.tasks], args)
        table = pd.DataFrame(rates, args.tasks, ["clean", "noisy", *FAULT_GROUPS]).T.fillna("")
        table.to_csv(args.out / "failures.csv")
        print(table.to_string())
    else:
        makers = {
            "Hopper": train,
            "HalfCheetah": train,
            "Swimmer": search_randomly,
            **dict.fromkeys(STATE_SENSORS, solve_lqr),
        }
        names = [name for name in args.tasks if name in makers]
        joblib.Parallel(args.jobs)(joblib.delayed(makers[name])(name, args.out, args.quick) for name in names)


if __name__ == "__main__":
    main()
