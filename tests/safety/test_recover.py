import gymnasium as gym
import numpy as np
import pytest

import safeimitate as si
from safeimitate_envs import TASKS, failed
from tests.fixtures import toy
from tests.safety import hand, puck
from tests.safety.puck import Puck, bias, expert


def run(prepared, fault, action, count=20, **options):
    wrap, env = prepared.task.faults("severe")[fault], prepared.task.make()

    def guard(inner):
        return si.SafetyWrapper(inner, prepared.monitor, action)

    env = wrap(guard(env), **options) if wrap.corrupts_policy else guard(wrap(env, **options))
    return si.rollout(env, prepared.monitor.policy, count, seed=4, failed=failed)


@pytest.mark.parametrize("fault", ["bias", "drift", "stuck", "dropout", "stall", "swapped_policy"])
def test_it_more_than_halves_failures_without_ending_episodes(pendulum, fault):
    before, after = (run(pendulum, fault, action) for action in (None, si.Recover()))
    assert sum(e.failed for e in before) >= 5
    assert sum(e.failed for e in after) < sum(e.failed for e in before) / 2
    assert {len(e) for e in after} == {pendulum.task.time_limit}


@pytest.mark.parametrize("fault", ["gravity", "wind", "mass"])
def test_it_mostly_leaves_the_action_alone_when_physics_changed(cartpole, fault):
    safety = [info["safety"] for e in run(cartpole, fault, si.Recover(), 10) for info in e.infos]
    alarmed = [step["intervened"] for step in safety if step["alarm"]]
    assert len(alarmed) > 300 and np.mean(alarmed) < 0.1


def test_after_surprising_actions_a_faithful_clone_acts(cartpole):
    episode = run(cartpole, "random_actions", si.Recover(), 1, onset=10)[0]
    first = cartpole.monitor.score(episode).first_alarm
    clone = cartpole.monitor.policy.predict(episode.observations[first:-1])[0]
    assert episode.intervened and (episode.actions[first:] == clone).all()


def test_a_bad_clone_never_takes_a_good_policy_s_job():
    task = TASKS["Pendulum"]
    monitor = si.SafetyMonitor(seed=0).fit(si.rollout(task.make(), task.expert, 3, seed=0))
    assert sum(e.failed for e in si.rollout(task.make(), monitor.policy, 10, seed=2)) >= 3
    monitor.calibrate(si.rollout(task.make(), task.expert, 40, seed=1))
    for fault in "noise", "bias":
        env = si.SafetyWrapper(task.faults("severe")[fault](task.make()), monitor, si.Recover())
        episodes = si.rollout(env, task.expert, 6, seed=2)
        assert all(e.infos[-1]["safety"]["alarm"] for e in episodes) and not any(
            e.intervened for e in episodes
        )


@pytest.mark.parametrize("view", list(puck.SPACES))
@pytest.mark.parametrize("columns", [(0,), (0, 1), (2, 3)])
def test_the_policy_acts_on_every_faulty_sensor_s_true_value(view, columns):
    env = Puck(view, bias(*columns))
    assert puck.failures(env, None) >= 7 and puck.failures(env, si.Recover(expert)) <= 1


def test_a_second_fault_is_repaired_too():
    env = Puck(sensors=lambda age, reading: bias(1, after=15)(age, bias(0)(age, reading)))
    assert puck.failures(env, None) == 8 and puck.failures(env, si.Recover(expert)) <= 1


def test_a_sensor_that_fails_after_another_alarm_is_repaired():
    def knocked(commands):
        return commands[-1] + 0.2 * (len(commands) < 14)

    env = Puck(sensors=bias(1, after=25), actuator=knocked)
    assert puck.failures(env, None) == 8 and puck.failures(env, si.Recover(expert)) <= 1


@pytest.mark.parametrize("noise", [0, 0.003])
@pytest.mark.parametrize("steps", [1, 4])
@pytest.mark.parametrize("columns", [[2], [2, 3], [4]], ids=["object", "object twice", "goal"])
def test_an_object_or_a_goal_that_really_moves_is_believed(columns, steps, noise):
    env = hand.Hand(noise, moved=columns, steps=steps)
    assert hand.failures(env, si.Halt()) >= 9 and hand.failures(env, si.Recover(hand.expert)) == 0


@pytest.mark.parametrize("column", [0, 4], ids=["hand at once", "goal when overdue"])
def test_among_objects_an_offset_is_still_repaired(column):
    env = hand.Hand(0.003, biased=column)
    assert hand.failures(env, None) >= 7 and hand.failures(env, si.Recover(hand.expert)) <= 1


