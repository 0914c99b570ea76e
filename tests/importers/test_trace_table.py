import numpy as np
import polars as pl
import pytest
import soundfile
import yaml
from support.corpus_factories import ingest_text
from support.trace_reference import make_random_traces

from qapref.agreement.trace_consensus import compute_consensus_matrix, label_clip_hotspots, label_hotspots
from qapref.audio.validation import check_unusable_fraction, hash_and_validate_clips
from qapref.config.corpus import CorpusSettings
from qapref.config.methods import LabelSettings
from qapref.errors import QaprefError
from qapref.importers.ingest import ingest_corpus
from qapref.labels.dispatch import build_pairs
from qapref.labels.trace_votes import TrendLabel
from qapref.schema_inference.study_template import draft_study_file
from qapref.schema_inference.trace_table import contains_traces
from qapref.splits.split_unit import format_split_unit_count


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        soundfile.write(path, content, 8000)


def make_noise(seconds):
    return np.random.default_rng(0).uniform(-0.5, 0.5, round(8000 * seconds))


def format_wide_csv(values, raters=None):
    columns = dict(zip(raters or (f"r{i}" for i in range(len(values))), values, strict=True))
    return pl.DataFrame({"time": np.arange(values.shape[1]), **columns}).fill_nan(None).write_csv()


def ingest_traces(path, **settings):
    return ingest_corpus(CorpusSettings(name="talks", format="traces", path=path, **{"bin": 1} | settings))


@pytest.mark.parametrize(("seed", "consensus"), [(0, None), (1, 0.6), (2, 0.75), (3, 1.0), (4, None)])
def test_a_studys_pairs_are_the_consensus_matrix_of_each_recording(seed, consensus, tmp_path):
    recordings = {"a": make_random_traces(seed, 5, 20), "b": make_random_traces(seed + 9, 4, 15)}
    for name, values in recordings.items():
        write_file(tmp_path / "arousal" / f"{name}.csv", format_wide_csv(values))
    corpus = ingest_traces(tmp_path)
    qa, mean = (
        build_pairs(corpus, "arousal", labels).block(np.arange(corpus.clips.height))
        for labels in (LabelSettings(threshold=0.2, consensus=consensus), LabelSettings(rule="mean"))
    )
    trend_labels = dict(label_clip_hotspots(corpus, "arousal", 0.2).select("clip", "mark").rows())
    for name, values in recordings.items():
        in_recording = (corpus.clips["recording"] == name).to_numpy()
        bins = corpus.clips.filter(in_recording)["start"].cast(int).to_numpy()
        consensus_matrix = compute_consensus_matrix(values, 0.2, consensus or 0.66)[np.ix_(bins, bins)]
        assert np.array_equal(qa[np.ix_(in_recording, in_recording)], consensus_matrix == TrendLabel.ABOVE)
        averaged = np.nanmean(values[:, bins], axis=0)
        assert np.array_equal(mean[np.ix_(in_recording, in_recording)], averaged[:, None] - averaged > 1e-9)
        assert not qa[np.ix_(in_recording, ~in_recording)].any() and not mean[np.ix_(in_recording, ~in_recording)].any()
        assert [trend_labels[clip] for clip in corpus.clips.filter(in_recording)["clip"]] == label_hotspots(
            values, 0.2
        )[bins].tolist()


def test_silent_and_late_bins_are_dropped_and_counted(tmp_path):
    waveform = make_noise(7.6)
    waveform[2 * 8000 : round(4.5 * 8000)] = 0
    write_file(tmp_path / "wav" / "talk.wav", waveform)
    write_file(tmp_path / "talk.csv", format_wide_csv(np.ones((2, 10))))
    corpus = ingest_traces(tmp_path / "talk.csv", audio=tmp_path / "wav")
    assert sorted(corpus.clips.select("start", "end").rows()) == [(0, 1), (1, 2), (4, 5), (5, 6), (6, 7), (7, 7.6)]
    assert corpus.exclusions["reason"].str.head(15).to_list() == ["it lies mostly "] * 2 + ["digital silence"] * 2
    assert str(tmp_path / "wav" / "talk.wav") in corpus.sources
    assert hash_and_validate_clips(corpus.clips, tmp_path / "audit.parquet", threads=1)["problem"].count() == 0


