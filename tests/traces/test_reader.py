import numpy as np
import polars as pl
import pytest

from qapref.config.corpus import CorpusSettings
from qapref.errors import QaprefError
from qapref.traces import reader
from qapref.traces.binning import Binning
from qapref.traces.reader import TraceReader

SAMPLES = {"r1": [(0, 0.1), (0.5, 0.3), (2.25, -1)], "r2": [(0.5, 0.5), (1, 0.7)]}
MEANS = [[0.2, np.nan, -1], [0.5, 0.7, np.nan]]
WIDE = "time;r1 ;r2 \n0;0.1;\n0.5;0.3;0.5\n1;NA;0.7\n2.25;-1;\n"
CARMA = (
    "Time of Rating,01-Jan-2020\nMultimedia File,my_talk.mp4\nLower Label,low arousal\nUpper Label,high arousal\n"
    "Minimum Value,-1\nMaximum Value,1\nNumber of Steps,9\nSecond,Rating\n%%%%%%,%%%%%%\n"
)
CARMA_ROWS = {"r1": "0.5,0.1\n1,0.3\n1.5,NaN\n2,NaN\n2.5,-1\n", "r2": "1,0.5\n2,0.7\n"}  # times end their intervals


def format_samples(header, row_format, raters=SAMPLES):
    return header + "".join(row_format.format(r=rater, t=t, v=v) + "\n" for rater in raters for t, v in SAMPLES[rater])


def make_rater_files(name_format, header, row_format="{t},{v}"):
    """Return the text of one file per rater in `SAMPLES`, by file name."""
    return {name_format.format(rater): format_samples(header, row_format, [rater]) for rater in SAMPLES}


def read_traces(directory, files, **options):
    """Write `files` (text by relative path) to `directory`, and read them into bins of 1 s."""
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return TraceReader([directory], CorpusSettings(name="x", format="traces", path=directory, **options), Binning(1))


