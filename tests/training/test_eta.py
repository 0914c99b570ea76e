from itertools import count

import pytest

from qapref.training import eta


@pytest.mark.parametrize(
    ("seconds_per_step", "expected"),
    [(0.2, []), (2, ["an epoch takes about 3 min, so expect 10 min to 33 min for each seed and fold"])],
)
def test_only_a_long_run_reports_its_duration_and_only_once(monkeypatch, seconds_per_step, expected):
    monkeypatch.setattr(eta, "monotonic", count(0, seconds_per_step).__next__)
    notes = []
    reporter = eta.EtaReporter(frames_per_epoch=5000, min_epochs=3, max_epochs=10, log_note=notes.append)
    for _ in range(100):
        reporter.record_step(50)
    assert notes == expected
