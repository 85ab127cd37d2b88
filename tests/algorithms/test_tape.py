"""A replayed step gives the bits of an eager one."""

import pytest
import torch
from toy_games import PHYSICS, Cliff, create_trainer, run_episodes

from rhucrl.nn.graph import GraphStep

CALL_COUNT = 6


def update_in_place(x):
    total = torch.zeros(3)
    total[1:] += x[0, :2]
    return total.add_(torch.tensor([1.0, 2, 3]).mul_(x[1]))


def compute_gradient(x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(torch.nn.functional.layer_norm(x, [3]).clamp(max=1).exp().sum(), x)[
        0
    ]


REPLAYABLE = [
    update_in_place,
    compute_gradient,
    lambda x: (2 - x.T / 3).sin().unsqueeze_(0).cumsum(1),
    lambda x: x[x.argsort(0)[:, 0]].max(1).values,
    lambda x: (x.bfloat16() * 0.123 + 1.001).float(),
    lambda x: ((x > 0.3).long() * 2.5).double() / 7,
    lambda x: x[1:],
]
READS_VALUES = [
    lambda x: x * x.sum().item(),
    lambda x: x if x[0, 0] > 0 else -x,
    lambda x: x[x > 0].sum(),
    lambda x: torch.from_numpy(x.numpy() ** 2),
    lambda x: torch.tensor(x.tolist()),
]


@pytest.mark.parametrize("function", REPLAYABLE + READS_VALUES)
def test_step_equals_the_function_and_is_replayed_unless_it_reads_values(function):
    calls, generator = [], torch.Generator().manual_seed(0)
    step = GraphStep(lambda x: calls.append(None) or function(x))
    for row_count in 4, 2:
        for x in torch.randn(CALL_COUNT, row_count, 3, generator=generator):
            torch.testing.assert_close(step(x), function(x), atol=0, rtol=0)
    assert len(calls) == 2 * (CALL_COUNT if function in READS_VALUES else 2)


@pytest.mark.parametrize(
    "overrides",
    [
        f"{PHYSICS} env.limits={{0:[0,0.95]}} model.ensemble.layer_norm=true",
        "adversary=observation env.history_length=1",
        "algorithm=rarl",
    ],
)
def test_training_is_the_same_with_and_without_replay(overrides, monkeypatch):
    def train():
        brief = "episodes=2 learner.updates_per_step=0.15 model.ensemble.steps=8"
        trainer = create_trainer(Cliff, f"{brief} learner.selection.attack_steps=512 {overrides}")
        run_episodes(trainer)
        state = trainer.algorithm.state_dict()
        output = trainer.select_policies()[0]
        return state["learner"], state["model"], output.pessimistic_return

    replayed = train()
    monkeypatch.setattr("rhucrl.nn.graph.record_tape", lambda step: (step(), None))
    torch.testing.assert_close(replayed, train(), atol=0, rtol=0)
