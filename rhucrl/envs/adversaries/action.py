"""Adversaries that mix an action of their own into the agent's."""

from torch import Tensor

from rhucrl.envs.actions import Actions, DiscreteActions
from rhucrl.envs.adversaries.base import Adversary
from rhucrl.envs.types import Array


class ActionMixingAdversary(Adversary):
    """Blends the two actions, or with `uses_chance` replaces the agent's at random."""

    def __init__(self, actions: Actions, strength: float) -> None:
        super().__init__(actions, strength)
        self.size = actions.attack_size

    def perturb_action(self, action: Tensor, attack: Tensor, chance: Tensor) -> Tensor:
        if isinstance(self.actions, DiscreteActions):
            attack = attack.argmax(-1, keepdim=True) + int(self.actions.space.start)
        return self._mix(action, attack, chance)

    def effect(self, action: Tensor, attack: Tensor, chance: Tensor) -> Tensor:
        return self._mix(action, attack, chance)  # a convex combination needs no clipping

    def execute(self, actions: Array, attacks: Array, chances: Array) -> Array:
        # A convex combination holds in any units, and NumPy is faster on small batches.
        mixed: Array = self._mix(actions, self.actions.from_attack(attacks), chances)
        return self.actions.to_batch(mixed)

    def _mix[Batch: (Tensor, Array)](self, action: Batch, attack: Batch, chance: Batch) -> Batch:
        if not self.uses_chance:
            mixed: Batch = (1 - self.strength) * action + self.strength * attack
            return mixed
        is_replaced = chance < self.strength
        executed: Batch = action * ~is_replaced + attack * is_replaced
        return executed


class NoisyActionAdversary(ActionMixingAdversary):
    def __init__(self, actions: Actions, strength: float) -> None:
        super().__init__(actions, strength)
        self.uses_chance = isinstance(actions, DiscreteActions)  # blends their probabilities


class ProbabilisticActionAdversary(ActionMixingAdversary):
    uses_chance = True
    strength_unit = "probability"
