"""Multi-step predictions of the world model, and what they say about a policy's safety."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rhucrl.algorithms.deep.agent import AgentBatch, AgentWeights
from rhucrl.algorithms.deep.algorithm import DeepAlgorithm
from rhucrl.algorithms.deep.history import History
from rhucrl.data import Transitions
from rhucrl.data.diagnostics import compute_history_error_ratio, measure_outside_fraction

ERROR_STEPS, ERROR_WINDOWS = 20, 512  # of the held-out predictions
EPISODES_PER_ATTACK = 32
FIXED_ATTACKS = (0.0, 1.0, -1.0)  # 0 leaves the attack to the learned adversary
LIMIT_SLACK = 0.04  # in standard deviations; the model ends episodes about this far inside a limit
ADVISED_HISTORY_LENGTH = 2
MIN_DIAGNOSIS_ROWS = 100


class Rollouts(NamedTuple):
    """Each field is [seeds, n, steps, ...]."""

    state: Tensor  # before the step
    action: Tensor
    next_observation: Tensor
    alive: Tensor  # before the step
    unsafe: Tensor  # a limit is crossed, or the observation leaves the model's range


@torch.no_grad()
def predict_rollouts(
    algorithm: DeepAlgorithm,
    state: Tensor,
    select_inputs: Callable[[Tensor, int], tuple[Tensor, Tensor]],
    step_count: int,
    beta: float,
    noise_scale: float = 1.0,
    is_exploring: bool = False,
) -> Rollouts:
    """`select_inputs(state, step_index)` gives the action and the effect, each [seeds, n, size].

    Each step errs by `beta` confidence half-widths, away from the center of the safe range. If
    `is_exploring`, that range extends to where predictions are clamped.
    """
    model, size = algorithm.world_model, algorithm.spec.observation_size
    assert model is not None
    low, high = model.exit_low[..., :size], model.exit_high[..., :size]
    if is_exploring:
        low = model.low[..., :size].where(low.isfinite(), low)
        high = model.high[..., :size].where(high.isfinite(), high)
    if algorithm.spec.limits is not None:
        slack = LIMIT_SLACK * model.input_scaler.std[..., :size]
        limit_low, limit_high = map(state.new_tensor, algorithm.spec.limits)
        low, high = low.maximum(limit_low + slack), high.minimum(limit_high - slack)
    streams, signed_beta = algorithm.open_streams("predict"), state.new_full((1, 1, 1), -beta)
    noises = noise_scale * streams.normal(step_count, state.shape[1], size)
    alive, steps = torch.ones_like(state[..., 0], dtype=torch.bool), []
    no_shift = state.new_zeros(*state.shape[:2], algorithm.sizes.attack)
    for index, noise in enumerate(noises.unbind(1)):
        action, effect = select_inputs(state, index)
        eta = torch.where(high - state[..., :size] < state[..., :size] - low, 1.0, -1.0)
        result = model.step(
            state[:, None], effect[:, None], signed_beta, eta[:, None], noise[:, None]
        )
        observation, _, survival = (part[:, 0] for part in result)
        unsafe = alive & ((observation <= low) | (observation >= high)).any(-1)
        steps.append((state, action, observation, alive, unsafe))
        state = algorithm.history.advance(state, action, no_shift, observation)
        alive = alive & (survival > 0.5)
    return Rollouts(*(torch.stack(field, 2) for field in zip(*steps, strict=True)))


def select_attacked_inputs(
    algorithm: DeepAlgorithm, state: Tensor, select_action: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """The action and the effect, where the rows of `state` cycle through `FIXED_ATTACKS`.

    `select_action` receives the learner's own deterministic action.
    """
    sizes, shape = algorithm.sizes, state.shape[:2]
    fixed = torch.tensor(FIXED_ATTACKS).repeat(shape[1] // len(FIXED_ATTACKS))[:, None]
    outputs = algorithm.select_action(
        state.cpu(), fixed.expand(*shape, sizes.attack), torch.zeros(*shape, sizes.sampled)
    )
    own_action, attack = (output.to(state.device) for output in outputs)
    action = select_action(own_action)
    return action, algorithm.adversary.effect(action, attack, torch.rand_like(state[..., :1]))


def compute_prediction_errors(algorithm: DeepAlgorithm, unseen: Transitions) -> Tensor:
    """[seeds, steps]: the RMS error of open-loop predictions, in standard deviations."""
    assert algorithm.world_model is not None
    data = algorithm.history.augment(unseen)
    row_count, size = data.valid.shape[1], algorithm.spec.observation_size
    first_rows = torch.linspace(0, row_count - 1, min(row_count, ERROR_WINDOWS)).long()
    rows = first_rows[:, None].to(algorithm.device) + torch.arange(ERROR_STEPS).to(algorithm.device)
    windows = Transitions(*(field[:, rows.clamp(max=row_count - 1)] for field in data))
    is_continued = (windows.observation[:, :, 1:] == windows.next_observation[:, :, :-1]).all(-1)
    counted = torch.nn.functional.pad(is_continued, (1, 0), value=True) & (rows < row_count)
    counted = counted.cummin(-1).values
    predicted = predict_rollouts(
        algorithm,
        windows.observation[:, :, 0],
        lambda _, index: (windows.action[:, :, index], windows.effect[:, :, index]),
        ERROR_STEPS,
        beta=0.0,
        noise_scale=0.0,
    )
    scale = algorithm.world_model.input_scaler.divisor[:, None, :, :size]
    error = (predicted.next_observation - windows.next_observation[..., :size]) / scale
    mean_square = (error.square().mean(-1) * counted).sum(1) / counted.sum(1)
    return mean_square.sqrt()[:, counted[0].any(0)]


def assess_agents(algorithm: DeepAlgorithm, weights: AgentWeights) -> list[dict[str, Any]]:
    """For each seed's only agent, figures from attacked episodes of the pessimistic model."""
    agents = AgentBatch(algorithm.learner.policies.agent, weights)
    starts = algorithm.list_starts(EPISODES_PER_ATTACK)[0].repeat_interleave(len(FIXED_ATTACKS), 1)
    rollouts = predict_rollouts(
        algorithm,
        starts,
        lambda state, _: select_attacked_inputs(
            algorithm, state, lambda _: agents(state, state)[0]
        ),
        algorithm.spec.horizon,
        algorithm.settings.learner.selection.pessimism,
    )
    data, results = algorithm.buffer.transitions, []
    visited = torch.cat(
        [rollouts.state[..., : algorithm.spec.observation_size], rollouts.action], -1
    )
    for index, alive in enumerate(rollouts.alive):
        logged = torch.cat([data.observation[index], data.action[index]], -1)
        result = {"outside_data_rate": measure_outside_fraction(logged, visited[index][alive])}
        if algorithm.spec.limits is not None:
            by_attack = rollouts.unsafe[index].any(-1).view(-1, len(FIXED_ATTACKS))
            result["violation_rate"] = float(by_attack.double().mean(0).max())
        results.append(result)
    return results


def advise_on_history(algorithm: DeepAlgorithm, seed_index: int) -> list[str]:
    """A warning if the data of that seed is predicted twice as well with a longer history."""
    own = Transitions(*(field[seed_index, None] for field in algorithm.buffer.transitions))
    if own.valid.sum() < MIN_DIAGNOSIS_ROWS:
        return []
    spec, length = algorithm.spec, algorithm.history.length + ADVISED_HISTORY_LENGTH
    state = History(length, spec.observation_size, spec.action_size).augment(own).observation
    known, history = state[own.valid].tensor_split([algorithm.sizes.state], -1)
    inputs = torch.cat([known, own.effect[own.valid]], -1)
    change = (own.next_observation - own.observation)[own.valid]
    if (ratio := compute_history_error_ratio(inputs, history, change)) > 0.5:
        return []
    return [
        f"A history cuts the held-out error of a regression by {1 - ratio:.0%}, so the observation "
        f"may omit a velocity or a delay. Try env.history_length={length}."
    ]
