"""Budgets in episodes and steps, derived from the settings and the size of the problem."""

import math
from dataclasses import dataclass

from rhucrl.settings.audit import MAX_EPISODES, AuditSettings

MAX_SMALL_OBSERVATION_SIZE = 8  # up to which a beam can cover the reachable states
MAX_CORNERS = 4  # of the adversary's box, that one decision of a search tries
MIN_SCORED_EPISODES = 4
PLANS_PER_EPISODE = 100
MIN_BEAM_WIDTH, MAX_BEAM_WIDTH = 4, 256
BEAM_WIDTH_PER_EPISODE = 8
MAX_TRAINING_ENVS = 256
MIN_EPISODES_PER_TRAINING_ENV = 4  # so that later episodes profit from earlier ones


@dataclass(frozen=True)
class Budget:
    """For each seed, with `effort` applied. `AuditSettings` describes the fields."""

    horizon: int
    parallel: int
    scored_episodes: int
    search_episodes: int
    grid_episodes: int
    trained_episodes: int  # scored episodes of the trained attacker
    training_steps: int
    training_envs: int
    updates: int
    discount: float
    num_corners: int
    plan_every: int
    lookahead: int
    planner_episodes: int
    beam_width: int
    beam_episodes: int


def derive_budget(
    settings: AuditSettings, horizon: int, observation_size: int, attack_size: int
) -> Budget:
    """An explicit setting is used as it is. Nothing depends on a clock."""

    def count_episodes(steps: float, minimum: int = 1) -> int:
        return min(max(minimum, round(settings.effort * steps / horizon)), MAX_EPISODES)

    is_small = observation_size <= MAX_SMALL_OBSERVATION_SIZE
    scoring_steps = settings.scoring_steps or (48_000 if is_small else 16_000)
    scored = settings.episodes or count_episodes(scoring_steps, MIN_SCORED_EPISODES)

    def count_scored_episodes(steps: float) -> int:
        return settings.episodes or min(scored, count_episodes(steps, MIN_SCORED_EPISODES))

    corners = min(2**attack_size, MAX_CORNERS)
    lookahead = min(max(20, 3 * horizon // 10), 60) if is_small else 20
    lookahead = settings.lookahead or max(lookahead, settings.plan_every or 1)
    plan_every = settings.plan_every or min(max(1, horizon // PLANS_PER_EPISODE), 10, lookahead)
    planner_cost = 1 + (1 + corners) * lookahead / plan_every

    parallel = settings.parallel or max(
        512 if is_small else 64, corners * (settings.beam_width or 0)
    )
    # A narrow beam misses attacks, while few episodes only widen the interval.
    paths = count_episodes(settings.beam_steps / corners)
    width = min(math.isqrt(BEAM_WIDTH_PER_EPISODE * paths), paths // MIN_SCORED_EPISODES)
    width = max(MIN_BEAM_WIDTH, width)
    width = settings.beam_width or max(1, min(width, MAX_BEAM_WIDTH, parallel // corners))

    training_episodes = settings.training_episodes or count_episodes(settings.training_steps)
    max_envs = min(training_episodes // MIN_EPISODES_PER_TRAINING_ENV, MAX_TRAINING_ENVS, parallel)
    training_steps = training_episodes * horizon
    divisors = [count for count in range(1, max_envs + 1) if training_steps % count == 0]
    return Budget(
        horizon=horizon,
        parallel=parallel,
        scored_episodes=scored,
        search_episodes=count_episodes(settings.search_steps),
        grid_episodes=count_episodes(settings.grid_steps),
        trained_episodes=scored,
        training_steps=training_steps,
        training_envs=max(divisors, default=1),
        updates=max(1, round(settings.effort * settings.updates)),
        discount=settings.discount,
        num_corners=corners,
        plan_every=plan_every,
        lookahead=lookahead,
        planner_episodes=count_scored_episodes(settings.planner_steps / planner_cost),
        beam_width=width,
        beam_episodes=count_scored_episodes(settings.beam_steps / (width * corners)),
    )
