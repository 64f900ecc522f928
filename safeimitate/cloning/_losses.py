"""What the policy and dynamics networks minimise. Outputs and targets are (members, batch, values)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from safeimitate.cloning._networks import LOG_SPREAD
from safeimitate.cloning._training import Loss


def choice_losses(classes: Sequence[int]) -> tuple[Loss, Loss]:
    """Training and held-out loss for one categorical choice per action dimension."""

    def loss(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        chosen = [
            # With the classes ahead of the batch, softmax runs along contiguous memory.
            logits.mT.contiguous().log_softmax(1).gather(1, targets[:, None, :, index].long())
            for index, logits in enumerate(outputs.split(list(classes), dim=2))
        ]
        return -torch.cat(chosen, dim=1).mean()

    def held_out(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        # The Brier score: a few confident mistakes on a decision boundary must not end training early.
        errors = [
            logits.softmax(2) - functional.one_hot(targets[..., index].long(), logits.shape[2])
            for index, logits in enumerate(outputs.split(list(classes), dim=2))
        ]
        return (torch.cat(errors, dim=2).square().mean() + 1e-4).log()

    return loss, held_out


def control_losses(low: np.ndarray, high: np.ndarray) -> tuple[Loss, Loss]:
    """Training and held-out loss for continuous actions: a mean and a log spread per dimension."""
    lowest, highest = torch.tensor(low, dtype=torch.float32), torch.tensor(high, dtype=torch.float32)

    def errors(means: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        # Where the expert saturates, any mean beyond the bound gives the right action.
        error = means - targets
        beyond = ((targets >= highest) & (error > 0)) | ((targets <= lowest) & (error < 0))
        return error.masked_fill(beyond, 0)

    def huber(error: torch.Tensor) -> torch.Tensor:
        return (error.square() + 0.01).sqrt().mean() - 0.1

    def loss(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        means, log_spreads = outputs.chunk(2, dim=2)
        error = errors(means, targets)
        # The spread follows the error but does not weigh it: hard states must not be explained away.
        spread_loss = log_spreads + (error.detach().abs() + 0.01) * (-log_spreads.clamp(*LOG_SPREAD)).exp()
        return huber(error) + 0.01 * spread_loss.mean()

    def held_out(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return (huber(errors(outputs.chunk(2, dim=2)[0], targets)) + 1e-3).log()

    return loss, held_out


def change_loss(outputs: torch.Tensor, changes: torch.Tensor) -> torch.Tensor:
    """Negative log-likelihood of each sensor's change: exactly zero, or else Student-t (ν = 4).

    The heavy tail keeps contacts from blurring the smooth stretches between them.
    """
    means, log_spreads, repeat_logits = outputs.chunk(3, dim=2)
    repeated = (changes == 0).float()
    floor = LOG_SPREAD[0]
    log_spreads = floor + functional.relu(log_spreads - floor)
    z = (changes - means) * (-log_spreads).exp()
    moved = log_spreads + 2.5 * torch.log(1 + z.square() / 4)
    repeats = functional.binary_cross_entropy_with_logits(repeat_logits, repeated.clamp(1e-4, 1 - 1e-4))
    return (moved * (1 - repeated)).mean() + repeats
