import pytest
import yaml
from support import synthetic_corpora
from typer.testing import CliRunner

from qapref.cli.main import app

UTTERANCES = synthetic_corpora.make_utterances()


@pytest.fixture
def run_check(tmp_path):
    def run_check(**settings):
        (tmp_path / "study.yaml").write_text(yaml.safe_dump(settings))
        result = CliRunner().invoke(app, ["check", str(tmp_path / "study.yaml")])
        errors = [line for line in result.stdout.splitlines() if line.startswith("error")]
        assert bool(errors) == bool(result.exit_code), result.exception
        return result.stdout, errors

    return run_check


def test_one_unusable_file_is_a_warning_from_its_header(tmp_path, run_check, monkeypatch):
    synthetic_corpora.write_msp_podcast(tmp_path, UTTERANCES)
    (tmp_path / "Audios" / synthetic_corpora.get_podcast_name(UTTERANCES[0])).write_text(
        "version https://git-lfs.github.com/spec/v1"
    )
    monkeypatch.delattr("qapref.audio.loading.AudioFile.read")
    output, errors = run_check(corpora=[{"name": "pod", "format": "msp-podcast", "path": "."}])
    assert errors == []
    assert output.count("Git LFS pointer") == 1
    assert "pod/Test1 has 2 test speaker" in output


def test_the_counts_of_every_stage_add_up_to_the_total_of_excluded_clips(tmp_path, run_check):
    rows = [
        f"{index}.wav,{index % 8 if index else ''},{'' if index in (1, 2) else index % 7 + 1}" for index in range(80)
    ]
    synthetic_corpora.write_lines(tmp_path / "r.csv", ["file,speaker,arousal", *rows])
    for index in range(77):
        synthetic_corpora.write_utterance_audio(tmp_path / f"{index}.wav", UTTERANCES[index])
    output, _ = run_check(corpora=[{"name": "x", "path": "r.csv"}])
    for expected in ("1 (its speaker is unknown)", "2 clips were left out", "left out: 3 missing", "; 6 left out."):
        assert output.count(expected) == 1


def test_all_errors_are_reported_in_one_pass(tmp_path, run_check):
    synthetic_corpora.write_lines(tmp_path / "r.csv", ["file,arousal,valence", "a.wav,high,1", "b.wav,2,low"])
    _, errors = run_check(corpora=[{"name": "x", "path": "r.csv"}], retrieve={"audio": "nowhere"})
    expected = ["row 2: arousal", "row 3: valence", "audio files was found", "nowhere", "no speakers"]
    assert [text in error for text, error in zip(expected, errors, strict=True)] == [True] * 5


def test_unknown_key_does_not_mask_corpus_errors(run_check):
    _, errors = run_check(corpora=[{"name": "x", "path": "r.csv"}], sedes=3)
    assert "'seeds'" in errors[0]
    assert "r.csv does not exist" in errors[1]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"methods": [{"name": "m", "loss": "ranknet", "labels": {"rule": "mean", "margin": 9}}]}, "no pair"),
        ({"attributes": ["arousl"]}, "Did you mean 'arousal'"),
        ({"features": {"table": "vectors.csv"}}, "vectors.csv does not exist"),
    ],
)
def test_settings_incompatible_with_the_corpus_give_one_error(run_check, settings, expected):
    (error,) = run_check(corpora=[{"name": "x", "format": "synthetic", "synthetic": {"clips": 200}}], **settings)[1]
    assert expected in error
