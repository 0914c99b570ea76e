import io

import numpy as np
import polars as pl
import pytest
from support.trace_reference import compute_reference_consensus, compute_reference_hotspots, make_random_traces
from typer.testing import CliRunner

from qapref.agreement import trace_export
from qapref.cli.main import app
from qapref.errors import QaprefError
from qapref.labels.trace_votes import TrendLabel


def run_traces(*arguments):
    result = CliRunner().invoke(app, ["traces", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return pl.read_csv(io.StringIO(result.stdout))


def write_traces(path, values, step):
    raters = {f"$r_{i}^": trace for i, trace in enumerate(values)}
    pl.DataFrame({"time": np.arange(values.shape[1]) * step, **raters}).fill_nan(None).write_csv(path)
    return path


def test_tables_equal_the_reference_implementation(tmp_path, monkeypatch):
    for module in ("agreement.trace_consensus", "labels.trace_votes"):
        monkeypatch.setattr(f"qapref.{module}.MAX_BLOCK_CELLS", 100)
    values = make_random_traces(3, raters=5, bins=30)
    values[:, 4], values[0, -1] = np.nan, 0
    write_traces(tmp_path / '=my, "talk" valence.csv', values, step=0.1)
    for plots in (0, 1):  # the second run must not read the results of the first
        summary = run_traces(
            tmp_path, "--bin", 0.1, "--threshold", 0.2, "--consensus", 0.6, "--out", tmp_path, "--plots", plots
        )
    matrix, names = compute_reference_consensus(values, 0.2, 0.6), ('\'=my, "talk"', "valence")
    rows = [(*names, i, j, matrix[i][j].name.lower()) for i in range(30) for j in range(i + 1, 30)]
    consensus = pl.read_csv(tmp_path / "consensus.csv")
    assert consensus.columns == ["recording", "attribute", "bin_i", "bin_j", "mark"] and consensus.rows() == rows
    assert summary["above"].item() == sum(row[-1] == "above" for row in rows) > 0

    hotspots = pl.read_csv(tmp_path / "hotspots.csv")
    assert hotspots["mark"].to_list() == [
        trend_label.name.lower() for trend_label in compute_reference_hotspots(values, 0.2, 0.6)
    ]
    assert hotspots.row(4) == (*names, 4, 0.4, 0.5, "none", 0)
    by_setting = pl.read_csv(tmp_path / "agreement.csv")
    for threshold, consensus_fraction, ordered in (
        by_setting.filter(bin=0.1).select("threshold", "consensus", "ordered").rows()
    ):
        assert ordered == sum(
            row.count(TrendLabel.ABOVE) for row in compute_reference_consensus(values, threshold, consensus_fraction)
        )
    assert by_setting["bin"].n_unique() == 5 and len(list(tmp_path.glob("*.png"))) == 2


def test_one_flat_bin_still_gives_every_file(tmp_path):
    summary = run_traces(
        write_traces(tmp_path / "a.csv", np.zeros((2, 1)), 1), "--bin", 1, "--threshold", 1, "--out", tmp_path / "out"
    )
    assert summary["pairs"].to_list() == [0] and len(list((tmp_path / "out").glob("[!.]*"))) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--consensus", 0.5], "above 0.5"),
        (["--bin", 0], "--bin is 0"),
        (["--lag", "nan"], "--lag is nan"),
        (["--lag", 100], "holds no traces"),
        (["--names", "{speaker}"], "`names` is"),
        (["--bin", 0.5], "2,211 rows, over the limit of 1,000"),
    ],
)
def test_bad_options_stop_before_anything_is_written(options, message, tmp_path, monkeypatch):
    monkeypatch.setattr(trace_export, "MAX_PAIRS", 1000)
    with pytest.raises(QaprefError, match=message):
        run_traces(
            write_traces(tmp_path / "a.csv", np.ones((2, 34)), 1),
            "--bin",
            1,
            "--threshold",
            1,
            "--out",
            tmp_path / "o",
            *options,
        )
    assert not (tmp_path / "o").exists()


def test_studyforrest_equals_the_reference_on_per_second_traces(studyforrest, tmp_path):
    files, values = sorted(studyforrest.glob("av*.csv")), np.full((9, 118), np.nan)
    for rater, file in enumerate(files):
        seconds = {}
        for start, end, valence in pl.read_csv(file).select("start", "end", "valence").rows():
            for second in range(int(start), int(end)):
                seconds.setdefault(second, []).append(1 if valence == "POS" else -1)
        for minute in {second // 60 for second in seconds}:
            second_values = (seconds.get(second) for second in range(60 * minute, 60 * minute + 60))
            values[rater, minute] = np.mean([sum(ratings) / len(ratings) for ratings in second_values if ratings])
    run_traces(*files, "--bin", 60, "--threshold", 0.5, "--out", tmp_path, "--plots", 0)
    expected = [
        trend_label.name.lower()
        for i, row in enumerate(compute_reference_consensus(values, 0.5, 0.66))
        for trend_label in row[i + 1 :]
    ]
    assert pl.read_csv(tmp_path / "consensus.csv").filter(attribute="valence")["mark"].to_list() == expected
