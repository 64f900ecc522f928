"""Recover under faulty actuators and changed physics."""

import numpy as np
import pytest

import safeimitate as si
from safeimitate.models import encode_all, train_response
from safeimitate.safety.diagnosis._actuator_faults import ActuatorFaults
from safeimitate.safety.diagnosis._plant import Plant
from tests.safety import puck
from tests.safety.puck import ONSET, Puck, bias, expert

NOISE = 0.15
FAULTS = {
    "offset": lambda commands: commands[-1] + [0.3, -0.2],
    "gain": lambda commands: commands[-1] * [2.2, 0.5] + 0.15,
    "delay": lambda commands: commands[max(len(commands) - 4, ONSET - 1)],
}


def diagnoses(env, noise=NOISE):
    told = []
    puck.run(env, lambda situation: told.append(situation.diagnosis) or si.KEEP, noise=noise, count=1)
    return told


@pytest.mark.parametrize("fault", FAULTS)
def test_with_probes_it_undoes_the_fault(fault):
    env = Puck(actuator=FAULTS[fault])
    assert puck.failures(env, None, noise=NOISE) >= 7
    assert puck.failures(env, si.Recover(expert), noise=NOISE) <= 1


class FarOff(Puck):
    def reset(self, **options):
        super().reset(**options)
        self.state[0] = 3.0
        return self._seen(), {}


def test_after_a_novel_start_nothing_is_compensated():
    told = diagnoses(FarOff(actuator=FAULTS["offset"]))
    assert len(told) == puck.STEPS and not any(each.gain is not None or each.disturbance for each in told)


@pytest.mark.parametrize("fault", FAULTS)
def test_with_no_probes_it_does_not_try(fault):
    told = diagnoses(Puck(actuator=FAULTS[fault]), None)
    assert len(told) > 30 and not any(
        each.gain is not None or each.delay or each.disturbance for each in told
    )


def test_the_diagnosis_gives_the_fault_s_size():
    found = diagnoses(Puck(actuator=FAULTS["offset"]))[10]
    assert found.offset == pytest.approx([0.3, -0.2], abs=0.03) and found.gain == pytest.approx(1, abs=0.1)
    assert found and not found.sensors and not found.delay
    assert diagnoses(Puck(actuator=FAULTS["delay"]))[10].delay == 3


def test_it_needs_no_policy_to_correct_a_command():
    env = Puck(actuator=FAULTS["offset"])
    assert puck.failures(env, lambda situation: situation.compensated(situation.proposed), noise=NOISE) <= 1
    assert puck.failures(env, si.Recover(), noise=NOISE) <= 1


def test_a_steady_disturbance_is_cancelled_by_the_action_that_gives_the_intended_motion():
    plant = Plant(puck.monitor(noise=NOISE))
    episode, units = si.rollout(Puck(), expert, 1, seed=5)[0], plant.units
    faults = ActuatorFaults(
        plant,
        plant.response,
        units.states(episode.observations[:9]).copy(),
        episode.actions[:8].astype(float),
    )
    faults._row = 5
    faults._filters.push[5] = 0.3 * np.array([0.15 * 0.2, 0, 0.2, 0, 0, 0]) / units.scale
    assert faults.compensated(np.array([0.1, 0.3])) == pytest.approx([-0.1, 0.3], abs=0.03)
    faults._filters.push[5] = np.array([0.05, 0, 0, 0, 0, 0]) / units.scale  # no force moves a position alone
    assert faults.compensated(np.array([0.1, 0.3])).tolist() == [0.1, 0.3]


@pytest.mark.parametrize("columns", [(0,), (2,), (2, 3)])
def test_a_faulty_sensor_is_not_taken_for_a_force(columns):
    assert puck.failures(Puck(sensors=bias(*columns)), si.Recover(expert), noise=NOISE) <= 1


def test_a_sound_plant_is_left_alone():
    monitor = puck.monitor(noise=NOISE).at_level(1.0)
    episodes = si.rollout(si.SafetyWrapper(Puck(), monitor, si.Recover(expert)), expert, 8, seed=3)
    assert max(np.abs(e.actions - [*map(expert, e.observations[:-1])]).max() for e in episodes) < 0.05


def test_the_response_is_saved(tmp_path):
    puck.monitor(noise=NOISE).save(tmp_path / "monitor")
    envs = (
        si.SafetyWrapper(Puck(actuator=FAULTS["gain"]), each, si.Recover(expert))
        for each in (puck.monitor(noise=NOISE), tmp_path / "monitor")
    )
    first, second = (si.rollout(env, expert, 1, seed=0)[0] for env in envs)
    assert first.intervened and np.array_equal(first.actions, second.actions)


def identified(probes):
    layout = puck.monitor().layout
    probes, demos = (
        [steps for _, steps in encode_all(own, layout.sensors, layout.actions)]
        for own in (probes, si.rollout(Puck(), expert, 10, seed=0))
    )
    response = train_response(layout, probes, demos, np.random.default_rng(0))
    return None if response is None else response.identified


def test_closed_loop_episodes_identify_nothing():
    assert identified(si.rollout(Puck(), expert, 20, seed=2)) is None
    assert identified(si.rollout(Puck(), expert, 2, seed=2, noise=NOISE)) is None


def test_only_the_dimensions_with_noise_are_identified_even_if_it_was_not_recorded():
    rng = np.random.default_rng(0)
    probes = si.rollout(
        Puck(), lambda seen: np.float32(np.add(expert(seen), [rng.normal(0, 0.3), 0])), 20, seed=2
    )
    first, second = identified(probes)
    assert first > 0.9 and second == 0