def test_faulty_audio_is_not_mistaken_for_pauses(tmp_path):
    write_file(tmp_path / "talk.csv", format_wide_csv(np.ones((2, 10))))
    write_file(tmp_path / "talk.wav", np.zeros(80_000))
    with pytest.raises(QaprefError, match="digital silence"):
        check_unusable_fraction(
            hash_and_validate_clips(ingest_traces(tmp_path).clips, tmp_path / "audit.parquet", threads=1), "talks"
        )
    write_file(tmp_path / "talk.wav", make_noise(2))
    with pytest.raises(QaprefError, match="8 of 10 bins lie past the end"):
        ingest_traces(tmp_path)


def test_msp_conversation_parts_are_offset_within_their_audio(tmp_path):
    header = "Time of Rating,x\n" + "Key,value\n" * 6 + "Second,Rating\n%%%%%%,%%%%%%\n"
    for part in ("9001_1", "9001_2", "9002_1"):
        for rater in ("001", "014"):
            path = tmp_path / "Annotations" / "Valence" / f"MSP-Conversation_{part}_{rater}.csv"
            write_file(path, header + f"0.4,9\n1.031,{rater}\n2.5,-2.5\n3.1,7\n")
        write_file(tmp_path / "Audio" / f"MSP-Conversation_{part[:4]}.wav", make_noise(6))
    labels, name = tmp_path / "Time_Labels", "MSP-Conversation_900"
    write_file(labels / "conversations.txt", f"{name}1;410.5;416.5\n")
    write_file(labels / "conversation_parts.txt", f"{name}1_1;410.5;412.6\n{name}1_2;412.6;416.5\n")
    write_file(labels / "test2_conversation_parts.txt", f"{name}2_1;1;3\n")
    write_file(tmp_path / "partitions.txt", f"{name}1;Development\n{name}2;Test2\n")
    corpus = ingest_traces(tmp_path, lag=1)
    assert corpus.clips.select(pl.col("recording").str.tail(3), "start", "end", "part").rows() == [
        ("1_1", 0, 1, "dev"),
        ("1_1", 1, 2, "dev"),
        ("1_2", 2.1, 3.1, "dev"),
        ("1_2", 3.1, 4.1, "dev"),
        ("1_2", 4.1, 5.1, "dev"),
        ("2_1", 1, 2, "test"),
        ("2_1", 2, 3, "test"),
    ]
    assert corpus.clips.row(2, named=True)["audio"] == str(tmp_path / "Audio" / f"{name}1.wav")
    assert corpus.clips["speaker"].unique().sort().to_list() == [f"{name}1", f"{name}2"]
    assert format_split_unit_count(corpus.clips) == "2 recordings"
    assert corpus.ratings.head(2).rows() == [(f"{name}1_1#0-1", "001", 1), (f"{name}1_1#0-1", "014", 14)]
    write_file(labels / "conversation_parts.txt", f"{name}1_1;410.5;412.6\n")
    with pytest.raises(QaprefError, match=f"do not place {name}1_2"):
        ingest_traces(tmp_path)


def test_msp_conversations_shifted_traces_are_not_shifted_again(tmp_path):
    text = "Central_Time,Start_Time,End_Time,Mean,001,002\n0.05,0,0.1,2,1,3\n"
    write_file(tmp_path / "Traces" / "Arousal" / "MSP-Conversation_9001_1.csv", text)
    assert ingest_traces(tmp_path).ratings.select("rater", "arousal").rows() == [("001", 1), ("002", 3)]
    with pytest.raises(QaprefError, match="already shifted"):
        ingest_traces(tmp_path, lag=3)


