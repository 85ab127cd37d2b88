"""Random actions that are held for several steps."""

import torch
from torch import Tensor

from rhucrl.streams import Streams

GREEDY = -1  # in an exploration plan, a step on which the policy selects the action


def sample_exploration_plan(
    streams: Streams, shape: tuple[int, int], action_count: int, probability: float, hold: int
) -> Tensor:
    """[seeds, num_envs, steps]: each segment has a random action index, or else `GREEDY`.

    A segment lasts `hold` steps on average, so 1 is ε-greedy exploration with ε = `probability`.
    """
    start_noise, explore_noise, action_noise = streams.uniform(3, *shape).unbind(1)
    random_actions = (action_noise * action_count).long().clamp(max=action_count - 1)
    plan = torch.where(explore_noise < probability, random_actions, GREEDY)
    segment_starts = (torch.arange(shape[1]) * (start_noise < 1 / hold)).cummax(-1).values
    return plan.gather(-1, segment_starts)
