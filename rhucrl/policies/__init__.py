"""Loading policies from files and callables, behind the `rhucrl.Policy` interface."""

from rhucrl.policies.checked import CheckedPolicy
from rhucrl.policies.exported import is_policy_file_intact, load_exported_policy
from rhucrl.policies.loading import PolicySource, load_policy
from rhucrl.policies.signals import describe_signals

__all__ = [
    "CheckedPolicy",
    "PolicySource",
    "describe_signals",
    "is_policy_file_intact",
    "load_exported_policy",
    "load_policy",
]
