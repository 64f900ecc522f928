"""Stable-Baselines3's models, wrappers and training loop around the monitor."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor, VecNormalize

import safeimitate as si
from safeimitate.sb3 import SafetyCallback, VecSafetyWrapper


class Kept(KVWriter):
    def __init__(self):
        self.rows = []

    def write(self, key_values, key_excluded, step=0):
        self.rows.append(dict(key_values))


def logged(model, steps):
    kept = Kept()
    model.set_logger(Logger(None, [kept]))
    model.learn(steps, SafetyCallback())
    return kept.rows


def short(task):
    return lambda: task.make(max_episode_steps=10)


def overridden_actions(venv, steps):
    """Per step, the observations and what ran in place of actions that are never sound."""
    observations = venv.reset()
    for _ in range(steps):
        following, _, dones, infos = venv.step(np.full((venv.num_envs, 1), np.nan, np.float32))
        yield observations, np.array([info["safety"]["executed_action"] for info in infos]), dones
        observations = following


@pytest.mark.parametrize("name", ["cartpole", "pendulum"])
def test_the_clone_works_in_evaluate_policy(name, request):
    prepared = request.getfixturevalue(name)
    task, monitor = prepared.task, prepared.monitor
    venv = VecSafetyWrapper(make_vec_env(task.make, 4, seed=0), monitor, si.Fallback(task.expert))
    mean, _ = evaluate_policy(monitor.policy, venv, 8)
    assert mean > task.expert_return - 0.2 * (task.expert_return - task.random_return)


def test_evaluate_policy_counts_halted_episodes(cartpole):
    venv = VecSafetyWrapper(make_vec_env(cartpole.task.make, 2, seed=0), cartpole.monitor, si.Halt())
    returns, lengths = evaluate_policy(PPO("MlpPolicy", venv, seed=0), venv, 6, return_episode_rewards=True)
    assert len(returns) == 6 and returns == [length - 1 for length in lengths]


@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
def test_vector_wrappers_inside_see_the_halt(pendulum):
    venv = VecSafetyWrapper(
        VecMonitor(make_vec_env(pendulum.task.make, 2, 0)), pendulum.monitor, si.Halt(), penalty=2
    )
    before = venv.reset()
    actions = pendulum.monitor.policy.predict(before)[0]
    actions[1] = np.nan
    after, rewards, dones, infos = venv.step(actions)
    assert dones.tolist() == [False, True] and rewards[1] == -2 and rewards.dtype == np.float32
    assert infos[1]["TimeLimit.truncated"] and (infos[1]["episode"]["l"], infos[1]["episode"]["r"]) == (1, 0)
    assert np.array_equal(infos[1]["terminal_observation"], before[1]) and not np.array_equal(
        after[1], before[1]
    )


def test_a_normalised_model_is_guarded_and_is_a_fallback(pendulum):
    task, monitor = pendulum.task, pendulum.monitor
    venv = VecNormalize(VecSafetyWrapper(make_vec_env(short(task), 2, 0), monitor))
    model = PPO("MlpPolicy", venv, n_steps=32, batch_size=64, n_epochs=1, seed=0).learn(64)
    venv.training = False
    actions = model.predict(venv.reset())[0]
    expected = monitor.start().step(venv.get_original_obs()[0], actions[0]).statistic
    assert venv.step(actions)[-1][0]["safety"]["statistic"] == expected

    guarded = VecSafetyWrapper(make_vec_env(task.make, 2, 0), monitor, si.Fallback(model, deterministic=True))
    for observations, executed, _ in overridden_actions(guarded, 3):
        assert np.allclose(
            executed, model.predict(venv.normalize_obs(observations), deterministic=True)[0], atol=1e-7
        )
        assert not np.allclose(executed, model.predict(observations, deterministic=True)[0], atol=1e-5)


@pytest.mark.filterwarnings("error:Evaluation environment is not wrapped")
@pytest.mark.parametrize("guarded", ["training", "evaluation", "both"])
@pytest.mark.parametrize("stacked", [False, True])
def test_eval_callback_copies_the_normalisation_whichever_is_guarded(pendulum, guarded, stacked):
    def make(role):
        venv = DummyVecEnv([short(pendulum.task)])
        venv = venv if guarded == "evaluation" else VecMonitor(venv)
        venv = VecSafetyWrapper(venv, pendulum.monitor) if guarded in (role, "both") else venv
        venv = VecMonitor(venv) if guarded == "evaluation" else venv
        return VecNormalize(VecFrameStack(venv, 2) if stacked else venv, training=role == "training")

    training, evaluation = make("training"), make("evaluation")
    callback = EvalCallback(evaluation, n_eval_episodes=1, eval_freq=16, verbose=0)
    PPO("MlpPolicy", training, n_steps=16, batch_size=16, n_epochs=1, seed=0).learn(16, callback)
    assert evaluation.obs_rms.count > 16 and np.array_equal(evaluation.obs_rms.mean, training.obs_rms.mean)
    assert np.isfinite(callback.last_mean_reward)


def test_attributes_and_calls_pass_through_the_guard(pendulum):
    base = make_vec_env(pendulum.task.make, 2)
    guard = VecSafetyWrapper(VecMonitor(base), pendulum.monitor)
    venv = VecNormalize(guard)
    assert venv.unwrapped is base and venv.envs is base.envs and venv.monitor is pendulum.monitor
    assert venv.episode_count == 0 and not hasattr(venv, "absent")
    assert guard.metadata["render_fps"] == 30 and not any(venv.env_is_wrapped(si.SafetyWrapper))
    venv.set_attr("mark", 3, [1])
    assert venv.get_attr("mark", [1]) == venv.env_method("get_wrapper_attr", "mark", indices=[1]) == [3]
    twin = copy.deepcopy(VecSafetyWrapper(DummyVecEnv([pendulum.task.make] * 2), pendulum.monitor))
    assert venv.seed(4) == twin.seed(4) and np.array_equal(guard.reset(), twin.reset())


def test_a_recurrent_fallback_has_a_memory_per_slot_and_episode(pendulum):
    contrib = pytest.importorskip("sb3_contrib")
    limits = iter((3, 5))
    inner = make_vec_env(lambda: pendulum.task.make(max_episode_steps=next(limits)), 2, 0)
    model = contrib.RecurrentPPO("MlpLstmPolicy", inner, seed=0, policy_kwargs={"lstm_hidden_size": 8})
    venv = VecSafetyWrapper(inner, pendulum.monitor, si.Fallback(model, deterministic=True))
    state, starts = None, np.ones(2, bool)
    for observations, executed, dones in overridden_actions(venv, 12):
        expected, state = model.predict(observations, state, starts, deterministic=True)
        assert np.allclose(executed, expected, atol=1e-8, rtol=1e-4)
        starts = dones

    env = si.SafetyWrapper(pendulum.task.make(max_episode_steps=8), pendulum.monitor)
    for episode in si.rollout(env, model, 2, seed=0, deterministic=True):
        assert episode.actions[0] == model.predict(episode.observation(0), deterministic=True)[0]
        assert [info["safety"]["alarm"] for info in episode.infos] == pendulum.monitor.score(
            episode
        ).alarm.tolist()


def test_normalisation_inside_and_other_mistakes(pendulum):
    inner = VecNormalize(make_vec_env(pendulum.task.make, 1))
    with pytest.raises(ValueError, match="Put it outside"):
        VecSafetyWrapper(inner, pendulum.monitor)
    inner.training = False
    with pytest.warns(UserWarning, match="Put it outside"):
        VecSafetyWrapper(inner, pendulum.monitor)
    with pytest.raises(ValueError, match="SafetyWrapper for"):
        VecSafetyWrapper(gym.make("Pendulum-v1"), pendulum.monitor)
    with pytest.raises(ValueError, match="no verdicts"):
        logged(PPO("MlpPolicy", inner), 1)


@pytest.mark.filterwarnings("ignore:The safety action overrode")
def test_the_callback_logs_what_the_infos_say(cartpole):
    seen = []

    class Watched(VecSafetyWrapper):
        def step_wait(self):
            result = super().step_wait()
            seen.extend(
                {**info["safety"], "done": done} for info, done in zip(result[3], result[2], strict=True)
            )
            return result

    venv = Watched(make_vec_env(short(cartpole.task), 2, 0), cartpole.monitor, si.Halt())
    (row,) = logged(PPO("MlpPolicy", venv, n_steps=64, n_epochs=1, seed=0), 128)
    alarms = [step for step in seen if step["alarm"]]
    assert row["safety/alarms"] == len(alarms) > 0
    assert row["safety/overridden_steps"] == pytest.approx(len(alarms) / 128)
    assert row["safety/halted_episodes"] == pytest.approx(len(alarms) / sum(step["done"] for step in seen))
    assert row["safety/alarms_action"] == sum(step["cause"] == "action" for step in alarms)


def test_the_callback_warns_an_off_policy_learner_under_the_single_wrapper(cartpole):
    env = si.SafetyWrapper(
        cartpole.task.make(max_episode_steps=40), cartpole.monitor, si.Fallback(cartpole.task.expert)
    )
    with pytest.warns(UserWarning, match="overrode"):
        rows = logged(DQN("MlpPolicy", env, buffer_size=500, learning_starts=500, seed=0), 160)
    assert rows[0]["safety/alarmed_episodes"] == 1 and rows[0]["safety/alarms"] == 4
