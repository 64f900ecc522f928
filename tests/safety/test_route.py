import dataclasses
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

import safeimitate as si
from tests.safety import puck
from tests.safety.puck import ONSET, Puck, bias, expert

GROUPS = ("sensor", "physics", "behaviour", "novelty", "failure", "otherwise")


def noting(told, name):
    return lambda situation: told.append((name, situation.steps)) or si.KEEP


def routed(env, policy=expert, signals=(), groups=GROUPS):
    told = []
    route = si.Route(
        {name: noting(told, name) for name in signals}, **{name: noting(told, name) for name in groups}
    )
    puck.run(env, route, policy, count=1)
    return told


def test_each_fault_reaches_its_own_action():
    assert routed(Puck(sensors=bias(0)))[:2] == [("sensor", 0), ("sensor", 1)]
    assert routed(Puck(actuator=lambda commands: commands[-1] + 0.3))[-1][0] == "physics"
    assert routed(Puck(), lambda seen: -expert(seen))[0] == ("behaviour", 0)


def test_a_diagnosed_actuator_fault_overrules_an_earlier_cause():
    def hesitant(seen):
        return expert(seen) * (-1 if len(env.commands) in (1, 2, 3) else 1)

    env, told = Puck(actuator=lambda commands: commands[-1] + 0.3), []
    route = si.Route(physics=noting(told, "physics"), otherwise=noting(told, "otherwise"))
    puck.run(env, route, hesitant, noise=0.15, count=1)
    assert (told[0][0], told[-1][0]) == ("otherwise", "physics")


def test_a_signal_s_name_goes_before_its_group_and_what_is_left_goes_to_otherwise():
    assert {name for name, _ in routed(Puck(sensors=bias(0)), signals=["transition"])} == {"transition"}
    assert {name for name, _ in routed(Puck(sensors=bias(0)), groups=GROUPS[1:])} == {"otherwise"}
    left_alone = puck.run(Puck(sensors=bias(0)), si.Route(sensor=None, otherwise=si.Halt()), count=1)[0]
    assert not left_alone.intervened


@pytest.mark.parametrize(
    ("cause", "group"),
    [
        ("risk", "failure"),
        ("chunk", "failure"),
        ("camera", "sensor"),
        ("state", "novelty"),
        ("mine", "otherwise"),
    ],
)
def test_the_groups_and_that_a_later_diagnosis_restarts_the_count(cause, group):
    told = []
    diagnoser = SimpleNamespace(blames_sensors=False, suspects_sensors=False, blames_actuators=False)
    route = si.Route(**{name: noting(told, name) for name in GROUPS})
    fields = dict.fromkeys(field.name for field in dataclasses.fields(si.Situation))
    for steps in range(3):
        diagnoser.blames_sensors = steps == 2
        route(
            si.Situation(
                **fields | {"verdict": SimpleNamespace(cause=cause), "steps": steps, "diagnoser": diagnoser}
            )
        )
    assert told == [(group, 0), (group, 1), ("sensor", 2 if group == "sensor" else 0)]


@pytest.mark.parametrize(
    "fault", [lambda age: 0.02 * (age + 1), lambda age: np.random.default_rng(age).normal(0, 0.05)]
)
def test_a_drifting_or_noisy_sensor_has_time_to_be_diagnosed(fault):
    route = si.Route(sensor=si.Recover(expert), otherwise=si.Halt())
    env = Puck(sensors=lambda age, reading: bias(0, size=fault(age))(age, reading))
    assert sum(episode.halted for episode in puck.run(env, route)) <= 1
    assert all(
        episode.halted
        for episode in puck.run(Puck(actuator=lambda commands: commands[-1] + 0.3), route, noise=0.15)
    )


class Counting:
    """A policy with a memory, which tells how many observations it has seen."""

    def __init__(self, tell):
        self.tell = lambda count: tell(count)  # a function, so that its copies share it

    def reset(self):
        self.count = 0

    def __call__(self, seen):
        self.count += 1
        self.tell(self.count)
        return expert(seen)


@pytest.mark.parametrize(
    "around",
    [lambda own: own, lambda own: si.Route(sensor=si.Notify(id, own)), lambda own: si.Route(physics=own)],
)
def test_the_copy_of_a_policy_with_a_memory_sees_each_step_once(around):
    counts = []
    puck.run(Puck(sensors=bias(0)), around(si.Recover(Counting(counts.append))), count=2)
    assert counts == 2 * [*range(1, puck.STEPS + 1)]


def test_each_slot_of_a_vector_has_its_own_diagnosis_and_memory():
    faults, counts = [bias(0), None, bias(1, size=-0.5)], []
    inner = gym.vector.SyncVectorEnv([lambda fault=fault: Puck(sensors=fault) for fault in faults])
    env = si.VectorSafetyWrapper(inner, puck.monitor(), si.Route(sensor=si.Recover(Counting(counts.append))))
    seen, _ = env.reset(seed=0)
    for step in range(puck.STEPS - 1):
        seen, *_, infos = env.step(np.array([*map(expert, seen)]))
        assert counts[-3:] == [step + 1] * 3 and not infos["safety"]["intervened"][1]
    assert np.abs(infos["state"][:, :2] - infos["state"][:, 4:]).max() < 0.05


def test_certify_chooses_among_routes():
    class Biased(gym.ObservationWrapper):
        def observation(self, seen):
            return np.float32(bias(0)(len(self.unwrapped.commands) - ONSET, seen))

    routes = [
        si.Route(sensor=si.Halt()),
        si.Route(physics=si.Recover(expert)),
        si.Route(sensor=si.Recover(expert)),
    ]
    found = si.certify(Puck, expert, puck.monitor(), routes, 20, faults={"bias": Biased}, target=0.3, seed=0)
    assert found.chosen.action == "Route(sensor=Recover(expert))"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: si.Route(si.Halt()), "by cause"),
        (lambda: si.Route(physics=lambda obs: obs), "Fallback"),
        (lambda: si.Route(physics=si.Halt), r"Route's action for 'physics' must be .* Did you mean Halt\(\)"),
        (lambda: si.SafetyWrapper(Puck(), puck.monitor(), si.Route({"sensor": si.Halt()})), "as a keyword"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(("keyword", "guess"), [("behavior", "mean behaviour="), ("risk", "{'risk': ")])
def test_an_unknown_keyword_gets_a_guess(keyword, guess):
    with pytest.raises(TypeError, match=guess):
        si.Route(**{keyword: si.Halt()})
