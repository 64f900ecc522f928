import gymnasium as gym
import numpy as np
import pytest

import safeimitate as si
from safeimitate.wrappers._show import ALARM, INTERVENED, QUIET


class Blank(gym.Wrapper):
    render_mode = "rgb_array"
    size = 120

    def render(self):
        return np.full((self.size, 2 * self.size, 3), 7, np.uint8)


@pytest.mark.parametrize(
    ("on_alarm", "colour", "word"),
    [(None, ALARM, "ALARM"), (si.Constant([0]), INTERVENED, "OVERRIDDEN"), (si.Halt(), INTERVENED, "HALTED")],
)
def test_frames_follow_the_verdict(pendulum, on_alarm, colour, word):
    env = si.ShowAlarm(si.SafetyWrapper(Blank(pendulum.task.make()), pendulum.monitor, on_alarm))
    env.step(pendulum.monitor.policy(env.reset(seed=0)[0]))
    frame = env.render()
    assert frame.shape == (120, 240, 3) and frame.dtype == np.uint8
    assert tuple(frame[-1, 0]) == QUIET and (frame[20:-3, 3:-3] == 7).all()
    env.step(np.array([1e20], np.float32))
    assert tuple(env.render()[-1, 0]) == colour and env.caption == f"{word}: action"
    assert (env.render()[:12] != colour).any()
    env.reset()
    assert tuple(env.render()[-1, 0]) == QUIET


def test_a_thumbnail_gets_only_the_border(pendulum):
    inner = Blank(pendulum.task.make())
    inner.size = 16
    assert (si.ShowAlarm(si.SafetyWrapper(inner, pendulum.monitor)).render()[1:-1, 1:-1] == 7).all()


def test_mistakes_are_named(pendulum):
    with pytest.raises(ValueError, match="SafetyWrapper"):
        si.ShowAlarm(Blank(pendulum.task.make()))
    with pytest.raises(ValueError, match="rgb_array"):
        si.ShowAlarm(si.SafetyWrapper(pendulum.task.make(), pendulum.monitor))


def test_record_video_films_the_alarm(pendulum, tmp_path):
    moviepy = pytest.importorskip("moviepy", minversion="2")
    guarded = si.SafetyWrapper(Blank(pendulum.task.make()), pendulum.monitor, si.Halt())
    env = gym.wrappers.RecordVideo(si.ShowAlarm(guarded), str(tmp_path / "videos"), lambda _: True)
    env.step(pendulum.monitor.policy(env.reset(seed=0)[0]))
    env.step(np.array([np.nan], np.float32))
    env.close()
    with moviepy.VideoFileClip(next(tmp_path.glob("videos/*.mp4"))) as clip:
        corners = [frame[4, -20] for frame in clip.iter_frames()]
    assert np.allclose(corners, [QUIET, QUIET, INTERVENED], atol=20)
