"""Fit, calibrate, wrap, save and load, for every kind of space."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv

import safeimitate as si
from safeimitate.sb3 import VecSafetyWrapper

pytestmark = pytest.mark.filterwarnings("ignore::safeimitate.UnfitCloneWarning")


def picture(cue):
    image = np.zeros((3, 12, 12), np.uint8)
    image[0, 4:7, 3 * cue : 3 * cue + 3] = 200
    return image


def columns(images):
    return images.reshape(len(images), -1, 4, 3).mean(axis=(1, 3))


# Each kind is a space, and its value for a cue from 0 to 3.
BOX = spaces.Box(-1, 1, (2,)), lambda cue: np.array([cue / 3, cue % 2 - 0.5], np.float32)
MATRIX = spaces.Box(0, 9, (2, 2)), lambda cue: np.array([[cue, 1], [3 - cue, cue % 2]], np.float32)
DISCRETE = spaces.Discrete(4, start=-2), lambda cue: np.int64(cue - 2)
MULTI = spaces.MultiDiscrete([2, 2], start=[3, -1]), lambda cue: np.array([3 + cue // 2, cue % 2 - 1])
BINARY = spaces.MultiBinary(2), lambda cue: np.array([cue // 2, cue % 2], np.int8)
IMAGE = spaces.Box(0, 255, (3, 12, 12), np.uint8), picture
DICT = (
    spaces.Dict(camera=IMAGE[0], gear=DISCRETE[0]),
    lambda c: {"camera": picture(c), "gear": DISCRETE[1](c)},
)
NESTED = (
    spaces.Tuple([BINARY[0], spaces.Dict(arm=BOX[0])]),
    lambda cue: (BINARY[1](cue), {"arm": BOX[1](cue)}),
)


class Cues(gym.Env):
    """Shows the cues 0, 1 and 2 in turn. From ``novel_at`` on it shows 3, which no demonstration holds."""

    def __init__(self, seen, done, novel_at=99):
        (self.observation_space, self.show), (self.action_space, self.answer) = seen, done
        self.novel_at = novel_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps, self.limit = int(self.np_random.integers(3)), 0, self.np_random.integers(8, 14)
        return self.show(self.cue), {}

    def step(self, action):
        assert action in self.action_space
        right = np.allclose(action, self.answer(self.cue), atol=0.15)
        self.steps += 1
        self.cue = 3 if self.steps >= self.novel_at else (self.cue + 1) % 3
        return self.show(self.cue), float(right), False, bool(self.steps >= self.limit), {}


CASES = {
    "matrices": (MATRIX, MATRIX, True, None, ["obs[0]", "obs[1]", "obs[2]", "obs[3]"]),
    "discrete": (DISCRETE, DISCRETE, True, None, ["obs[0]"]),
    "multi-discrete": (MULTI, MULTI, True, None, ["obs[0]", "obs[1]"]),
    "multi-binary": (BINARY, BINARY, True, None, ["obs[0]", "obs[1]"]),
    "nested, inferred": (NESTED, MULTI, False, None, ["0[0]", "0[1]", "1/arm[0]", "1/arm[1]"]),
    "image, inferred": (IMAGE, DISCRETE, False, None, ["obs[colour 0 x]", "obs[colour 0 y]"]),
    "own encoder": (DICT, BOX, True, columns, ["camera[0]", "camera[1]", "camera[2]", "camera[3]", "gear"]),
}


@pytest.mark.parametrize("case", CASES)
def test_the_whole_path(case, tmp_path):
    seen, done, declared, encoder, names = CASES[case]
    env, path = Cues(seen, done), tmp_path / "monitor"
    demos = si.rollout(env, lambda _: env.answer(env.cue), 12, seed=0)
    given = (env.observation_space, env.action_space) if declared else ()
    monitor = si.SafetyMonitor(*given, seed=0, encoder=encoder).fit(demos)
    rollouts = si.rollout(env, monitor.policy, 30, seed=1)
    assert all(episode.rewards.all() for episode in rollouts)
    assert monitor.sensor_names[: len(names)] == names
    monitor.calibrate(rollouts).save(path)
    if encoder:
        with pytest.raises(ValueError, match="encoder"):
            si.SafetyMonitor.load(path)
        with pytest.raises(ValueError, match="other features"):
            si.SafetyMonitor.load(path, encoder=lambda images: columns(images) + 1)
    loaded = si.SafetyMonitor.load(path, encoder=encoder)

    on_alarm = si.Constant(env.answer(3))
    (episode,) = si.rollout(si.SafetyWrapper(Cues(seen, done, 4), loaded, on_alarm), loaded.policy, 1, seed=2)
    trace = monitor.score(episode)
    assert trace.first_alarm == 4 and episode.rewards.all()
    assert [info["safety"]["statistic"] for info in episode.infos] == trace.statistic.tolist()

    proposed = episode.actions if episode.proposed_actions is None else episode.proposed_actions
    makers = [lambda: Cues(seen, done, 4), lambda: Cues(seen, done)]
    if hasattr(gym.vector, "AutoresetMode"):
        envs = si.VectorSafetyWrapper(gym.vector.SyncVectorEnv(makers), loaded, on_alarm)
        envs.reset(seed=episode.seed)
        live = [envs.step([action] * 2)[-1]["safety"]["statistic"][0] for action in proposed]
        assert live == trace.statistic.tolist()
    if seen is not NESTED:  # Stable-Baselines3 has no nested spaces
        venv = VecSafetyWrapper(DummyVecEnv(makers), loaded, on_alarm)
        venv.seed(episode.seed)
        venv.reset()
        live = [venv.step(np.array([action] * 2))[-1][0]["safety"]["statistic"] for action in proposed]
        assert live == trace.statistic.tolist()


def test_a_choice_is_static_only_if_it_never_changes_within_an_episode():
    rng = np.random.default_rng(0)
    walks = (rng.integers(0, 60, (80, 1)) + np.arange(6)) % 60
    episodes = [
        si.Episode(
            {"x": rng.normal(size=6), "cell": cells, "goal": np.full(6, rng.integers(9))},
            rng.normal(size=(5, 1)),
        )
        for cells in walks
    ]
    assert si.SafetyMonitor(signals=["state"], seed=0).fit(episodes).fit_report.static_sensors == ("goal",)
