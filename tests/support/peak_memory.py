"""Measures the growth of this process's peak resident memory."""

import sys
from pathlib import Path

import pytest


def measure_peak_growth_mb(function):
    """Call `function`, and return by how many MB the peak resident memory exceeded its level before the call."""
    if sys.platform != "linux":
        pytest.skip("reads the peak from /proc")
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    initial_peak_mb = _read_peak_rss_mb()
    function()
    return _read_peak_rss_mb() - initial_peak_mb


def _read_peak_rss_mb():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