LAYOUTS = {
    "recola": {"RECOLA-Annotation/emotional_behaviour/arousal/my_talk.csv": WIDE, "bio/my_talk.csv": "time;EDA\n0;1\n"},
    "decimal commas": {"README.txt": 'The "traces\n"of "a talk', "my_talk_Arousal.csv": WIDE.replace(".", ",")},
    "attribute in the header": {"my_talk.csv": WIDE.replace("r1 ;r2 ", "r1_arousal;Arousal r2")},
    "summaries": {"arousal/my_talk.csv": "TimeMs,r1,r2,Mean\n0,.1,,.1\n500,.3,.5,.4\n1000,,.7,.7\n2250,-1,,-1\n"},
    "long": {"all.csv": format_samples("recording,rater,time,arousal\n", "my_talk,{r},{t},{v}")},
    "longer": {
        "all.tsv": format_samples("Video\tAttribute\tAnnotator\tTime (s)\tValue\n", "my_talk\tArousal\t{r}\t0:{t}\t{v}")
    },
    "one file per rater": make_rater_files("my_talk_{}.csv", "time,arousal\n"),
    "one file per rater in directories": make_rater_files("my_talk/arousal/{}.csv", "time,value\n"),
    "no header": make_rater_files("arousal/my_talk_{}.txt", "", "{t}  {v}"),
    "carma": {f"{rater}.csv": CARMA + rows for rater, rows in CARMA_ROWS.items()},
    "carma's default names": {f"{rater}/my_talk.csv": CARMA + rows for rater, rows in CARMA_ROWS.items()},
    "carma with raw samples": {
        "r1.csv": CARMA + "0.031,0.1\n0.52,0.3\n2.25,-1\n",
        "r2.csv": CARMA + "0.53,0.5\n1.004,0.7\n",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_bins(layout, tmp_path):
    (panel,) = read_traces(tmp_path, LAYOUTS[layout]).panels
    assert (panel.recording, panel.attribute, list(panel.traces)) == ("my_talk", "arousal", ["r1", "r2"])
    np.testing.assert_allclose(panel.compute_bin_means(), MEANS)


def test_a_template_names_the_parts_of_a_path(tmp_path):
    files = make_rater_files("x1/{}_my_talk-Liking.csv", "time,slider\n") | {"notes.csv": WIDE}
    traces = read_traces(tmp_path, files, names="x*/{rater}_{recording}-{attribute}")
    assert [(panel.recording, panel.attribute, list(panel.traces)) for panel in traces.panels] == [
        ("my_talk", "Liking", ["r1", "r2"])
    ]
    assert "1 of 3 files were skipped" in traces.notes[-1]


def test_parquet_and_renamed_columns(tmp_path):
    rows = [("my_talk", rater, float(t), float(v)) for rater, samples in SAMPLES.items() for t, v in samples]
    pl.DataFrame(rows, schema=["Film", "who", "when", "x"], orient="row").write_parquet(tmp_path / "a.parquet")
    (panel,) = read_traces(tmp_path, {}, columns={"rater": "who", "time": "when", "arousal": "x"}).panels
    assert (panel.recording, panel.attribute) == ("my_talk", "arousal")
    np.testing.assert_allclose(panel.compute_bin_means(), MEANS)


def test_overlapping_episodes_are_averaged_and_time_without_one_is_a_gap(tmp_path):
    text = "start,end,character,arousal,valence\n0,2,A,HIGH,POS\n1,2.5,B,LOW,pos\n4,5,A,LOW,\n6,6,A,LOW,NEG\n"
    traces = read_traces(tmp_path, {"film/ann.csv": text})
    arousal, valence = traces.panels
    assert (arousal.recording, list(arousal.traces)) == ("film", ["ann"])
    np.testing.assert_array_equal(arousal.compute_bin_means()[0, :5], [1, 0, -1, np.nan, -1])
    np.testing.assert_array_equal(valence.compute_bin_means()[0, :5], [1, 1, 1, np.nan, np.nan])
    assert "1 episodes have no length" in traces.notes[1]
    with pytest.raises(QaprefError, match="needs two raters"):
        traces.require_two_raters()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": "time,r1,r2\n0,1,2\n1,2,3\n2,oops,4\n"}, r"a.csv, row 4: r1 is 'oops', not a number"),
        ({"a.csv": "time,r1,r2\n0,(1),2\n1,(2),3\n2,3,4\n"}, r"row 2: r1 is '\(1\)', not a number"),
        ({"a.csv": "time,r1,r2\n0,1,2\n,2,3\n"}, "row 3: time is empty"),
        ({"a.csv": "time,r1,r2\n0,1,2\n1700000000,2,3\n"}, "row 3: .* past the limit of 50,000 bins"),
        ({"a.csv": "time,r1,r2\n0,1,2\n1,1e99,3\n"}, "row 3: r1 is 1e.99, outside"),
        ({"a.csv": "time,rater,value\n0,ann,2\n1,,3\n"}, "row 3: rater is empty"),
        ({"a.csv": "show,time,r1,r2\nx,0,1,2\nx,1,1,2\ny,0,1,2\ny,1,1,2\n"}, "row 4: most times .* occur again"),
        ({"a.csv": "start,end,arousal\n0,1,HIGH\n3,2,LOW\n"}, "row 3: the episode ends before it starts"),
        ({"a.csv": "start,end,arousal\n0,1,HIGH\n1,2,MID\n"}, "row 3: arousal is 'MID'"),
        ({"a.csv": "when,r1,r2\n0,1,2\n"}, "holds no traces.*no column 'time'"),
        ({"liking/a.csv": WIDE, "power/a.csv": WIDE}, "both hold rating by rater 'r1' in recording 'a'"),
    ],
)
def test_bad_traces_are_rejected_with_their_row(files, message, tmp_path):
    with pytest.raises(QaprefError, match=message):
        read_traces(tmp_path, files)


def test_too_many_bins_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_VALUES", 5)
    with pytest.raises(QaprefError, match="over 5 bins"):
        read_traces(tmp_path, {"a.csv": WIDE})
