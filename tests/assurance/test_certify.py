import functools
import json

import gymnasium as gym
import numpy as np
import pytest

import safeimitate as si
from experiments._ledge import Blind, Ledge, walk
from safeimitate.conformal import binomial_upper_bound
from safeimitate.episodes import reset_seeds
from safeimitate_envs import SensorBias

RESCUE = si.Constant(1)


class Reckless(gym.ActionWrapper):
    """Whatever it is given, action 0 goes inward."""

    def action(self, action):
        return 0


class RecklessPolicy(Reckless):
    corrupts_policy = True


def certify(monitor, action=RESCUE, episodes=100, env=None, **options):
    return si.certify(env or Ledge(), walk, monitor, action, episodes, **{"seed": 0, **options})


def test_the_bound_is_exact_and_the_seeds_are_paired(monitor):
    found = certify(monitor, None)
    failures = found.unguarded_failures["nominal"]
    assert found.chosen.failures == {"nominal": failures} and failures > 5
    assert found.bound == binomial_upper_bound(failures, 100, 0.95)
    assert found.chosen.alarm_rate > 0 == found.chosen.handed_over == found.chosen.harmed
    guarded = certify(monitor).chosen
    assert guarded.failure_rate < found.unguarded_rate
    assert guarded.handed_over == guarded.intrusion == guarded.alarm_rate == found.chosen.alarm_rate


class ReportsSuccess(gym.Wrapper):
    def step(self, action):
        *step, info = self.env.step(action)
        return *step, {"is_success": step[3] and not info["failure"]}


def test_success_counts_as_failure_does_and_a_halt_is_neither(monitor):
    env = ReportsSuccess(Ledge())
    assert certify(monitor, env=env).chosen.failures == certify(monitor).chosen.failures
    failed = [si.evaluate(each, walk, None, monitor, 50, seed=0).rows["failed"] for each in (env, Ledge())]
    assert failed[0].equals(failed[1]) and failed[0].any()
    assert certify(monitor.at_level(1.0), si.Halt(), env=env, halt_is_safe=True).chosen.failure_rate == 0


def test_halting_at_once_is_safe_only_if_declared(monitor):
    always = monitor.at_level(1.0)
    found = certify(always, si.Halt())
    assert (found.bound, found.chosen.halt_rate, found.chosen.intrusion) == (1, 1, 1)
    assert found.chosen.handed_over == 0 and "halted episode counts as a failure" in str(found)
    declared = certify(always, si.Halt(), halt_is_safe=True)
    assert declared.chosen.failure_rate == 0 and "declared safe" in str(declared)
    assert certify(always, si.Halt(), halt_is_safe=True, failed=lambda e: True).bound == 1


@pytest.mark.parametrize("in_place", [False, True])
def test_a_stuck_sensor_cannot_hide_failure(monitor, in_place):
    class Overwriting(Blind):
        def observation(self, observation):
            observation[:] = 0
            return observation

    options = {"faults": {"blind": Overwriting if in_place else Blind}, "mix": {"blind": 1}}
    found = certify(monitor, failed=lambda e: e.observations[-1, 0] > 0.5, **options)
    assert found.counts == {"nominal": 0, "blind": 100}
    assert 0.35 < found.chosen.failure_rate < 0.65 and found.chosen.alarm_rate == 0


def marked():
    wrap = functools.partial(Reckless)
    wrap.corrupts_policy = True
    return wrap


@pytest.mark.parametrize(
    ("wrap", "rescued"),
    [(Reckless, False), (RecklessPolicy, True), (lambda env: RecklessPolicy(env), True), (marked(), True)],
)
def test_only_behaviour_faults_go_outside_the_guard(monitor, wrap, rescued):
    found = certify(monitor.at_level(1.0), faults={"f": wrap}, mix={"f": 1})
    assert found.unguarded_rate > 0
    assert found.chosen.failure_rate == (0 if rescued else found.unguarded_rate)


def test_the_guard_goes_between_stacked_faults(monitor):
    found = certify(monitor, faults={"f": lambda env: RecklessPolicy(Blind(env))}, mix={"f": 1})
    assert found.chosen.alarm_rate == 0
    with pytest.raises(ValueError, match="outermost"):
        certify(monitor, faults={"f": lambda env: Blind(RecklessPolicy(env))})


def test_the_least_intrusive_certified_candidate_is_chosen(monitor):
    actions = {"halt": si.Halt(), "rescue": RESCUE}
    found = certify(monitor, actions, 200, levels=[1.0, 0.02, 0.6, 0.60001], target=0.05)
    assert len(found.candidates) == 6
    assert (found.chosen.action, found.chosen.level) == ("rescue", monitor.at_level(0.6).guarantee.level)
    failures = found.chosen.failures["nominal"]
    assert found.bound == pytest.approx(binomial_upper_bound(failures, 200, 1 - 0.05 / 6))
    assert found and "least intrusive of the 2 certified" in str(found)