def test_recola_has_a_speaker_in_each_recording_and_other_corpora_must_declare_speakers(tmp_path):
    for name in ("train_1", "dev_1"):
        write_file(tmp_path / "recola" / "arousal" / f"{name}.csv", format_wide_csv(np.ones((2, 1)), ["FM1", "FF1"]))
        write_file(tmp_path / "own" / "arousal" / f"{name}.csv", format_wide_csv(np.ones((2, 1))))
    recola = ingest_traces(tmp_path / "recola")
    assert recola.clips.select("speaker", "part").rows() == [("dev_1", "dev"), ("train_1", "train")]
    assert ingest_traces(tmp_path / "own").clips["speaker"].count() == 0
    assert ingest_traces(tmp_path / "own", speaker_pattern="^(.)").clips["speaker"].to_list() == ["d", "t"]


def test_speakers_come_from_columns_a_table_or_turns(tmp_path):
    rows = "".join(f"{name},{name.upper()},Train,{t},1,2\n" for name in "ab" for t in range(4))
    write_file(tmp_path / "all.csv", "recording,speaker,split,time,r1,r2\n" + rows)
    assert ingest_traces(tmp_path).clips.select("speaker", "part").unique().sort("speaker").rows() == [
        ("A", "train"),
        ("B", "train"),
    ]
    write_file(
        tmp_path / "all.csv", "recording,time,r1,r2\n" + "".join(f"{n},{t},1,2\n" for n in "ab" for t in range(4))
    )
    speakers = tmp_path / "who.csv"
    write_file(speakers, "recording,speaker,gender,split\na.wav,01,F,test\nb.wav,02,M,dev\n")
    metadata = ingest_traces(tmp_path, speakers=speakers).clips.select("speaker", "gender", "part")
    assert metadata[[0, 4]].rows() == [("01", "female", "test"), ("02", "male", "dev")]
    write_file(speakers, "recording,start,end,speaker,gender\na,0,1.4,x,f\na,1.3,3,y,m\nb,0,9,x,f\n")
    clips = ingest_traces(tmp_path, speakers=speakers).clips
    assert clips["speaker"].to_list() == ["x", "y", "y", None, "x", "x", "x", "x"]
    assert clips["gender"].head(2).to_list() == ["female", "male"]


def test_a_declared_scale_is_checked(tmp_path):
    write_file(tmp_path / "arousal.csv", "time,r1,r2\n0,0.1,0.2\n1,0.3,2\n")
    assert ingest_traces(tmp_path, scale=[-5, 5]).attributes["arousal"].low == -5
    with pytest.raises(QaprefError, match=r"row 3: r2 is 2, outside -1..1"):
        ingest_traces(tmp_path, scale={"arousal": [-1, 1]})


def test_a_study_must_give_the_bin(tmp_path):
    with pytest.raises(QaprefError, match="has no `bin`"):
        ingest_traces(tmp_path, bin=None)


def test_only_trace_tables_are_detected_as_traces(tmp_path):
    write_file(tmp_path / "traces" / "valence" / "a.csv", format_wide_csv(make_random_traces(0, 3, 60)))
    write_file(tmp_path / "traces" / "speakers.csv", "recording,speaker\na,x\n")
    entry = yaml.safe_load(draft_study_file(tmp_path / "traces")[0])["corpora"][0]
    assert entry["format"] == "traces" and 0 < entry["threshold"] < 0.3
    write_file(tmp_path / "film" / "ann.csv", "start,end,arousal\n0,4,HIGH\n4,9,LOW\n")
    write_file(tmp_path / "turns.csv", "start,end,confidence\n0,4,0.9\n")
    assert contains_traces(tmp_path / "film") and not contains_traces(tmp_path / "turns.csv")
    answers = "".join(f"{clip}.wav,r{rater},{clip}.5,3\n" for clip in range(9) for rater in range(9))
    for header in ("file,rater,time,arousal", "item,rater,time,arousal", "file,rater,dominance,arousal"):
        write_file(tmp_path / "ratings.csv", f"{header}\n{answers}")
        assert not contains_traces(tmp_path / "ratings.csv")
        assert not contains_traces(tmp_path)


def test_a_recording_in_two_letter_cases_is_one(tmp_path):
    corpus = ingest_text(tmp_path, "recording,time,r1,r2 | talk,0,1,2 | Talk,0.5,3,4", format="traces", bin=1)
    assert corpus.ratings.drop("clip").rows() == [("r1", 2), ("r2", 3)]
