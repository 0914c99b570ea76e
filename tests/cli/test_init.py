import re

import pytest
import yaml
from support import synthetic_corpora

from qapref import read_corpus
from qapref.cli.study_checks import collect_study_check_results
from qapref.config.loading import load_study
from qapref.errors import QaprefError
from qapref.schema_inference.study_template import draft_study_file

UTTERANCES = synthetic_corpora.make_utterances()


def draft_and_check(path, output_directory):
    """Return the corpus's entry, the notes, and the errors that `qapref check` finds in the file."""
    text, notes = draft_study_file(path)
    (output_directory / "study.yaml").write_text(text, encoding="utf-8")
    return (
        yaml.safe_load(text)["corpora"][0],
        notes,
        collect_study_check_results(output_directory / "study.yaml").errors,
    )


def write_table_and_audio(table, audio, get_name, header="file,arousal", scale=1):
    for utterance in UTTERANCES:
        synthetic_corpora.write_utterance_audio(audio / f"{get_name(utterance)}.wav", utterance)
    rows = [f"{get_name(utterance)}.wav,{scores[0] * scale}" for utterance in UTTERANCES for scores in utterance.scores]
    return synthetic_corpora.write_lines(table, [header, *rows])


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (synthetic_corpora.write_msp_podcast, "msp-podcast"),
        (synthetic_corpora.write_msp_improv, "msp-improv"),
        (synthetic_corpora.write_iemocap, "iemocap"),
        (synthetic_corpora.write_crema_d, "crema-d"),
        (synthetic_corpora.write_audformat_database, "audformat"),
        (synthetic_corpora.write_listening_test, "table"),
    ],
)
def test_each_format_gets_a_file_that_passes_the_check(tmp_path, write, expected):
    entry, _, errors = draft_and_check(write(tmp_path / "my: #1 [ü], 'x'", UTTERANCES), tmp_path)
    assert (entry["format"], errors) == (expected, [])


def test_sibling_audio_speaker_table_and_slider_threshold_are_inferred(tmp_path):
    def get_name(utterance):
        return f"DK_{utterance.speaker:03}_{utterance.number}"

    table = write_table_and_audio(tmp_path / "labels/ratings.csv", tmp_path / "audio/16k", get_name, scale=20)
    synthetic_corpora.write_lines(table.with_name("who.csv"), ["speaker,gender", *(f"{i:03},F" for i in range(10))])
    entry, _, errors = draft_and_check(table.parent, tmp_path)
    assert (entry["audio"], entry["speakers"]) == (str(tmp_path / "audio/16k"), str(table.with_name("who.csv")))
    assert (entry["threshold"], errors) == ({"arousal": 16.7}, [])


def test_speaker_pattern_is_suggested_but_not_enabled(tmp_path):
    table = write_table_and_audio(
        tmp_path / "r.csv", tmp_path, lambda utterance: f"{utterance.speaker:03}_{utterance.number}"
    )
    _, notes, errors = draft_and_check(table, tmp_path)
    assert "no speakers" in notes[-1] and "remove the # before the `speaker_pattern`" in notes[-1]
    assert "no speakers" in errors[0]
    study = tmp_path / "study.yaml"
    assert "gives 10: 000, 001, 002" in study.read_text()
    study.write_text(study.read_text().replace("#speaker_pattern", "speaker_pattern"))
    assert collect_study_check_results(study).errors == []


@pytest.mark.parametrize(("name_template", "first"), [("{:02}a{}Fa", "00, 01"), ("F{:02}a{}", "F00, F01")])
def test_speaker_pattern_is_suggested_for_names_without_separators(tmp_path, name_template, first):
    table = write_table_and_audio(
        tmp_path / "r.csv",
        tmp_path,
        lambda utterance: "wav/" + name_template.format(utterance.speaker, utterance.number),
    )
    text, _ = draft_study_file(table)
    assert text.count("#speaker_pattern") == 1 and f"gives 10: {first}" in text


def test_a_speaker_pattern_may_be_written_for_the_bare_name(tmp_path):
    write_table_and_audio(
        tmp_path / "r.csv", tmp_path, lambda utterance: f"wav/{utterance.speaker:02}a{utterance.number}"
    )
    assert read_corpus(tmp_path / "r.csv", speaker_pattern="^([0-9]+)").clips["speaker"].n_unique() == 10


def test_each_round_of_ratings_gets_a_study_of_its_own(tmp_path):
    write_table_and_audio(
        tmp_path / "round2/rated/anna.csv", tmp_path / "round2/audio", lambda utterance: utterance.number
    )
    assert yaml.safe_load(draft_study_file(tmp_path / "round2/rated")[0])["study"] == "round2"


def test_raters_are_listed_and_suggested_label_rules_pass_the_check(tmp_path):
    text, _ = draft_study_file(synthetic_corpora.write_listening_test(tmp_path / "corpus", UTTERANCES))
    assert re.match(r"# .* ratings by \d+ raters: ", text)
    (tmp_path / "study.yaml").write_text(re.sub(r"(?m)^#(?=methods:|  - )", "", text), encoding="utf-8")
    rules = [method.labels.rule for method in load_study(tmp_path / "study.yaml").methods]
    assert rules == ["qa", "mean", "mean", "soft", "within-rater"]
    assert collect_study_check_results(tmp_path / "study.yaml").errors == []


def test_a_raters_name_cannot_break_the_file(tmp_path):
    table = synthetic_corpora.write_lines(
        tmp_path / "r.csv", ["file,rater,arousal", 'a.wav,"x\ny: \x7f",1', "a.wav,z,5"]
    )
    assert list(yaml.safe_load(draft_study_file(table)[0])) == ["study", "corpora", "attributes", "seeds"]


def test_directory_with_zero_or_two_tables_is_rejected(tmp_path):
    with pytest.raises(QaprefError, match="no known corpus"):
        draft_study_file(tmp_path)
    for name in ("a.csv", "b.csv"):
        synthetic_corpora.write_lines(tmp_path / name, ["file,rater,arousal", "a.wav,x,1", "a.wav,y,2"])
    with pytest.raises(QaprefError, match=r"several tables of ratings: a\.csv, b\.csv"):
        draft_study_file(tmp_path)
