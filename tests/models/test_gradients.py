"""The hand-written gradients, against torch's automatic ones."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from safeimitate.models.parts._networks import Networks, activations, forward
from safeimitate.models.parts._products import BLOCK
from safeimitate.models.training._gradients import Pass
from safeimitate.models.training._losses import ChangeLoss, ChoiceLoss, ControlLoss
from safeimitate.models.training._stages import _add_sprawl


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def leaves(*arrays):
    return [torch.tensor(array, requires_grad=True) for array in arrays]


def assert_gradients(ours, loss, variables):
    for mine, theirs in zip(ours, torch.autograd.grad(loss, variables), strict=True):
        assert mine.dtype == np.float32
        np.testing.assert_allclose(mine, theirs, rtol=1e-3, atol=1e-3 * float(theirs.abs().mean()))


NETWORKS = Networks(normal(2, 6, 7), normal(2, 8, 7) / 2, normal(2, 8, 3))


def test_the_backward_pass():
    inputs, error, layers = normal(2, 5, 11), normal(2, 3, 11), leaves(*NETWORKS)
    x = torch.from_numpy(inputs).mT
    for index, layer in enumerate(layers):
        x = (functional.silu(x) if index else x) @ layer[:, :-1] + layer[:, -1:]
    work = Pass(NETWORKS, 11)
    np.testing.assert_allclose(work.forward(inputs), x.detach().mT, atol=1e-4)
    assert_gradients(work.backward(error), (x.mT * torch.from_numpy(error)).sum(), layers)


@pytest.mark.parametrize(("inputs", "width", "outputs"), [(1, 1, 1), (5, 7, 3), (17, 48, 12), (47, 96, 51)])
def test_a_step_computes_what_was_trained(inputs, width, outputs):
    sizes = [(inputs, width), (width, width), (width, outputs)]
    networks = Networks(*(normal(3, rows + 1, columns) / rows**0.5 for rows, columns in sizes))
    rows, work = normal(BLOCK, inputs), activations(networks, BLOCK)
    work.inputs[:, 0] = rows
    forward(work, BLOCK)
    together = work.outputs[:, :3, :outputs].copy()
    np.testing.assert_allclose(together, Pass(networks, BLOCK).forward(rows.T).transpose(2, 0, 1), atol=1e-4)
    work.outputs[:] = 0
    forward(work, BLOCK - 1)
    assert np.array_equal(work.outputs[:-1, :3, :outputs], together[:-1])


def test_the_sparsity_penalty():
    layers, gradients = leaves(*NETWORKS), [np.zeros_like(layer) for layer in NETWORKS]
    _add_sprawl(gradients, NETWORKS, 0.5)
    squares = [layer[:, :-1].square().sum(2) for layer in layers]
    sprawl = (squares[0] + 0.01).log().sum(1) + torch.cat(squares, dim=1).sum(1) / 30
    assert_gradients(gradients, 0.5 * sprawl.mean(), layers)


def test_choices_minimise_cross_entropy():
    outputs, targets = normal(2, 5, 9), np.random.default_rng(0).integers([[2], [3]], size=(2, 2, 9))
    (logits,), chosen = leaves(outputs), torch.from_numpy(targets)
    loss = functional.cross_entropy(logits[:, :2], chosen[:, 0])
    loss += functional.cross_entropy(logits[:, 2:], chosen[:, 1])
    assert_gradients([ChoiceLoss([2, 3]).gradient(outputs, targets.astype(np.float32))], loss / 2, [logits])


def test_choices_are_checked_by_the_brier_score():
    outputs = np.log(np.float32([[[0.25], [0.75]]]))
    assert ChoiceLoss([2]).held_out(outputs, np.float32([[[1]]])) == pytest.approx(np.log(0.25**2 + 1e-4))


def test_the_spread_of_a_control_does_not_weigh_its_error():
    outputs, targets = normal(2, 4, 9).clip(-2, 2), normal(2, 2, 9)
    (both,) = leaves(outputs)
    errors, log_spreads = both[:, :2] - torch.from_numpy(targets), both[:, 2:]
    laplace = log_spreads + (errors.detach().abs() + 0.01) / log_spreads.exp()
    loss = ((errors.square() + 0.01).sqrt() + 0.01 * laplace).mean()
    assert_gradients([ControlLoss(np.full(2, -9), np.full(2, 9)).gradient(outputs, targets)], loss, [both])


def test_overshooting_a_saturated_action_costs_nothing():
    def loss(mean, target):
        outputs, targets = np.float32([[[mean], [0]]]), np.float32([[[target]]])
        return ControlLoss(np.array([-1.0]), np.array([1.0])).held_out(outputs, targets)

    assert loss(5.0, 1.0) == loss(-5.0, -1.0) == loss(0.2, 0.2) < loss(0.8, 1.0)
    assert loss(0.8, 1.0) == pytest.approx(loss(0.4, 0.2), rel=1e-4)


def test_changes_are_zero_or_student_t():
    outputs, changes = normal(2, 9, 10), normal(2, 3, 10) * (normal(2, 3, 10) > -0.5)
    (every,), seen = leaves(outputs), torch.from_numpy(changes)
    means, log_spreads, logits = every.chunk(3, dim=1)
    density = torch.distributions.StudentT(4, means, log_spreads.exp()).log_prob(seen) - np.log(3 / 8)
    repeats = functional.binary_cross_entropy_with_logits(logits, (seen == 0).float().clamp(1e-4, 1 - 1e-4))
    loss = repeats - (density * (seen != 0)).mean()
    assert ChangeLoss().held_out(outputs, changes) == pytest.approx(loss.item(), rel=1e-4)
    assert_gradients([ChangeLoss().gradient(outputs, changes)], loss, [every])


@pytest.mark.parametrize(("change", "sign"), [(1.0, -1), (1e-6, 0)])
def test_a_spread_below_its_floor_can_only_rise(change, sign):
    gradient = ChangeLoss().gradient(np.float32([[[0], [-8], [0]]]), np.float32([[[change]]]))
    assert np.sign(gradient[0, 1, 0]) == sign
