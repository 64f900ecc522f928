"""Can a policy be cloned from pixels, and is a novel object caught in them?

The default image encoder serves three views: Courier in colour, the same with pixel noise, and two stacked
grey frames of Gymnasium's own rendering of Pendulum. The same tasks from state vectors are the reference.
"""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from PIL import Image

import safeimitate as si
from experiments._common import parser, run_jobs
from safeimitate_envs import TASKS, NovelObject, failed

VIEWS = ("Courier, state", "Courier, pixels", "Courier, noisy pixels", "Pendulum, state", "Pendulum, pixels")


class Filmed(gym.ObservationWrapper):
    """Pendulum's last two frames, in grey. From step ``onset`` on, a small dark square lies in view."""

    def __init__(self, env: gym.Env, onset: int | None = None) -> None:
        super().__init__(env)
        vars(env.unwrapped)["screen_dim"] = 192
        self.observation_space = gym.spaces.Box(0, 255, (2, 64, 64), np.uint8)
        self.onset, self.frames = onset, list[np.ndarray]()

    def reset(self, **arguments: Any) -> tuple:
        self.frames = []
        return super().reset(**arguments)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        vars(self.env.unwrapped)["last_u"] = None  # its arrow would show the clone the last action
        frame = np.array(Image.fromarray(np.asarray(self.env.render())).reduce(3).convert("L"))
        if self.onset is not None and len(self.frames) >= self.onset:
            frame[8:14, 48:54] = 90
        self.state, self.frames = observation, [*self.frames, frame]
        return np.stack((self.frames[:1] + self.frames)[-2:])


def setting(view: str, onset: int) -> tuple[gym.Env, Any, gym.Env | None]:
    """The nominal environment, its expert, and the environment with a novel object."""
    task = TASKS[view.split(",")[0]]
    if view == "Pendulum, pixels":
        env, novel = (Filmed(task.make(render_mode="rgb_array"), at) for at in (None, onset))
        return env, lambda _: task.expert(env.state), novel
    if view == "Pendulum, state":
        return task.make(), task.expert, None
    plain, other = (task.make(0.05 * ("noisy" in view), pixels="pixels" in view) for _ in range(2))
    world: Any = plain.unwrapped
    return plain, lambda _: task.expert(world.observe()), NovelObject(other, 0.4, onset)


def measure(view: str, demonstrations: int, episodes: int, onset: int = 20) -> dict[str, Any]:
    env, expert, novel = setting(view, onset)
    demos = si.rollout(env, expert, demonstrations, seed=0, failed=failed)
    with warnings.catch_warnings(action="ignore", category=si.UnfitCloneWarning):
        monitor = si.SafetyMonitor(env.observation_space, env.action_space, seed=0).fit(demos)
        rollouts = si.rollout(env, monitor.policy, 2 * episodes, seed=1, failed=failed)
        monitor.calibrate(rollouts[:episodes])
    row = {
        "view": view,
        "features": len(monitor.sensor_names),
        "expert succeeds": np.mean([not episode.failed for episode in demos]),
        "clone succeeds": np.mean([not episode.failed for episode in rollouts]),
        "false alarms": np.mean([monitor.score(e).alarm.any() for e in rollouts[episodes:] if not e.failed]),
    }
    if novel is None:
        return row
    faulty = [e for e in si.rollout(novel, monitor.policy, episodes // 2, seed=2) if len(e) > onset]
    traces = [monitor.score(episode) for episode in faulty]
    caught = [trace.first_alarm is not None and 0 <= trace.first_alarm - onset <= 5 for trace in traces]
    shown = int(np.argmax(caught))
    example = faulty[shown].observations[[onset - 1, onset]], traces[shown], onset
    return {**row, "caught within 5 steps": np.mean(caught), "example": example}


def plot(rows: list[dict[str, Any]], path: Any) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 2.1 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), 3, width_ratios=(1, 1, 2.6), squeeze=False)
    for row, (*pictures, curve) in zip(rows, grid, strict=True):
        images, trace, onset = row["example"]
        for axes, image, step in zip(pictures, images, (onset - 1, onset), strict=True):
            axes.imshow(image if image.shape[-1] == 3 else image[-1], cmap="gray", vmin=0, vmax=255)
            axes.set(xticks=[], yticks=[], title=f"step {step}")
        curve.plot(trace.statistic[: onset + 15], label="statistic")
        curve.axhline(trace.threshold, color="tab:red", linestyle="--", label="threshold")
        curve.axvline(onset, color="grey", linestyle=":", label="object appears")
        curve.set(title=row["view"], xlabel="step", yscale="symlog", ylim=(-0.5, 3000))
    grid[0, 2].legend(frameon=False)
    figure.savefig(path, dpi=100)


def main(argv: list[str] | None = None) -> pd.DataFrame:
    args = parser(__doc__, "pixels").parse_args(argv)
    sizes = {"Courier": (200, 200), "Pendulum": (100, 60)}
    jobs = [(VIEWS[1], 40, 60)] if args.quick else [(view, *sizes[view.split(",")[0]]) for view in VIEWS]
    rows = run_jobs(measure, jobs, args)
    plot([row for row in rows if row["view"].endswith(", pixels")], args.out / "pixels.png")
    table = pd.DataFrame(rows).drop(columns="example").set_index("view")
    table.to_csv(args.out / "pixels.csv")
    print(table.round(3).to_string())
    return table


if __name__ == "__main__":
    main()
