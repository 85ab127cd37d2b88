"""Tasks, the adversaries that act on them, and many simulators stepped at once."""

from rhucrl.envs.actions import ActionMap, DiscreteActions
from rhucrl.envs.adversaries.base import Adversary
from rhucrl.envs.adversaries.factory import add_adversary, build_adversary
from rhucrl.envs.adversaries.physical import ParameterAdversary
from rhucrl.envs.adversaries.wrappers import TwoPlayers, UnderAttack
from rhucrl.envs.fingerprint import compute_env_fingerprint, describe_fingerprint_change
from rhucrl.envs.instances.seeding import seed_global_generators
from rhucrl.envs.perturbations.base import Perturbation
from rhucrl.envs.task import Task, build_task
from rhucrl.envs.types import Array, Env, Factory, Reward, Termination
from rhucrl.envs.vector.simulators import Simulators, Snapshot, Step

__all__ = [
    "ActionMap",
    "Adversary",
    "Array",
    "DiscreteActions",
    "Env",
    "Factory",
    "ParameterAdversary",
    "Perturbation",
    "Reward",
    "Simulators",
    "Snapshot",
    "Step",
    "Task",
    "Termination",
    "TwoPlayers",
    "UnderAttack",
    "add_adversary",
    "build_adversary",
    "build_task",
    "compute_env_fingerprint",
    "describe_fingerprint_change",
    "seed_global_generators",
]
