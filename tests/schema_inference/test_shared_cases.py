"""The tables in ../shared/cases, through `init` and `pairs`."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from qapref.cli.main import app
from qapref.errors import QaprefError

CASES = Path(__file__).parents[3] / "shared/cases/tables"
PAIRS = {
    "plain/scale-column": [454, 546],
    "plain/confidence-beside-raters": [519],
    "plain/confidence-and-replays": [452],
    "plain/missing-as-minus-1": [464],
    "plain/missing-as-minus-9": [466],
    "plain/named-nat": [488],
    "plain/trial-onsets": [495],
    "plain/response-time": [477],
    "../inference/listener-trait-as-scale/ratings": [33689],
    "../inference/mos-beside-votes/ratings": [189],
    "../inference/mos-beside-votes/lost_point": [189],
    "../inference/ratings-list-in-cell/ratings": [29],
    **dict.fromkeys(["jspsych-slider/data", "p808-batch/batch", "split-by-site/r"], (53,)),
    **dict.fromkeys(["webmushra-two-scales/lss", "mturk-rejected/batch", "label-studio/export"], (53, 54)),
    **dict.fromkeys(["label-studio/choices", "qualtrics/loop_and_merge", "qualtrics/one_clip_a_row"], (53, 54)),
}


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def count_kept_pairs(path):
    return [int(line.rpartition(",")[2]) for line in run_command("pairs", path).splitlines()[1:]]


@pytest.mark.skipif(not CASES.is_dir(), reason="needs ../shared/cases")
@pytest.mark.parametrize("case", PAIRS)
def test_a_case_is_read_right_or_stops_and_is_drafted_right(case, tmp_path):
    (tmp_path / "study.yaml").write_text(run_command("init", CASES / f"{case}.csv"), encoding="utf-8")
    assert count_kept_pairs(tmp_path / "study.yaml") == list(PAIRS[case])
    try:
        assert count_kept_pairs(CASES / f"{case}.csv") == list(PAIRS[case])
    except QaprefError as error:
        assert "\n    columns:" in str(error)
