"""What a deep run can't do: found before it starts where possible, and otherwise as it happens."""

import math
from itertools import pairwise

from torch import Tensor

from rhucrl.algorithms.deep.algorithm import DeepAlgorithm
from rhucrl.algorithms.deep.defaults import apply_defaults, derive_defaults
from rhucrl.envs import Task, build_adversary
from rhucrl.errors import InputError
from rhucrl.models.factory import resolve_model_class
from rhucrl.runs.machine import choose_device
from rhucrl.settings.run import TrainSettings
from rhucrl.training.protocol import Metrics

EXPLOSION_FACTOR = 1e4  # times the largest value that the rewards seen so far could add up to
DATA_COPIES = 6  # the transitions, their successor, a checkpoint, and a fit's tables
WEIGHT_COPIES = 8  # gradients, Adam's moments, targets and checkpoints
ACTIVATION_COPIES = 6  # of a layer's output, between the forward and the backward pass
STATE_COPIES = 4  # of a rollout's states: noise, the list, its stack and the sampled rows


def check_action_space(settings: TrainSettings, task: Task) -> None:
    if task.discrete:
        raise InputError(
            f"algorithm={settings.algorithm.name} needs Box actions, but the environment's are "
            f"{task.action_space}. Use algorithm=rlspi for discrete ones."
        )


def estimate_memory(settings: TrainSettings, task: Task) -> int:
    """The peak in bytes, beyond what the libraries take."""
    check_action_space(settings, task)
    settings = apply_defaults(settings, derive_defaults(task.spec, choose_device(settings.device)))
    learner = settings.learner
    games = max(len(settings.algorithm.games), 1 + learner.restarts)
    adversary = build_adversary(settings.adversary, task)
    history_length = max(settings.env.history_length, adversary.required_history_length)
    size = task.observation_size + history_length * (task.observation_size + task.action_size)
    row_count = settings.episodes * task.horizon
    row_size = 2 * size + task.action_size + adversary.size + adversary.effect_size + 2
    networks = [
        [size, *learner.agent_hidden, task.action_size],
        [size, *learner.adversary_hidden, size],
        *[[size, *learner.critic_hidden]] * 2,
    ]
    weights = sum(a * b for widths in networks for a, b in pairwise(widths))
    activations = ACTIVATION_COPIES * sum(sum(widths[1:]) for widths in networks) + 4 * size
    batch_rows = games * learner.batch_size
    round_rows = min(learner.round_updates, math.ceil(learner.updates_per_step * task.horizon))
    round_rows *= batch_rows
    floats = DATA_COPIES * row_count * row_size + WEIGHT_COPIES * games * weights
    if not settings.algorithm.model_based:
        floats += batch_rows * activations + round_rows * row_size
        return 4 * settings.num_seeds * floats

    model = resolve_model_class(settings.model).estimate_memory(
        settings.model, size + adversary.effect_size, size + 1, row_count
    )
    step_bytes = 4 * activations + model.per_row
    rollout_rows = games * learner.imagined_rollouts
    floats += settings.model.calibration_episodes * task.horizon * size
    update = learner.rollout_steps * (batch_rows * step_bytes + 4 * round_rows * size)
    start_states = rollout_rows * (4 * STATE_COPIES * learner.imagined_steps * size + step_bytes)
    selection = learner.selection.finalists * learner.selection.starts * 32 * task.horizon
    peak = max(update, start_states, selection)
    return settings.num_seeds * (4 * floats + model.per_seed + peak) + model.shared


def diagnose_divergence(algorithm: DeepAlgorithm, index: int, metrics: Metrics) -> str | None:
    """Why the seed at `index` in the batch can't continue, or None."""
    data = algorithm.buffer.transitions
    if not data.valid[index].any():
        return "no step of the simulator gave finite numbers"
    networks: dict[str, list[Tensor]] = {}
    if algorithm.world_model is not None:
        tensors = algorithm.world_model.model.state_dict().values()
        networks["model"] = [x for x in tensors if x.shape[:1] == (len(algorithm.seeds),)]
    networks |= {name: [weights] for name, weights in algorithm.learner.optimizer.weights.items()}
    for name, parts in networks.items():
        if not all(tensor[index].isfinite().all() for tensor in parts):
            return f"the weights of its {name} are no longer finite. Try a lower learning rate."
    reward = max(data.reward[index].abs().max().item(), 1.0)
    value, discount = abs(metrics["loss/agent"]), algorithm.settings.learner.discount
    if not math.isfinite(value) or value > EXPLOSION_FACTOR * reward / (1 - discount):
        return (
            f"its critic's values exploded to {value:.3g}, with no reward beyond {reward:.3g}. "
            "Try a lower learner.learning_rate or learner.discount."
        )
    return None
