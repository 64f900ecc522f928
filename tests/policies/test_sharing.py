"""Each environment's copy of a stateful policy has its own memory, and the same weights."""

import copy
import threading

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

from safeimitate.policies import as_policy
from safeimitate.safety import fork
from tests.fixtures import toy


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = torch.nn.GRU(1, 4)
        self.register_buffer("hidden", torch.zeros(1, 4))

    def reset(self):
        self.hidden.zero_()

    @torch.no_grad()
    def forward(self, x):
        self.hidden.copy_(self.rnn(torch.tensor([[float(x)]]), self.hidden)[1])
        return self.hidden.sum().item()


class Table:
    """Large weights, and a small memory that is written in place."""

    def __init__(self):
        self.layers, self.level = {"first": [np.linspace(0, 1, 50_000)]}, np.zeros(1)

    def reset(self):
        self.level[:] = 0

    def __call__(self, x):
        self.level += x
        return float(self.level[0] * self.layers["first"][0][7])


class Ring:
    """A large memory, which `reset` clears or leaves as it is."""

    def __init__(self, clears):
        self.past, self.count, self.clears = np.zeros(50_000), 0, clears

    def reset(self):
        self.count = 0
        if self.clears:
            self.past[:] = 0

    def __call__(self, x):
        self.count += 1
        self.past[self.count] = x
        return self.past[: self.count + 1].sum() + self.count


@pytest.mark.parametrize("original", [Recurrent(), Table(), Ring(True), Ring(False)], ids=type)
def test_forks_act_as_whole_copies_do(original):
    policy = as_policy(original)
    forks, copies = [policy, policy.fork(), policy.fork().fork()], [copy.deepcopy(original) for _ in range(3)]
    for step in range(8):
        for slot, (twin, whole) in enumerate(zip(forks, copies, strict=True)):
            if step in (0, 3 + slot):
                twin.reset(), whole.reset()
            assert twin(step + 10 * slot) == whole(step + 10 * slot)


@pytest.mark.parametrize("bound", [False, True])
def test_weights_are_shared(bound):
    module, table = Recurrent(), Table()
    twins = [as_policy(own.__call__ if bound else own).fork() for own in (module, table)]
    for twin in twins:
        twin.reset(), twin(1)
    first, second = (twin.wrapped.__self__ if bound else twin.wrapped for twin in twins)
    assert [*map(id, first.parameters())] == [*map(id, module.parameters())] and first is not module
    assert np.shares_memory(second.layers["first"][0], table.layers["first"][0])
    assert table.layers["first"][0].flags.writeable


def test_models_inside_a_policy_or_a_safety_action_are_shared():
    owner = Table()
    owner.parts = PPO("MlpPolicy", "Pendulum-v1"), toy.monitor().policy, torch.nn.Parameter(torch.zeros(2))
    owner.parts[0].lock = threading.Lock()  # as a model's workers and log files, it cannot be copied
    for twin in as_policy(owner).fork().wrapped, fork(owner):
        assert [*map(id, twin.parts)] == [*map(id, owner.parts)] and twin.level is not owner.level


def test_a_policy_s_own_error_still_comes_through():
    with pytest.raises(TypeError, match="add"):
        as_policy(Table()).fork()("text")
