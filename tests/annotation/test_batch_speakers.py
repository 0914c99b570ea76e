import shutil

import polars as pl
import pytest
import soundfile
import yaml
from support.synthetic_rankers import STORED_RANKER, make_phrase, make_recording, run_search

from qapref.annotation.batch_export import write_annotation_batch
from qapref.audio.loading import SAMPLE_RATE
from qapref.cli.batch import export_annotation_batch
from qapref.cli.study_checks import collect_study_check_results
from qapref.config.loading import load_study
from qapref.errors import QaprefError
from qapref.importers.ingest import ingest_corpus
from qapref.ranker.inference import Ranker
from qapref.ranker.training_set_hashes import TRAINING_SET_FILE, TrainingSetHashes
from qapref.ranker.transfer import check_leakage_and_describe_fallback
from qapref.result_paths import ResultPaths
from qapref.schema_inference.study_template import draft_study_file
from qapref.splits.speaker_split import build_speaker_independent_split
from qapref.splits.split_unit import get_split_unit_name

SPEAKERS = ["03", "08", "09", "10"]
PATTERN = "^([^_]+)_"


@pytest.fixture(scope="module")
def search_directory(tmp_path_factory):
    """Four synthetic speakers have three short clips and one recording of four segments each."""
    directory = tmp_path_factory.mktemp("my_search")
    for index, speaker in enumerate(SPEAKERS):
        for take in range(3):
            soundfile.write(
                directory / f"{speaker}_{take}.wav", make_phrase(take - 1, 1.5, seed=3 * index + take), SAMPLE_RATE
            )
        phrases = {1 + 4 * take: make_phrase(take - 2, 1.5, seed=20 + 4 * index + take) for take in range(4)}
        soundfile.write(directory / f"{speaker}_talk.flac", make_recording(17, phrases), SAMPLE_RATE)
    for name, pattern in {"clips": "*.wav", "talks": "*.flac", "both": "*_*.*"}.items():
        run_search(sorted(directory.glob(pattern)), directory / name, directory / "cache")
    return directory


@pytest.fixture
def draw_rated_batch(search_directory, tmp_path):
    def draw_and_rate(search, name="round1", size=99, **options):
        results_directory = shutil.copytree(search_directory / search, tmp_path / search, dirs_exist_ok=True)
        key = write_annotation_batch(results_directory, tmp_path / name, size=size, attributes=["arousal"], **options)
        sheet = pl.read_csv(sheet_path := tmp_path / name / "ratings.csv", infer_schema=False)
        sheet.with_columns(arousal=pl.int_range(pl.len()) % 7 + 1).write_csv(sheet_path)
        return sheet_path, key.with_columns(true_speaker=pl.col("file").str.extract(r"(\d+)_[^/]+$"))

    return draw_and_rate


def write_study(directory, *entries, **settings):
    corpora = [{"name": f"round{index}"} | entry for index, entry in enumerate(entries)]
    (path := directory / "study.yaml").write_text(yaml.safe_dump({"corpora": corpora, **settings}))
    return path


def split_study(path):
    study = load_study(path)
    return build_speaker_independent_split(
        {corpus.name: ingest_corpus(corpus).clips for corpus in study.corpora}, study, {}
    ).table


def count_leaks(split, keys, column):
    rows = split.join(pl.concat(keys), left_on="clip", right_on="name")
    assert rows.height == split.height
    return rows.group_by("fold", column).agg(pl.col("part").n_unique()).filter(pl.col("part") > 1).height


def test_short_clips_have_no_speaker_until_the_study_file_gives_one(draw_rated_batch, tmp_path):
    sheet_path, key = draw_rated_batch("clips")
    assert pl.read_csv(sheet_path)["speaker"].count() == 0
    text, notes = draft_study_file(sheet_path)
    assert "NEEDED: the speakers" in text and "cannot run yet" in " ".join(notes)
    (study_path := tmp_path / "study.yaml").write_text(text)
    assert "names no speakers" in " ".join(collect_study_check_results(study_path).errors)

    [proposal] = (line for line in text.splitlines() if "gives 4: 03, 08, 09" in line)
    study_path.write_text(text.replace(proposal, proposal.replace("#", "", 1)))
    assert dict(split_study(study_path).select("clip", "speaker").rows()) == dict(
        key.select("name", "true_speaker").rows()
    )


