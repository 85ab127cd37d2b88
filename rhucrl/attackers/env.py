"""A frozen policy in a batched environment, as its attackers see it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, Self

import torch
from torch import Tensor

from rhucrl.attackers.space import ReducedSpace
from rhucrl.nn.rows import take_rows
from rhucrl.policy import Policy
from rhucrl.rollout import BatchedEnv, Step, rollout

type AttackFunction = Callable[["AttackEnv"], Tensor]

BRANCH_SEED_OFFSET = 2**30
ACTION_ROUNDING = 1e-4  # of a policy between two batch sizes, relative to its largest action


class BatchedPolicy(Protocol):
    """A `Policy` whose tensors lead with [seeds, num_envs]."""

    def create_state(self, num_envs: int) -> Tensor: ...

    def __call__(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]: ...


class PolicyBatch:
    """A `BatchedPolicy` with one policy for each seed."""

    def __init__(self, policies: Sequence[Policy]) -> None:
        self._policies = policies

    def create_state(self, num_envs: int) -> Tensor:
        return torch.stack([policy.create_state(num_envs) for policy in self._policies])

    def __call__(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        outputs = [policy(observation[i], state[i]) for i, policy in enumerate(self._policies)]
        actions, states = zip(*outputs, strict=True)
        return torch.stack(actions), torch.stack(states)


class AttackEnv(BatchedEnv):
    """The agent moves first, so attackers see both `observation` and `action`.

    Under an attack on observations the agent then responds again, to what it is shown.
    """

    action: Tensor  # [seeds, num_envs, act], the policy's response to `observation`
    episode_index: Tensor  # [num_envs], among the episodes of `PolicyEvaluator.run_episodes`
    last_attack: Tensor  # [seeds, num_envs, adversary.size], as the adversary received it
    space: ReducedSpace | None  # of the attacks that `step` takes; None for the adversary's

    def __init__(
        self,
        make_env: Callable[[int], BatchedEnv],
        policy: BatchedPolicy,
        num_envs: int,
        on_step: Callable[[int], None] = lambda num_envs: None,
    ) -> None:
        self._make_env, self._policy, self._on_step = make_env, policy, on_step
        self._env = env = make_env(num_envs)
        self.shape, self.horizon = env.shape, env.horizon
        self.adversary, self.device = env.adversary, env.device
        self._held_columns = torch.tensor(env.adversary.held_columns, device=env.device)
        self._alignment: tuple[Tensor, Tensor] | None = None
        self.select_space(None)
        # The reward [seeds, 1] of each step that an episode loses by diverging.
        self.reward_floor = torch.zeros(env.shape[0], 1, device=env.device)
        self._branches: dict[int, Self] = {}

    @property
    def features(self) -> Tensor:
        """[seeds, num_envs, obs + act]."""
        return torch.cat([self.observation, self.action], -1)

    def select_space(self, space: ReducedSpace | None) -> None:
        self.space, self.attack_size = space, space.size if space else self.adversary.size

    def encode_action(self, action: Tensor) -> Tensor:
        return self._env.encode_action(action)

    def find_violations(self, observation: Tensor) -> Tensor:
        return self._env.find_violations(observation)

    def compute_response(self, attacks: Tensor) -> tuple[Tensor, Tensor]:
        """The policy's actions and next states [seeds, num_envs, k, ...] under k attacks."""
        observation, state = (
            each.repeat_interleave(attacks.shape[2], 1) for each in (self.observation, self._state)
        )
        seen = self._env.perturb_observation(observation, attacks.flatten(1, 2))
        action, state = self._policy(seen, state)
        return action.unflatten(1, attacks.shape[1:3]), state.unflatten(1, attacks.shape[1:3])

    def _start_episodes(self, seeds: Tensor) -> Tensor:
        self._seeds, observation = seeds, self._env.reset(seeds)
        self._state = self._initial_state = self._policy.create_state(self.shape[1])
        self._remaining_steps = torch.full(self.shape, self.horizon, device=self.device)
        self.last_attack = torch.zeros(*self.shape, self.adversary.size, device=self.device)
        self.action, self._next_state = self._policy(observation, self._state)
        return observation

    def step(self, action: Tensor, attack: Tensor, active: Tensor) -> Step:
        played, state = self.space.expand(attack, self) if self.space else attack, self._next_state
        if self.adversary.held_columns.any():
            is_held = self._held_columns & (self._remaining_steps < self.horizon)[..., None]
            played = self.last_attack.where(is_held, played)
        if self.adversary.perturbs_observations:
            responses = self.compute_response(played.float().clamp(-1, 1)[:, :, None])
            action, state = (each[:, :, 0] for each in responses)
        if self._alignment:
            action, self._alignment = self._align(action, *self._alignment), None
        step, self.last_attack = self._env.step(action, played, active), played
        done, penalty = step.done, step.diverged * self._remaining_steps * self.reward_floor
        self._remaining_steps = (self._remaining_steps - 1).masked_fill(done, self.horizon)
        self.observation = self._env.observation
        self._state = torch.where(done[..., None], self._initial_state, state)
        self.action, self._next_state = self._policy(self.observation, self._state)
        self._on_step(self.shape[1])
        return step._replace(attack=attack, reward=step.reward + penalty)

    def run(
        self, select_attack: AttackFunction, num_steps: int, auto_reset: bool = False
    ) -> Iterator[Step]:
        """The `rollout` of the policy under `select_attack`."""

        def select_actions(env: AttackEnv) -> tuple[Tensor, Tensor]:
            attack = select_attack(env)  # first, since it may call `align_action`
            return env.action, attack

        return rollout(self, select_actions, num_steps, auto_reset)

    @property
    def can_restore(self) -> bool:
        return self._env.can_restore

    def restore(self, source: Self, rows: Tensor) -> None:
        self._env.restore(source._env, rows)
        self.observation, self.step_index = self._env.observation, source.step_index
        self.action, self.active = take_rows(source.action, rows), take_rows(source.active, rows)
        for name in ("_state", "_next_state", "_remaining_steps", "last_attack"):
            setattr(self, name, take_rows(getattr(source, name), rows))

    def branch(self, num_branches: int) -> Self:
        """An environment in which each episode continues `num_branches` times, in adjacent rows.

        It is reused by the next call. Branches have their own noise, common to an episode's.
        """
        rows = torch.arange(self.shape[1]).repeat_interleave(num_branches)
        if num_branches not in self._branches:
            created = type(self)(self._make_env, self._policy, len(rows), self._on_step)
            self._branches[num_branches] = created
            created.reset(self._seeds[:, rows] + BRANCH_SEED_OFFSET)
        branches = self._branches[num_branches]
        branches.reward_floor = self.reward_floor
        branches.select_space(self.space)
        branches.restore(self, rows.to(self.device).expand(self.shape[0], -1))
        return branches

    def align_action(self, features: Tensor, action_scale: Tensor) -> None:
        """Adopt the action of recorded `features` where ours differs from it only by rounding.

        An unstable system would amplify the rounding, and leave the recorded trajectory.
        """
        if self.adversary.perturbs_observations:  # `step` computes the action
            self._alignment = features, action_scale
        else:
            self.action = self._align(self.action, features, action_scale)

    def _align(self, own_action: Tensor, features: Tensor, action_scale: Tensor) -> Tensor:
        observation, action = features.tensor_split([self.observation.shape[-1]], -1)
        is_equal = (observation == self.observation).all(-1, keepdim=True)
        is_close = ((action - own_action).abs() <= ACTION_ROUNDING * action_scale).all(-1, True)
        return torch.where(is_equal & is_close, action.to(own_action), own_action)

    def close(self) -> None:
        self._env.close()
        for branches in self._branches.values():
            branches.close()
