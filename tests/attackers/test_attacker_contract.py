"""The contract test accepts the built-in attackers, and rejects faulty ones."""

import pytest
import torch

from rhucrl.attackers import Attacker
from rhucrl.errors import InputError
from rhucrl.settings.audit import BUILT_IN_ATTACKERS
from rhucrl.testing.attackers import check_attacker


class FunctionAttacker(Attacker):
    def __init__(self, function):
        self.function = function

    def __call__(self, env):
        return self.function(env)


@pytest.mark.parametrize("name", BUILT_IN_ATTACKERS)
def test_built_in_attacker_meets_the_contract(name):
    check_attacker(name)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda env: env.action[0].sign(), "must return a tensor of shape"),
        (lambda env: env.action * torch.nan, "returned NaN"),
        (lambda env: 2 * env.action.sign(), "outside"),
        (lambda env: torch.rand_like(env.action), "not repeatable"),
        (lambda env: (env.action - env.action.mean(0)).tanh(), "alone than in a batch"),
        (lambda env: env.action.zero_(), "changes the scored episodes"),
    ],
)
def test_faulty_attacker_is_rejected(function, message):
    with pytest.raises((AssertionError, InputError), match=message):
        check_attacker(FunctionAttacker, function=function)
