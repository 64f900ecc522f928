import dataclasses

import numpy as np
import pytest
import torch

from safeimitate.models.training._gradients import Pass
from safeimitate.models.training._optimiser import Soap
from safeimitate.models.training._stages import Problem, Stage, _widened, train


class SquaredError:
    def gradient(self, outputs, targets):
        errors = outputs - targets
        return 2 * errors / np.square(errors).sum()

    def held_out(self, outputs, targets):
        return float(np.log(np.square(outputs - targets).mean()))


def problem(law):
    inputs = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32) * np.float32([1, 1, 0])
    rows = np.arange(400)
    return Problem(inputs, law(inputs), 1, [rows[:200]], [rows[200:]], SquaredError())


SMOOTH = problem(lambda x: np.sin(x[:, :1]) * x[:, 1:2])
NOISE = problem(lambda x: np.random.default_rng(1).normal(size=(400, 1)).astype(np.float32))
SHORT, LONG = Stage(8, 40, 0.01), Stage(32, 200, 0.01)


def outputs(networks):
    return Pass(networks, 400).forward(SMOOTH.inputs.T)


def error(networks):
    return SMOOTH.loss.held_out(outputs(networks), SMOOTH.targets.T)


def trained(case, *stages, start=None):
    return train(case, stages, np.random.default_rng(0), start)


@pytest.mark.parametrize(("case", "width"), [(SMOOTH, 32), (NOISE, 8)], ids=["signal", "noise"])
def test_networks_grow_only_while_held_out_loss_falls(case, width):
    networks = trained(case, SHORT, LONG)
    assert networks.width == width
    assert not networks.first[:, 2].any()  # the input that was always 0


def test_a_stage_is_skipped_when_the_loss_is_low_enough_or_falls_too_slowly():
    assert trained(SMOOTH, SHORT, LONG._replace(enough=1.0)).width == 8
    assert trained(SMOOTH, SHORT, SHORT, LONG._replace(price=10.0)).width == 8
    assert trained(SMOOTH, SHORT, SHORT, LONG).width == 32


def test_widening_keeps_the_function():
    rng = np.random.default_rng(0)
    narrow = _widened(None, SMOOTH, 4, rng)
    wide = _widened(narrow, SMOOTH, 16, rng)
    assert wide.second.shape == (1, 17, 16)
    assert outputs(wide) == pytest.approx(outputs(narrow), abs=1e-6)


def test_a_penalty_that_harms_is_dropped():
    plain, both, penalised = (
        error(trained(dataclasses.replace(SMOOTH, penalties=penalties), Stage(16, 100, 0.01)))
        for penalties in [(0.0,), (0.0, 10.0), (10.0,)]
    )
    assert plain == both < penalised - 1


def test_divergence_is_refused():
    with pytest.raises(ValueError, match="diverged"):
        trained(dataclasses.replace(SMOOTH, targets=SMOOTH.targets * np.nan), Stage(4, 30, 0.01))


def test_soap_beats_adam_on_a_skewed_problem():
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(8, 8)))[0]
    inputs = (rng.normal(size=(200, 8)) * np.geomspace(0.01, 1, 8) @ rotation).astype(np.float32)
    truth = rng.normal(size=(1, 8, 8)).astype(np.float32)
    ours, theirs = np.zeros_like(truth), torch.zeros(truth.shape)
    soap, adam = Soap(ours), torch.optim.Adam([theirs])
    for rate in np.linspace(0.1, 0, 200).tolist():
        soap.step(inputs.T @ inputs @ (ours - truth), rate)
        theirs.grad = torch.from_numpy(inputs.T @ inputs @ (theirs.numpy() - truth))
        adam.param_groups[0]["lr"] = rate
        adam.step()
    assert np.linalg.norm(ours - truth) < 0.25 * np.linalg.norm(theirs.numpy() - truth)


def test_a_change_of_basis_causes_no_leap():
    # Gradients of rank one, whose order of size swaps before the fifth step renews the basis.
    weights = np.zeros((1, 4, 4), np.float32)
    soap, (first, second) = Soap(weights), (np.diag(row)[None] for row in np.eye(4, dtype=np.float32)[:2])
    for gradient in [first, first, 100 * second, first, 0 * first]:
        before = weights.copy()
        soap.step(gradient, 0.01)
        assert np.linalg.norm(weights - before) < 0.04