@pytest.mark.parametrize("option", ["name pattern", "path pattern", "table"])
def test_user_supplied_speakers_are_written_to_the_sheet(draw_rated_batch, search_directory, tmp_path, option):
    rows = "".join(f"{path.stem.upper()};{path.name[:2]}\n" for path in search_directory.glob("*_*.*"))
    (table := tmp_path / "speakers.csv").write_text(f"File name;Speaker ID\n{rows}")
    options = {
        "name pattern": {"speaker_pattern": PATTERN},
        "path pattern": {"speaker_pattern": r"my_search\w*/(\d+)"},
        "table": {"speaker_table": table},
    }
    sheet_path, key = draw_rated_batch("both", **options[option])
    sheet = pl.read_csv(sheet_path, infer_schema=False)
    assert sheet["speaker"].to_list() == key["true_speaker"].to_list()
    assert sheet["session"].is_not_null().to_list() == key["file"].str.ends_with("talk.flac").to_list()
    text, _ = draft_study_file(sheet_path)
    assert "28 clips, 4 speakers" in text and "NEEDED" not in text


def test_clips_without_a_given_speaker_are_counted(search_directory, draw_rated_batch, tmp_path, capsys):
    results_directory = shutil.copytree(search_directory / "both", tmp_path / "elsewhere" / "found")
    export_annotation_batch(results_directory, out=tmp_path / "elsewhere" / "round", size=28, speaker_pattern="^(03)_")
    messages = capsys.readouterr().err
    assert "7 of 28 clips are of 1 speaker: 03" in messages
    assert "12 of 28 clips have no speaker, so a study splits them by recording (3 recordings)" in messages
    assert "The speaker of 9 of 28 clips is unknown" in messages
    text, _ = draft_study_file(draw_rated_batch("both")[0])
    assert "NEEDED: 28 of 28 clips have no speaker, so 16 are split by recording and 12 are left out." in text


@pytest.mark.parametrize(
    ("table", "pattern", "message"),
    [
        (None, "(", "speaker_pattern"),
        (None, "nobody", "matches no path"),
        ("file,speaker\nother.wav,a\n", None, "lists no file"),
        ("file,age\n03_0.wav,30\n", None, "no column 'speaker'"),
        ("file,speaker\n03_0.wav,a\n03_0.wav,b\n", None, "row 3: speaker is 'b', but 'a'"),
        ("file,speaker\n03_0.wav,a\n", PATTERN, "not both"),
    ],
)
def test_invalid_speaker_options_raise_an_error(draw_rated_batch, tmp_path, table, pattern, message):
    (table_path := tmp_path / "speakers.csv").write_text(table or "")
    with pytest.raises(QaprefError, match=message):
        draw_rated_batch("clips", speaker_table=table and table_path, speaker_pattern=pattern)
    assert not (tmp_path / "round1").exists()


@pytest.mark.parametrize("listed_column", ["name", "file"])
def test_a_code_for_each_clip_is_an_unknown_speaker(draw_rated_batch, tmp_path, listed_column):
    """Earlier releases wrote such sheets for a directory of clips."""
    sheet_path, key = draw_rated_batch("clips")
    pl.read_csv(sheet_path).with_columns(speaker="rec-" + pl.col("file").str.head(8)).write_csv(sheet_path)
    text, notes = draft_study_file(sheet_path)
    assert "12 clips" in text and "NEEDED: the speakers" in text and "cannot run yet" in " ".join(notes)
    assert "batch_key" in text and "gives 4: 03, 08, 09" in text
    for key_entry in ({}, {"batch_key": "round1/key.csv"}):
        with pytest.raises(QaprefError, match=r"names no speakers.*`speaker_pattern`.*`batch_key`"):
            split_study(write_study(tmp_path, {"path": str(sheet_path)} | key_entry))

    key.select(file=listed_column, speaker="true_speaker").write_csv(table := tmp_path / "speakers.csv")
    entry = {"path": str(sheet_path), "speakers": str(table), "batch_key": str(sheet_path.with_name("key.csv"))}
    split = split_study(write_study(tmp_path, entry))
    assert get_split_unit_name(split) == "speaker" and count_leaks(split, [key], "true_speaker") == 0


