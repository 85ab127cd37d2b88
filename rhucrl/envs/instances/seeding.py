"""Control of the random generators that an environment may draw from."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from rhucrl.envs.instances.layers import iterate_layers
from rhucrl.envs.types import Env, StepResult
from rhucrl.streams import derive_seed

SEARCH_DEPTH = 3  # levels of nested attributes in which generators are found
SEARCH_WIDTH = 64  # items of one container


class GlobalGenerator(NamedTuple):
    get_state: Callable[[], Any]
    set_state: Callable[[Any], None]
    create_state: Callable[[int], Any]
    draw: Callable[[], float]


GLOBAL_GENERATORS = (
    # Exchanging NumPy's bit generator is much faster than copying its state.
    GlobalGenerator(
        np.random.get_bit_generator,
        np.random.set_bit_generator,
        np.random.MT19937,
        np.random.random,
    ),
    GlobalGenerator(
        random.getstate, random.setstate, lambda seed: random.Random(seed).getstate(), random.random
    ),
    GlobalGenerator(
        torch.get_rng_state,
        torch.set_rng_state,
        lambda seed: torch.Generator().manual_seed(seed).get_state(),
        lambda: torch.rand((), device="cpu").item(),
    ),
)


@contextmanager
def seed_global_generators(seed: int) -> Iterator[None]:
    """Seed the global NumPy, Python and torch CPU generators, and restore them on exit."""
    numpy_state, python_state = np.random.get_state(legacy=False), random.getstate()
    torch_state = torch.get_rng_state()
    np.random.seed(derive_seed(seed, "numpy"))
    random.seed(derive_seed(seed, "python"))
    torch.default_generator.manual_seed(derive_seed(seed, "torch"))
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
        torch.set_rng_state(torch_state)


def find_used_global_generators(function: Callable[[], object]) -> list[GlobalGenerator]:
    """The global generators whose state `function` changes."""
    with seed_global_generators(0):
        expected = [generator.draw() for generator in GLOBAL_GENERATORS]
    with seed_global_generators(0):
        function()
        pairs = zip(GLOBAL_GENERATORS, expected, strict=True)
        return [generator for generator, number in pairs if generator.draw() != number]


def create_side_generator(seed: int | None, purpose: str) -> np.random.Generator:
    """A generator that is independent of the one that `reset(seed=seed)` creates."""
    return np.random.default_rng(None if seed is None else derive_seed(seed, purpose))


class SeededEnv(gym.Wrapper[Any, Any, Any, Any]):
    """Makes `reset(seed)` determine the episodes of an environment that ignores `np_random`.

    It seeds the generators in the environment's attributes, and gives the instance its own state
    of each of `global_generators`, so that other instances and the policy don't affect its draws.
    """

    def __init__(self, env: Env, global_generators: Sequence[GlobalGenerator]) -> None:
        super().__init__(env)
        self._episode_seeds = create_side_generator(None, "episodes")
        self._global_states = {
            generator: generator.create_state(0) for generator in global_generators
        }

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is None:
            seed = int(self._episode_seeds.integers(2**31))
        seed_instance_generators(self, seed)
        with self._use_own_global_states():
            return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> StepResult:
        with self._use_own_global_states():
            return self.env.step(action)

    def seed_own_generators(self, seed: int) -> None:
        self._episode_seeds = create_side_generator(seed, "episodes")
        for index, generator in enumerate(self._global_states):
            self._global_states[generator] = generator.create_state(derive_seed(seed, index))

    @contextmanager
    def _use_own_global_states(self) -> Iterator[None]:
        self._exchange_global_states()
        try:
            yield
        finally:
            self._exchange_global_states()

    def _exchange_global_states(self) -> None:
        for generator, state in self._global_states.items():
            self._global_states[generator] = generator.get_state()
            generator.set_state(state)


def has_private_generators(env: Env) -> bool:
    """Whether `env` holds a generator other than `np_random` and those of its spaces."""
    return any(
        generator is not env.np_random and not isinstance(generator, gym.Space)
        for _, generator in _find_generators(env)
    )


def seed_instance_generators(env: Env, seed: int) -> None:
    """Seed every generator that `env` holds, in place, without starting an episode."""
    for layer in iterate_layers(env):
        if isinstance(layer, SeededEnv):
            layer.seed_own_generators(seed)
    for path, generator in _find_generators(env):
        own_seed = derive_seed(seed, path)
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own_seed).state
        elif isinstance(generator, torch.Generator):
            generator.manual_seed(own_seed)
        else:
            generator.seed(own_seed)


def _find_generators(env: Env) -> Iterator[tuple[str, Any]]:
    kinds = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator, gym.Space)
    layers = [layer for layer in iterate_layers(env) if not isinstance(layer, SeededEnv)]
    excluded = (*iterate_layers(env), np.random.mtrand._rand, torch.default_generator)
    visited = {id(value) for value in (*excluded, env.np_random)}

    def search(path: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
        if id(value) in visited or isinstance(value, type | ModuleType):
            return
        if isinstance(value, kinds):
            visited.add(id(value))
            yield path, value
        elif depth < SEARCH_DEPTH:
            children: Any
            if isinstance(value, dict | list | tuple):
                items = value.values() if isinstance(value, dict) else value
                children = islice(enumerate(items), SEARCH_WIDTH)
            else:
                children = getattr(value, "__dict__", {}).items()
            for name, child in children:
                yield from search(f"{path}.{name}", child, depth + 1)

    yield "np_random", env.np_random
    for index, layer in enumerate(reversed(layers)):
        for name, value in vars(layer).items():
            yield from search(f"{index}.{name}", value, 0)
