import pytest


@pytest.fixture
def no_reports(monkeypatch):
    """A report takes longer than a tiny run."""
    monkeypatch.setattr("rhucrl.training.session.ensure_report", lambda directory: None)