def test_a_batch_from_long_recordings_is_reported_as_a_split_by_recording(draw_rated_batch, tmp_path):
    sheet_path, _ = draw_rated_batch("talks", per_file=2)
    text, notes = draft_study_file(sheet_path)
    assert "8 clips, 4 recordings" in text and "by recording" in " ".join(notes)
    findings = collect_study_check_results(
        write_study(tmp_path, {"path": str(sheet_path), "audio": "round1/audio"}, methods=["ridge"])
    )
    assert not findings.errors and "Split by recording: " in " ".join(findings.notes)
    assert "is split by recording" in " ".join(findings.warnings) and "test recording(s)" in " ".join(findings.warnings)


def test_the_key_of_another_batch_is_refused(draw_rated_batch, tmp_path):
    first, second = (draw_rated_batch("clips", name, size=6)[0] for name in ("round1", "round2"))
    with pytest.raises(QaprefError, match="lacks 6 of the rated clips"):
        split_study(write_study(tmp_path, {"path": str(first), "batch_key": str(second.with_name("key.csv"))}))


@pytest.mark.parametrize(("pattern", "entry"), [(None, {}), (None, {"speakers_of": "round1"}), (PATTERN, {})])
def test_a_recording_in_two_rounds_is_in_one_part(draw_rated_batch, tmp_path, pattern, entry):
    first_path, first_key = draw_rated_batch("talks", "a", per_file=2)
    second_path, second_key = draw_rated_batch("talks", "b", speaker_pattern=pattern)
    for seed in range(4):
        entries = {"path": str(first_path)}, {"path": str(second_path)} | entry
        split = split_study(write_study(tmp_path, *entries, split={"seed": seed}))
        assert split.height == 16 and count_leaks(split, [first_key, second_key], "file") == 0


def test_a_speaker_in_two_rounds_is_in_one_part_even_if_a_spreadsheet_dropped_a_zero(draw_rated_batch, tmp_path):
    first_path, first_key = draw_rated_batch("clips", "a", speaker_pattern=PATTERN)
    second_path, second_key = draw_rated_batch("talks", "b", speaker_pattern=PATTERN)
    pl.read_csv(second_path, schema_overrides={"speaker": pl.Int64}).write_csv(second_path)
    for seed in range(4):
        split = split_study(
            write_study(tmp_path, {"path": str(first_path)}, {"path": str(second_path)}, split={"seed": seed})
        )
        assert split.height == 28 and count_leaks(split, [first_key, second_key], "true_speaker") == 0


@pytest.mark.parametrize("pattern", [None, PATTERN])
def test_a_test_clip_from_a_recording_of_the_rankers_training_set_leaks(
    draw_rated_batch, tmp_path, monkeypatch, pattern
):
    first_split, second_split = (
        split_study(
            write_study(
                tmp_path, {"path": str(draw_rated_batch("talks", name, per_file=2, speaker_pattern=pattern)[0])}
            )
        )
        for name in "ab"
    )
    result_paths = ResultPaths("first", tmp_path / "results")
    result_paths.study_directory.mkdir(parents=True)
    first_split.write_parquet(result_paths.study_directory / "split.parquet")
    TrainingSetHashes.from_study(result_paths).save(tmp_path / TRAINING_SET_FILE)
    training_set = TrainingSetHashes.load(tmp_path / TRAINING_SET_FILE)
    monkeypatch.setattr(Ranker, "training_set", training_set | training_set)

    def check_leakage(is_test, applying, starting):
        truth = second_split.with_columns(
            part=pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("train")), truth=pl.struct(arousal=1.0)
        )
        return check_leakage_and_describe_fallback(str(STORED_RANKER), truth, {}, applying, starting)

    is_held_out = pl.col("speaker").is_in(first_split.filter(part="test")["speaker"].implode())
    assert check_leakage(is_held_out, ["zero-shot"], ["warm"]) is None
    assert "trained from scratch" in check_leakage(~is_held_out, [], ["warm"])
    with pytest.raises(QaprefError, match=r"other segments of the recordings .* list each under `corpora`"):
        check_leakage(~is_held_out, ["zero-shot"], [])