def test_none_may_be_certified(monitor):
    found = certify(monitor, [si.Halt(), None], target=0.05)
    assert not found and found.chosen is None and found.bound > 0.05
    assert "Not certified" in str(found)


def test_no_episode_is_reused_whichever_seed_is_given(monitor, monkeypatch):
    def seeds(seed):
        seen = []
        certify(monitor, None, 30, seed=seed, failed=lambda e: seen.append(e.seed) or False)
        return set(seen)

    used = {*reset_seeds(0, 30), *reset_seeds(1, 250)}
    first = seeds(0)
    assert len(first) == 30 and not used & (first | seeds(1)) and seeds(None) != seeds(None)
    monkeypatch.setattr(si.SafetyMonitor, "learned_from", np.array([[0, min(first)]]))
    assert min(first) not in seeds(0)


def test_an_environment_that_replays_one_episode_is_pointed_out(monitor):
    class Fixed(Ledge):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=3)

    assert "Only 1 of the 100 episodes differ" in str(certify(monitor, env=Fixed()))
    assert "episodes differ" not in str(certify(monitor))


def test_workers_give_the_same_certificate(monitor, workers):
    def run():
        faults = {"blind": Blind, "reckless": lambda env: RecklessPolicy(env)}
        return certify(
            monitor, [si.Fallback(lambda obs: 2), lambda s: si.HALT], 45, faults=faults, target=0.3
        )

    serial = run()
    with workers():
        assert run() == serial


def test_saving_and_loading(monitor, tmp_path):
    found, path = certify(monitor, faults={"Ünï": Blind}, levels=[0.1, 0.9], target=0.3), tmp_path / "c"
    found.save(path)
    assert si.Certificate.load(path) == found and list(tmp_path.iterdir()) == [path]
    contents = json.loads(path.read_text())
    assert contents["text"] == str(found).splitlines() and contents["bound"] == found.bound
    lowered = [{**each, "bound": 0.001} for each in contents["candidates"]]
    for text, message in [
        (json.dumps({**contents, "version": 2}), "newer format"),
        (json.dumps({**contents, "candidates": lowered}), "does not follow"),
        (json.dumps({**contents, "mix": None}), "damaged"),
        (json.dumps(contents)[:-9], "damaged"),
        ("[]", "not a safeimitate certificate"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            si.Certificate.load(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 0}, "episodes must"),
        ({"target": 0.01}, "at least 299 episodes"),
        ({"levels": [0.1, 0.2]}, "give a failure rate as target"),
        ({"levels": []}, "levels is empty"),
        ({"levels": [1e-5]}, "level must be from"),
        ({"confidence": 95}, "confidence must"),
        ({"halt_is_safe": "no"}, "True or False"),
        ({"action": si.Halt}, "must be a safety action"),
        ({"action": [lambda s: 1, lambda s: 2], "target": 0.2}, "same name"),
        ({"faults": {"a": Blind}, "mix": {"b": 0.5}}, "each of the faults"),
        ({"faults": {"a": Blind}, "mix": {"a": 1.5}}, "sum to at most 1"),
        ({"faults": {"a": Blind}, "mix": {"a": 0.5, "nominal": 0.1}}, "sum to at most 1"),
        ({"faults": {"a": Blind}, "mix": {"a": float("nan")}}, "sum to at most 1"),
        ({"env": "CartPole-v1"}, "one Gymnasium environment"),
    ],
)
def test_bad_input_is_refused_before_any_episode(monitor, options, message):
    with pytest.raises(ValueError, match=message):
        certify(monitor, failed=lambda e: pytest.fail("an episode was run"), **options)


def test_unknown_outcomes_and_guarded_environments_are_refused(monitor):
    class Silent(Ledge):
        def step(self, action):
            return *super().step(action)[:4], {}

    with pytest.raises(ValueError, match="no known outcome"):
        certify(monitor, env=Silent())
    with pytest.raises(ValueError, match="already has a safety action"):
        certify(monitor, env=si.SafetyWrapper(Ledge(), monitor, si.Halt()))


def test_a_fault_that_wraps_another_environment_is_refused(monitor):
    with pytest.raises(ValueError, match="wrapped environment that it is given"):
        certify(monitor, faults={"blind": lambda env: Blind(Ledge())})
    assert certify(monitor, faults={"another": lambda env: Ledge()}).counts["another"] > 30


def test_faults_that_never_begin_are_counted(monitor):
    late = certify(monitor, faults={"late": lambda env: SensorBias(env, 5.0, onset=1000)}, mix={"late": 1})
    assert late.unreached == 100 and "100 of the 100 episodes ended before their fault began" in str(late)
    assert "ended before" not in str(certify(monitor))


def test_a_shared_environment_that_cannot_be_checked_gives_a_warning(monitor):
    rng = np.random.default_rng(0)
    restless = gym.wrappers.TransformReward(Ledge(), lambda reward: rng.random())
    with pytest.warns(UserWarning, match="do not repeat under a seed"):
        certify(monitor, episodes=10, env=restless, faults={"none": lambda env: env})
