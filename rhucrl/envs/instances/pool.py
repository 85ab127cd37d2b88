"""The instances of one environment, inspected once and then reused."""

import logging
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from rhucrl.envs.actions import create_actions
from rhucrl.envs.instances.factory import EnvFactory
from rhucrl.envs.instances.horizon import find_horizon, get_time_limit
from rhucrl.envs.instances.inspection import (
    are_independent,
    choose_observation_dtype,
    inspect_randomness,
)
from rhucrl.envs.instances.layers import strip_default_wrappers
from rhucrl.envs.instances.seeding import seed_global_generators
from rhucrl.envs.instances.spaces import flatten_actions, flatten_observations
from rhucrl.envs.types import Env
from rhucrl.errors import InputError
from rhucrl.settings.env import EnvSettings

logger = logging.getLogger(__name__)


class EnvPool:
    """Lends instances with flat spaces and no time limit. Constructing one can take seconds."""

    def __init__(self, settings: EnvSettings, factory: EnvFactory, original: Env) -> None:
        """`original` is the first instance from `factory`. The pool takes ownership of it."""
        self._settings, self._factory = settings, factory
        self._instance_count = 1
        self._owns_instances = True
        self._evict: Callable[[], None] | None = None
        self._idle: list[Env] = []
        self.max_instances: int | None = None
        try:
            env = self._flatten(original)
            self.actions = create_actions(env.action_space)
            self.randomness = inspect_randomness(env, settings.horizon or get_time_limit(original))
            self.observation_dtype = choose_observation_dtype(env, self.randomness)
            with seed_global_generators(0):
                self.horizon = find_horizon(original, env, settings.horizon)
            self._idle += map(self._adapt, self._inspect_second_instance(env))
        except BaseException:
            original.close()
            raise
        if self._owns_instances:
            weakref.finalize(self, _close_all, self._idle)

    def acquire(self, count: int, evict: Callable[[], None] | None = None) -> list[Env]:
        """With `max_instances` 1, the next borrower calls `evict` to have the instance released."""
        if self.max_instances == 1:
            if count > 1:
                raise InputError(f"the environment allows one instance at a time, not {count}")
            if self._evict:
                self._evict()
            self._evict = evict
        while len(self._idle) < count:
            try:
                self._idle.append(self._construct())
            except Exception as error:
                if self._instance_count == 0:
                    raise
                raise InputError(
                    f"the environment fails to open instance {self._instance_count + 1}: {error}. "
                    "Lower audit.parallel or num_seeds."
                ) from error
            self._instance_count += 1
        envs, self._idle[:] = self._idle[:count], self._idle[count:]
        return envs

    def release(self, envs: Sequence[Env]) -> None:
        self._evict = None
        self._idle[:0] = envs

    @contextmanager
    def borrow(self, count: int = 1) -> Iterator[list[Env]]:
        """Instances for a trial, with seeded global generators."""
        envs = self.acquire(count)
        try:
            with seed_global_generators(0):
                yield envs
        finally:
            self.release(envs)

    @contextmanager
    def borrow_pair(self) -> Iterator[tuple[Env, Env]]:
        """Two instances, or the only one twice."""
        with self.borrow(self.max_instances or 2) as envs:
            yield envs[0], envs[-1]

    def construct_unpooled(self, render_mode: str | None = None) -> Env:
        """A new instance, which the caller closes."""
        if self.max_instances == 1:
            self.close()
        return self._construct(render_mode)

    def close(self) -> None:
        if self._evict:
            self._evict()
        if self._owns_instances:
            self._instance_count -= len(self._idle)
            _close_all(self._idle)

    def _construct(self, render_mode: str | None = None) -> Env:
        original = self._factory.construct(self._instance_count, render_mode)
        return self._adapt(self._flatten(original))

    def _flatten(self, original: Env) -> Env:
        env = flatten_observations(strip_default_wrappers(original))
        return flatten_actions(env, self._settings.action_limit)

    def _adapt(self, env: Env) -> Env:
        return self.randomness.apply(self.horizon.apply(env))

    def _inspect_second_instance(self, first: Env) -> list[Env]:
        """Set `max_instances`, and return the instances that remain usable."""
        try:
            second = self._flatten(self._factory.construct(1))
        except Exception as error:
            self._limit_to_one_instance(f"a second instance fails to open ({error})")
            return [first]
        if second.unwrapped is first.unwrapped:
            self._owns_instances = False  # a closed instance could not be replaced
            self._limit_to_one_instance("the factory returns the same instance at each call")
            return [first]
        with suppress(Exception):  # opening one instance may have disconnected the other
            if are_independent(first, second, self.randomness):
                self._instance_count = 2
                return [first, second]
        self._limit_to_one_instance("its instances share state or repeat each other's episodes")
        for env in (second, first):
            with suppress(Exception):  # closing one may have closed their common simulator
                env.close()
        self._instance_count = 0
        return []

    def _limit_to_one_instance(self, reason: str) -> None:
        self.max_instances = 1
        logger.warning("The environment runs one episode at a time, because %s.", reason)


def _close_all(envs: list[Env]) -> None:
    while envs:
        envs.pop().close()
