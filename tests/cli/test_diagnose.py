import json

import pytest
from typer.testing import CliRunner

from qapref.cli.main import app


@pytest.fixture
def ratings(tmp_path):
    """Five raters follow the clips' order on a slider, and a sixth reverses it."""
    rows = [f"{clip}.wav,r{rater},{2 * clip + (clip * rater) % 7}" for clip in range(40) for rater in range(5)]
    rows += [f"{clip}.wav,odd,{80 - 2 * clip}" for clip in range(40)]
    path = tmp_path / "ratings.csv"
    path.write_text("\n".join(["file,rater,arousal", *rows]))
    return str(path)


def run_diagnose(*arguments):
    return CliRunner().invoke(app, ["diagnose", *arguments], catch_exceptions=False).stdout


def test_text_names_the_outlier_rater_and_the_default_threshold(ratings):
    text = run_diagnose(ratings)
    assert text.startswith("40 clips, 6 named raters, 240 ratings\n")
    assert "'odd' orders clips unlike the others" in text
    assert "assumed; set it with --threshold" in text


def test_json_uses_the_threshold_option(ratings):
    diagnosis = json.loads(run_diagnose(ratings, "--json", "--threshold", "5"))["attributes"]["arousal"]
    assert [diagnosis["pair_yield"][key] for key in ("threshold", "assumed", "pairs_possible")] == [5, False, 780]
    assert [outlier["rater"] for outlier in diagnosis["standing_out"]] == ["odd"]