def test_a_goal_that_moves_is_believed_though_another_sensor_is_faulty():
    def sensors(age, reading):
        if age == 3:
            env.state[4] -= 0.6 * np.sign(env.state[4])
            reading[4] = env.state[4]
        return bias(2, size=0.4 * (age < 20))(age, reading)

    env = Puck(sensors=sensors)
    assert puck.failures(env, si.Recover(expert)) <= 1


class Turntable(gym.Env):
    """It spins at a commanded rate, and its angle wraps around."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Box(-1, 1, (1,))

    def __init__(self, error=0.0):
        self.error = error

    def _seen(self, sound=False):
        angle = self.angle + self.error * (self.t >= 10 and not sound)
        return np.float32([(angle + np.pi) % (2 * np.pi) - np.pi, self.rate])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.angle, self.rate), self.t = self.np_random.uniform([-3, 0], [3, 2]), 0
        return self._seen(), {}

    def step(self, action):
        self.rate += 0.2 * float(action[0]) + self.np_random.normal(0, 0.01)
        self.angle, self.t = self.angle + 0.3 * self.rate, self.t + 1
        return self._seen(), 0.0, False, self.t == 50, {}


def test_a_repaired_angle_wraps_around_as_the_true_one_does():
    def policy(seen):
        return np.float32([1 - seen[1]]).clip(-1, 1)

    with toy.hasty(250):
        monitor = si.SafetyMonitor(seed=0, signals=["transition"]).fit(
            si.rollout(Turntable(), policy, 20, seed=0)
        )
        monitor.calibrate(si.rollout(Turntable(), policy, 39, seed=1))
    table, errors = Turntable(1.5), []

    def compare(situation):
        errors.append(abs(situation.repaired[0] - table._seen(sound=True)[0]))
        return si.KEEP

    si.rollout(si.SafetyWrapper(table, monitor, compare), policy, 3, seed=2)
    assert len(errors) > 100 and np.mean(np.less(errors, 0.1)) > 0.9


def test_a_coarse_sensor_is_not_dead_reckoned_into_failure(pendulum):
    wrap = pendulum.task.faults("severe", held_out=True)["quantised"]
    before, after = (
        si.rollout(
            si.SafetyWrapper(wrap(pendulum.task.make()), pendulum.monitor, action),
            pendulum.monitor.policy,
            12,
            seed=4,
        )
        for action in (None, si.Recover())
    )
    assert sum(e.failed for e in after) <= sum(e.failed for e in before)


@pytest.mark.parametrize("column", [0, 2])
@pytest.mark.parametrize(
    "sizes", [[0.4], [0.4] * 4, [0.4] * 20, [0.4] * 8 + [0] * 8 + [0.4] * 60, [0.4] * 8 + [0.9] * 60]
)
def test_a_fault_that_ends_recurs_or_changes_size_is_followed(column, sizes):
    env = Puck(sensors=lambda age, reading: bias(column, size=[*sizes, *[0] * 60][age])(age, reading))
    assert puck.failures(env, si.Recover(expert), noise=0.15) <= 1


def test_sound_sensors_leave_the_action_alone():
    env = si.SafetyWrapper(Puck(), puck.monitor().at_level(1.0), si.Recover(expert))
    episodes = si.rollout(env, expert, 8, seed=3)
    assert all(e.infos[0]["safety"]["alarm"] for e in episodes) and not any(e.intervened for e in episodes)


@pytest.mark.parametrize(
    ("shape", "corrupt"),
    [
        ("offset", lambda x: x + 1.5),
        ("drift", lambda x: x + 0.1 * np.arange(1, len(x) + 1)),
        ("gain", lambda x: 1.6 * x),
        ("missing", lambda x: np.full(len(x), np.nan)),
    ],
)
def test_a_user_s_action_gets_the_diagnosis_and_the_true_value(pendulum, shape, corrupt):
    episode = max(pendulum.rollouts[:20], key=lambda e: np.abs(e.observations[10:30, 2]).min())
    faulty, told = episode.observations[:41].copy(), []
    faulty[10:, 2] = corrupt(faulty[10:, 2])

    class Tape(gym.Wrapper):
        def reset(self, **options):
            self.rows = iter(faulty)
            return next(self.rows), {}

        def step(self, action):
            return next(self.rows), 0.0, False, False, {}

    def ask(situation):
        if situation.steps % 3 == 0:  # it catches up on the steps between
            told.append((situation.diagnosis, situation.repaired, situation.observation))
        return si.KEEP

    env = si.SafetyWrapper(Tape(pendulum.task.make()), pendulum.monitor, ask)
    env.reset()
    for action in episode.actions[:40]:
        env.step(action)
    diagnosis, repaired, seen = told[-1]
    (t,) = np.flatnonzero(faulty[:, 0] == seen[0])
    assert diagnosis and diagnosis.sensors == {2: shape} and repaired.dtype == seen.dtype
    assert repaired == pytest.approx(episode.observations[t], abs=0.1) and (repaired[:2] == seen[:2]).all()


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize(("onset", "dead"), [(0, [2]), (30, [2]), (30, [0, 1, 2])])
def test_sensors_that_turn_nan_still_give_valid_actions(pendulum, onset, dead, given):
    class Dead(gym.ObservationWrapper):
        steps = -1

        def observation(self, observation):
            self.steps += 1
            return np.where(np.isin(range(3), dead) & (self.steps >= onset), np.nan, observation)

    def policy(obs):
        return pendulum.monitor.policy(obs) + 0 * obs[2]

    env = si.SafetyWrapper(
        Dead(pendulum.task.make()), pendulum.monitor, si.Recover(policy if given else None)
    )
    (episode,) = si.rollout(env, policy, 1, seed=0, failed=failed)
    assert np.isfinite(episode.actions).all() and episode.infos[onset]["safety"]["sensor"] == dead[0]
    assert onset == 0 or len(dead) > 1 or not episode.failed


def test_an_sb3_model_acts_without_sampling_unless_told_to():
    class Model:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            return expert(observation) + (0.0 if deterministic else 0.3), None

    env = Puck(sensors=bias(0))
    assert puck.failures(env, si.Recover(Model())) <= 1
    assert puck.failures(env, si.Recover(si.as_policy(Model(), deterministic=False))) >= 7


class OffsetFromTheReset(gym.ObservationWrapper):
    """The first position reads too high, until `puck.ONSET`."""

    view = "plain"

    def __init__(self, env, size):
        super().__init__(env)
        self.size = size

    def observation(self, seen):
        return np.float32(bias(0, size=self.size * (len(self.unwrapped.commands) < puck.ONSET))(0, seen))


def test_a_jump_that_takes_a_novel_start_back_into_range_is_the_end_of_an_offset():
    assert puck.failures(OffsetFromTheReset(Puck(), 3.0), si.Recover(expert)) <= 1
    assert puck.failures(Puck(sensors=bias(0, size=-3.0)), si.Recover(expert)) <= 1


class Moved(Puck):
    """A spring pulls it to the origin, and at `puck.ONSET` someone really moves it."""

    def __init__(self, by, spring, **options):
        super().__init__(**options)
        self.by, self.spring = by, spring

    def step(self, action):
        self.state[2:4] -= 0.3 * self.spring * self.state[:2]
        self.state[0] += self.by * (len(self.commands) + 1 == puck.ONSET)
        return super().step(action)


def test_a_real_jump_is_told_from_an_offset_where_the_motion_depends_on_that_sensor():
    def policy(seen):
        return np.float32(1.2 * (seen[4:] - seen[:2]) - 1.5 * seen[2:4] + 0.4 * seen[:2]).clip(-1, 1)

    monitor = si.SafetyMonitor(Puck().observation_space, Puck.action_space, seed=0, signals=["transition"])
    monitor.fit(si.rollout(Moved(0, 0.4), policy, 30, seed=0))
    monitor.calibrate(si.rollout(Moved(0, 0.4), policy, 60, seed=1))

    def failures(env, action):
        return sum(e.failed for e in si.rollout(si.SafetyWrapper(env, monitor, action), policy, 8, seed=3))

    biased = Moved(0, 0.4, sensors=bias(0))
    assert failures(biased, None) == 8 and failures(biased, si.Recover(policy)) <= 1
    assert failures(Moved(0.5, 0.4), si.Recover(policy)) <= 1


def test_where_it_does_not_the_two_read_alike():
    moved, biased = (si.rollout(env, expert, 1, seed=0)[0] for env in (Moved(0.5, 0), Puck(sensors=bias(0))))
    assert moved.observations == pytest.approx(biased.observations, abs=1e-5)
    assert biased.failed and not moved.failed
