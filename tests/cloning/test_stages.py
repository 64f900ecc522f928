import dataclasses

import numpy as np
import pytest
import torch

from safeimitate.cloning import Networks
from safeimitate.cloning._losses import choice_losses, control_losses
from safeimitate.cloning._optimiser import Soap
from safeimitate.cloning._training import Problem, _forward, _widened, train


def log_error(outputs, targets):
    return (outputs - targets).square().mean().log()


def problem(law):
    inputs = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32) * np.float32([1, 1, 0])
    rows = np.arange(400)
    return Problem(inputs, law(inputs), 1, [rows[:200]], [rows[200:]], log_error, log_error, 0.01)


SMOOTH = problem(lambda x: np.sin(x[:, :1]) * x[:, 1:2])
NOISE = problem(lambda x: np.random.default_rng(1).normal(size=(400, 1)).astype(np.float32))


@pytest.mark.parametrize(("case", "width"), [(SMOOTH, 32), (NOISE, 8)], ids=["signal", "noise"])
def test_networks_grow_only_while_held_out_loss_falls(case, width):
    networks = train(case, [(8, 40), (32, 200)], np.random.default_rng(0))
    assert networks.width == width
    assert not networks.first[:, 2].any()  # the input that was always 0


def test_widening_keeps_the_function():
    rng = np.random.default_rng(0)
    narrow = _widened(None, SMOOTH, 4, rng)
    wide = _widened(Networks(*(layer.numpy() for layer in narrow)), SMOOTH, 16, rng)
    inputs = torch.from_numpy(SMOOTH.inputs[None])
    assert wide[1].shape == (1, 17, 16)
    torch.testing.assert_close(_forward(wide, inputs), _forward(narrow, inputs))


def test_a_penalty_that_harms_is_dropped():
    def error(penalties):
        networks = train(
            dataclasses.replace(SMOOTH, penalties=penalties), [(16, 100)], np.random.default_rng(0)
        )
        outputs = _forward(
            [torch.from_numpy(layer) for layer in networks], torch.from_numpy(SMOOTH.inputs[None])
        )
        return log_error(outputs, torch.from_numpy(SMOOTH.targets))

    assert error((0.0, 10.0)) == error((0.0,)) < error((10.0,)) - 1


def test_divergence_is_refused():
    broken = dataclasses.replace(SMOOTH, held_out_loss=lambda outputs, targets: torch.tensor(np.nan))
    with pytest.raises(ValueError, match="diverged"):
        train(broken, [(4, 2)], np.random.default_rng(0))


def test_soap_beats_adam_on_a_skewed_problem():
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(8, 8)))[0]
    inputs = torch.tensor(
        rng.normal(size=(200, 8)) * np.geomspace(0.01, 1, 8) @ rotation, dtype=torch.float32
    )
    truth = torch.tensor(rng.normal(size=(1, 8, 8)), dtype=torch.float32)
    ours, theirs = torch.zeros_like(truth), torch.zeros_like(truth)
    soap, adam = Soap(ours), torch.optim.Adam([theirs])
    for rate in np.linspace(0.1, 0, 200).tolist():
        gradient, theirs.grad = (inputs.T @ inputs @ (weights - truth) for weights in (ours, theirs))
        soap.step(gradient, rate)
        adam.param_groups[0]["lr"] = rate
        adam.step()
    assert (ours - truth).norm() < 0.25 * (theirs - truth).norm()


def test_overshooting_a_saturated_action_costs_nothing():
    _, held_out = control_losses(np.array([-1.0]), np.array([1.0]))

    def loss(mean, target):
        return float(held_out(torch.tensor([[[mean, 0.0]]]), torch.tensor([[[target]]])))

    assert (
        loss(5.0, 1.0) == loss(-5.0, -1.0) == loss(0.2, 0.2) < loss(0.8, 1.0) == pytest.approx(loss(0.4, 0.2))
    )


def test_choice_loss_is_the_mean_negative_log_likelihood():
    loss, _ = choice_losses([2, 3])
    outputs = torch.tensor([[[0.25, 0.75, 0.5, 0.3, 0.2]]]).log()
    assert float(loss(outputs, torch.tensor([[[1.0, 2.0]]]))) == pytest.approx(-np.log(0.75 * 0.2) / 2)
