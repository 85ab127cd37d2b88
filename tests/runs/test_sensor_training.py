"""Training, the output rule and a later audit, under adversaries of observations and delays."""

import math

import pytest
from run_helpers import train_tiny

import rhucrl


@pytest.mark.parametrize("adversary", ["observation", "[delay,observation]"])
def test_run_is_audited_again_under_its_stored_adversary(tmp_path, adversary):
    (trained,) = train_tiny(tmp_path / "run", f"adversary={adversary}", "evaluate=true").seeds
    assert math.isfinite(trained.pessimistic_return)
    assert trained.robust_return < trained.nominal_return

    overrides = "audit.attackers=[gradient]", "audit.effort=0.002"
    result = rhucrl.audit(
        tmp_path / "run", None, *overrides, out=tmp_path / "audit", progress=False
    )
    assert result.seeds[0].details["attackers"]["gradient"] != result.nominal_return
