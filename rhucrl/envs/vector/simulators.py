"""Many instances of a task, stepped together under one kind of adversary."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from rhucrl.envs.adversaries.base import Adversary
from rhucrl.envs.instances.seeding import create_side_generator
from rhucrl.envs.task import Task
from rhucrl.envs.types import Array, Env
from rhucrl.envs.vector.backends import SequentialBackend, StepBatch, VectorBackend
from rhucrl.envs.vector.broadcast import find_broadcast_backend
from rhucrl.envs.vector.states import check_state_transfer
from rhucrl.errors import InputError


class Step(NamedTuple):
    """One row for each instance. Numbers are finite, and float32 except for observations."""

    next_observation: Array  # the true successor, also where the episode ended
    reward: Array
    terminated: Array
    truncated: Array
    valid: (
        Array  # False: it diverged, the row is a placeholder, and the episode counts as truncated
    )
    effect: Array  # as `Adversary.effect` gives it; a discrete action appears as its number
    observation: Array  # to act on next: a new episode's first where the last one ended


@dataclass(frozen=True)
class Snapshot:
    states: Any
    observations: Array
    steps: Array
    attacks: Array


class Simulators:
    """NumPy in and out. Each instance depends on its own seed and inputs, and resets itself."""

    def __init__(
        self, task: Task, adversary: Adversary, count: int, render_mode: str | None = None
    ) -> None:
        self.task, self.adversary, self.count = task, adversary, count
        self._render_mode = render_mode
        self._envs: list[Env] = []
        self._open_backend: VectorBackend | None = None
        self._observations = np.zeros((count, task.observation_size), task.observation_dtype)
        self._steps = np.zeros(count, int)  # taken in the current episode
        self._attacks = np.zeros((count, adversary.size), np.float32)  # of the last step
        self._chances = ChanceStreams([])
        self._open()

    def reset(self, seeds: Sequence[int]) -> Array:
        if len(seeds) != self.count:
            raise ValueError(f"{self.count} simulators need as many seeds, not {len(seeds)}")
        if self._open_backend is None:
            self._open()
        for index, seed in enumerate(seeds):
            self._start_episode(index, int(seed))
        if self.adversary.uses_chance:
            self._chances = ChanceStreams(seeds)
        return self._observations.copy()

    def step(self, actions: Array, attacks: Array, active: Array | None = None) -> Step:
        """`actions` are in the environment's units, `attacks` [n, size] in [-1, 1].

        Both are clipped, but see `Adversary.clips_actions`. A NaN invalidates only its own row.
        Instances where `active` is false are not stepped: their rows are invalid, and end nothing.
        """
        active = np.ones(self.count, bool) if active is None else np.asarray(active, bool)
        actions, attacks, valid = self._sanitize(actions, attacks)
        uses_chance = self.adversary.uses_chance
        chances = self._chances.draw() if uses_chance else np.zeros((self.count, 1))
        executed = self.adversary.execute(actions, attacks, chances)
        next_observations, rewards, terminated, truncated = self._advance(executed, attacks, active)
        valid &= active & np.isfinite(rewards) & _find_finite_rows(next_observations)
        if not valid.all():
            next_observations[~valid], rewards[~valid] = self._observations[~valid], 0

        self._steps += active
        terminated &= valid
        truncated |= (active & ~valid) | (self._steps >= self.task.horizon)
        self._observations[:] = next_observations
        for index in np.flatnonzero(terminated | truncated).tolist():
            self._start_episode(index, None)
        effect = self.adversary.compute_real_effect(executed, attacks).astype(np.float32)
        return Step(
            next_observations,
            rewards,
            terminated,
            truncated,
            valid,
            effect,
            self._observations.copy(),
        )

    @property
    def can_restore(self) -> bool:
        """Whether `save` and `restore` capture this environment, as shown by a trial."""
        cache = self.task.cache
        if "can_restore" not in cache and self.task.max_instances is None:
            with self.task.pool.borrow_pair() as envs:
                cache["can_restore"] = check_state_transfer(*envs, self.task.horizon)
        return bool(cache.get("can_restore"))

    def render(self) -> Any:
        """A frame of the first instance, in the constructor's `render_mode`."""
        return self._envs[0].render()

    def save(self) -> Snapshot:
        arrays = (self._observations, self._steps, self._attacks)
        return Snapshot(self._backend.save(), *(array.copy() for array in arrays))

    def restore(self, snapshot: Snapshot, sources: Sequence[int] | Array | None = None) -> Array:
        """Instance i continues from row `sources[i]` (by default i). Returns the observations.

        The snapshot may come from other simulators of the same task and adversary, of any count.
        Random streams are not restored, so these simulators must have been reset once.
        """
        rows = np.arange(self.count) if sources is None else np.asarray(sources)
        self._backend.restore(snapshot.states, rows)
        self._observations[:] = snapshot.observations[rows]
        self._steps[:] = snapshot.steps[rows]
        self._attacks[:] = snapshot.attacks[rows]
        return self._observations.copy()

    def close(self) -> None:
        """Return the instances to the task's pool. A later `reset` takes new ones."""
        if self._open_backend is None:
            return
        backend, envs, self._open_backend, self._envs = self._open_backend, self._envs, None, []
        backend.close()
        if self._render_mode:
            for env in envs:
                env.close()
        else:
            self.task.pool.release(envs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _backend(self) -> VectorBackend:
        if self._open_backend is None:
            raise RuntimeError(
                "these simulators are closed, or others have taken the environment's only instance"
            )
        return self._open_backend

    def _open(self) -> None:
        pool, threads = self.task.pool, self.task.settings.threads
        if self._render_mode:
            self._envs = [pool.construct_unpooled(self._render_mode) for _ in range(self.count)]
        else:
            self._envs = pool.acquire(1, self.close)
            if backend_class := find_broadcast_backend(self._envs[0], self.adversary):
                self._open_backend = backend_class(self._envs[0], self.adversary, self.count)
                return
            pool.release(self._envs)
            self._envs = pool.acquire(self.count, self.close)
        if pool.randomness.global_generators or self.adversary.has_shared_perturbation:
            threads = 1
        self._open_backend = SequentialBackend(self._envs, self.adversary, threads)

    def _sanitize(self, actions: Array, attacks: Array) -> tuple[Array, Array, Array]:
        """The actions and attacks that take effect, and the rows in which they were finite."""
        actions = self.task.actions.to_batch(actions, self.adversary.clips_actions)
        attacks = np.asarray(attacks, np.float32).reshape(self._attacks.shape).clip(-1, 1)
        if (held := self.adversary.held_columns).any():
            attacks = np.where(held & (self._steps[:, None] > 0), self._attacks, attacks)
        valid = _find_finite_rows(np.concatenate([actions, attacks], -1))
        if not valid.all():
            replacement = self.task.actions.to_batch(np.zeros_like(actions))
            actions, attacks = (
                np.where(np.isnan(actions), replacement, actions),
                np.nan_to_num(attacks),
            )
        self._attacks = attacks
        return actions, attacks, valid

    def _advance(self, executed: Array, attacks: Array, active: Array) -> StepBatch:
        outcomes = (
            np.zeros_like(self._observations),
            np.zeros(self.count, np.float32),
            np.zeros(self.count, bool),
            np.zeros(self.count, bool),
        )
        indices = np.flatnonzero(active)
        if len(indices) > 0:
            rows = slice(None) if len(indices) == self.count else indices  # a slice copies nothing
            values = attacks[rows]
            if self.adversary.perturbs_env:
                values = self.adversary.compute_values(values)
            parts = self._backend.step(indices, executed[rows], values)
            with np.errstate(over="ignore"):  # past float32's range counts as diverged
                for outcome, part in zip(outcomes, parts, strict=True):
                    outcome[rows] = part
        return outcomes

    def _start_episode(self, index: int, seed: int | None) -> None:
        observation = self._backend.reset(index, seed)
        if observation.shape != self._observations.shape[1:] or not np.isfinite(observation).all():
            raise InputError(
                f"reset() must give {self.task.observation_size} finite numbers, not {observation}"
            )
        self._observations[index] = observation
        self._steps[index] = 0


class ChanceStreams:
    """Uniform numbers [n, 1] for each step, with a stream for each seed, drawn in blocks."""

    BLOCK_SIZE = 256

    def __init__(self, seeds: Sequence[int]) -> None:
        self._generators = [create_side_generator(int(seed), "chance") for seed in seeds]
        self._block = np.empty((len(seeds), self.BLOCK_SIZE))
        self._draw_count = 0

    def draw(self) -> Array:
        column = self._draw_count % self.BLOCK_SIZE
        if column == 0:
            for generator, row in zip(self._generators, self._block, strict=True):
                generator.random(out=row)
        self._draw_count += 1
        return self._block[:, column, None]


def _find_finite_rows(rows: Array) -> Array:
    finite = np.isfinite(rows)
    # Reducing along short rows is slow, and seldom needed.
    return np.ones(len(rows), bool) if finite.all() else np.asarray(finite.all(-1))
