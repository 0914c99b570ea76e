import io

import polars as pl
import pytest
from typer.testing import CliRunner

from qapref.cli.main import app
from qapref.errors import QaprefError


def run_pairs(*arguments):
    return pl.read_csv(
        io.StringIO(CliRunner().invoke(app, ["pairs", *map(str, arguments)], catch_exceptions=False).stdout)
    )


@pytest.fixture
def ratings(tmp_path):
    (tmp_path / "r.csv").write_text("file,arousal\n007,7\n007,6\n=1+1,4\nlow,1\nlow,2\n")
    return tmp_path / "r.csv"


@pytest.mark.parametrize(
    ("options", "anger", "sadness"),
    [([], 3_532_286, 675_580), (["--inclusive"], 3_904_500, 810_257), (["--rule", "mean"], 17_675_531, 18_242_869)],
)
def test_counts_on_crema_d(crema_d, options, anger, sadness):
    counts = run_pairs(crema_d, "--format", "crema-d", *options).filter(pl.col("attribute").is_in(["anger", "sadness"]))
    assert counts.rows() == [("anger", 7442, 27_687_961, anger), ("sadness", 7442, 27_687_961, sadness)]


def test_pairs_are_written_by_name_and_stay_text(ratings, tmp_path):
    assert run_pairs(ratings, "--out", tmp_path / "p.csv").rows() == [("arousal", 3, 3, 3)]
    header, *rows = (tmp_path / "p.csv").read_text().splitlines()
    assert header == "attribute,winner,loser"
    assert sorted(rows) == ["arousal,'=1+1,low", "arousal,007,'=1+1", "arousal,007,low"]
    run_pairs(ratings, "--out", tmp_path / "p.csv", "--sample", 2)
    assert set((tmp_path / "p.csv").read_text().splitlines()[1:]) < set(rows)


def test_invalid_options_are_rejected(ratings, tmp_path, monkeypatch):
    with pytest.raises(QaprefError, match="which they are made from"):
        run_pairs(ratings, "--out", ratings)
    with pytest.raises(QaprefError, match="both clips"):
        run_pairs(ratings, "--consensus", 0.3)
    monkeypatch.setattr("qapref.cli.pairs.MAX_EXPORTED_PAIRS", 2)
    with pytest.raises(QaprefError, match="--sample"):
        run_pairs(ratings, "--out", tmp_path / "p.csv")
