import pytest
import torch

from rhucrl.models.base import Prediction
from rhucrl.models.calibration import Calibration
from rhucrl.models.ensemble import Ensemble
from rhucrl.settings.model import EnsembleSettings
from rhucrl.streams import Streams

ROWS = 20_000


def streams(purpose):
    return Streams([0, 1], torch.device("cpu"), purpose)


def calibrated(true_epistemic, true_aleatoric, coverage=0.9):
    """For a model that claims σ_e = 0.5 and σ_a = 1; also returns the coverage on new errors."""
    ones = torch.ones(2, ROWS, 1)
    claim = Prediction(0 * ones, 0.5 * ones, ones)
    std = (true_epistemic**2 + true_aleatoric**2) ** 0.5
    calibration = Calibration(2, 1, coverage, ROWS)
    calibration.update(std * streams("seen").normal(ROWS, 1), claim, ones[..., 0].bool())
    held = calibration.covers(std * streams("new").normal(ROWS, 1), claim, coverage)
    return calibration, held.float().mean().item()


@pytest.mark.parametrize("coverage", [0.5, 0.9])
@pytest.mark.parametrize("truth", [(0.05, 0.1), (0.5, 1), (4, 1)])
def test_intervals_hold_the_requested_fraction(truth, coverage):
    assert calibrated(*truth, coverage)[1] == pytest.approx(coverage, abs=0.015)


@pytest.mark.parametrize("epistemic", [0.5, 1, 4])
def test_noise_is_not_counted_as_epistemic(epistemic):
    half_width, noise = calibrated(epistemic, 1)[0].compute_factors()
    assert 0.5 * half_width == pytest.approx(1.645 * epistemic, rel=0.1)
    assert noise == pytest.approx(1, abs=0.03)


def test_diverged_steps_and_old_episodes_are_ignored():
    calibration, ones = Calibration(2, 1, 0.9, 100), torch.ones(2, 100, 1)
    claim, everything = Prediction(ones, ones, 0 * ones), ones[..., 0].bool()
    calibration.update(1e3 * ones, claim, everything)
    valid = everything & (torch.arange(100) < 50)
    calibration.update(torch.where(valid[..., None], 2.0, 1e6), claim, valid)
    assert calibration.compute_factors()[0] == pytest.approx(2)


def test_each_member_keeps_its_own_bootstrap():
    ensemble = Ensemble(
        EnsembleSettings(hidden=[8], learning_rate=0.01, weight_decay=0),
        "relu",
        1,
        1,
        streams("weights"),
    )
    counts = ensemble.count_bootstrap_rows(ROWS).flatten(0, 1).float()
    assert (counts == 0).float().mean(-1) == pytest.approx(0.368, abs=0.02)
    assert counts.mean(-1) == pytest.approx(1, abs=0.03)
    assert (counts.corrcoef() - torch.eye(len(counts))).abs().max() < 0.04
    assert ensemble.count_bootstrap_rows(100).flatten(0, 1).float().equal(counts[:, :100])
