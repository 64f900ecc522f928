import gymnasium as gym
import numpy as np
import pytest

import safeimitate as si
from safeimitate.safety._diagnosis import Diagnosis
from safeimitate.safety._explanations import DRIFT, GAIN, MISSING, OFFSET
from safeimitate.safety._steering import steer
from safeimitate_envs import failed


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


def test_after_surprising_actions_the_clone_acts(cartpole):
    episode = run(cartpole, "random_actions", si.Recover(), 1, onset=10)[0]
    first = cartpole.monitor.score(episode).first_alarm
    clone = cartpole.monitor.policy.predict(episode.observations[first:-1])[0]
    assert episode.intervened and (episode.actions[first:] == clone).all()


@pytest.mark.parametrize(
    ("shape", "corrupt"),
    [
        (OFFSET, lambda x: x + 1.5),
        (DRIFT, lambda x: x + 0.1 * np.arange(1, len(x) + 1)),
        (GAIN, lambda x: 1.6 * x),
        (MISSING, lambda x: np.full(len(x), np.nan)),
    ],
)
def test_the_diagnosis_finds_sensor_shape_and_true_value(pendulum, shape, corrupt):
    episode = max(pendulum.rollouts[:20], key=lambda e: np.abs(e.observations[10:30, 2]).min())
    faulty, model = episode.observations[:40].astype(float), pendulum.monitor.simulator()
    faulty[10:, 2] = corrupt(faulty[10:, 2])
    states, controls = model.units.states(faulty), model.units.controls(episode.actions)
    with np.errstate(all="ignore"):
        diagnosis = Diagnosis(model, states[:11], controls[:10])
        for t in range(11, 40):
            diagnosis.update(states[t], controls[t - 1])
    best = diagnosis._found.cost.argmin()
    assert (diagnosis._found.sensor[best], diagnosis._found.shape[best]) == (2, shape)
    assert diagnosis.repaired() == pytest.approx(model.units.states(episode.observations)[39], abs=0.05)


def test_sound_sensors_are_not_repaired(pendulum):
    model = pendulum.monitor.simulator()
    for episode in pendulum.rollouts[:10]:
        states, controls = model.units.states(episode.observations), model.units.controls(episode.actions)
        assert Diagnosis(model, states[:30], controls[:29]).repaired() is None


def test_steering_overrules_only_an_action_that_leads_away(cartpole):
    model = cartpole.monitor.simulator()
    steered = []
    for episode in run(cartpole, "stall", None, 10, onset=20):
        states, controls = (
            model.units.states(episode.observations[:23]),
            model.units.controls(episode.actions[:22, None]),
        )
        env = cartpole.task.make().unwrapped
        for planned in (0.0, 1.0):
            back = steer(model, states, controls, np.array([planned]))
            if back is not None:
                env.reset()
                env.state = episode.observations[22].astype(float)
                steered.append(back[0] == cartpole.task.expert(env.state))
    assert len(steered) >= 3 and np.mean(steered) >= 0.8


@pytest.mark.parametrize("onset", [0, 30])
def test_a_sensor_that_turns_nan_still_gives_valid_actions(pendulum, onset):
    class Dead(gym.ObservationWrapper):
        steps = -1

        def observation(self, observation):
            self.steps += 1
            return observation * [1, 1, np.nan] if self.steps >= onset else observation

    env = si.SafetyWrapper(Dead(pendulum.task.make()), pendulum.monitor, si.Recover())
    (episode,) = si.rollout(
        env, lambda obs: pendulum.monitor.policy(obs) + 0 * obs[2], 1, seed=0, failed=failed
    )
    assert np.isfinite(episode.actions).all() and episode.infos[onset]["safety"]["sensor"] == 2
    assert onset == 0 or not episode.failed
