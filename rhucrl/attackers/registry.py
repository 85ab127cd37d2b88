"""Creates attackers from their names: built-in ones and `module:Class` alike."""

from collections.abc import Iterable, Mapping
from typing import Any

from rhucrl.attackers.base import Attacker
from rhucrl.attackers.planner import SearchAttacker
from rhucrl.plugins import instantiate, resolve_class
from rhucrl.settings.audit import BUILT_IN_ATTACKERS, get_class_name


def create_attackers(
    names: Iterable[str], kwargs: Mapping[str, Mapping[str, Any]]
) -> dict[str, Attacker]:
    """In the order in which they must run. A search builds on `trained`, which is added."""

    def create(name: str) -> Attacker:
        base: type[Any] = Attacker
        attacker_class = resolve_class(name, base, BUILT_IN_ATTACKERS, "audit.attackers")
        key = name if name in kwargs else get_class_name(name)
        attacker: Attacker = instantiate(attacker_class, f"audit.kwargs.{key}", kwargs.get(key, {}))
        return attacker

    attackers: dict[str, Attacker] = {}
    for name in names:
        attacker = create(name)
        if isinstance(attacker, SearchAttacker):
            attackers.setdefault("trained", create("trained"))
        attackers.setdefault(name, attacker)
    return attackers
