"""A plug-in that a sweep's workers import from the working directory."""

import rhucrl


class Bias(rhucrl.Adversary):
    size = 1

    def perturb_action(self, action, attack, chance):
        return action + self.strength * attack
