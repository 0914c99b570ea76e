from support import synthetic_corpora
from support.corpus_checks import assert_audio_found, get_clip_row, get_scores_by_clip, ingest_detected_format

from qapref.corpora.corpus import DIMENSIONS

UTTERANCES = synthetic_corpora.make_utterances(clips_per_speaker=2)


def test_iemocap_uses_the_turn_speaker_and_external_raters(tmp_path):
    root = synthetic_corpora.write_iemocap(tmp_path / "IEMOCAP_full_release", UTTERANCES)
    corpus = ingest_detected_format(tmp_path)
    assert get_scores_by_clip(corpus) == {
        synthetic_corpora.get_iemocap_name(utterance): utterance.scores for utterance in UTTERANCES
    }
    assert [get_clip_row(corpus, "Ses02F_impro01_M003")[key] for key in ("speaker", "gender", "session")] == [
        "02M",
        "male",
        "02",
    ]
    assert "fear" not in corpus.attributes
    assert corpus.ratings["sadness"].sum() == 3 * sum(utterance.emotion == "S" for utterance in UTTERANCES)
    assert not any("repeated" in note for note in corpus.notes)
    assert_audio_found(corpus)
    assert_audio_found(ingest_detected_format(root / "Session2"))
    assert_audio_found(ingest_detected_format(root, audio=root))
    all_ratings = ingest_detected_format(root, self_ratings=True).ratings
    assert (all_ratings["arousal"].count(), all_ratings["fear"].sum(), all_ratings["surprise"].sum()) == (
        4 * len(UTTERANCES),
        len(UTTERANCES),
        len(UTTERANCES),
    )


def test_iemocap_blank_and_off_scale_scores_are_missing(tmp_path):
    turn = "[1.0 - 2.0]\tSes01F_script01_1_F000\tfru\t[2.0, 3.5, 3.0]"
    lines = ["% comment", turn, "A-E1:\tval 2.5; act 3; dom  ;\t()", "A-E2:\tval 0; act 4; dom  2;\t()"]
    corpus = ingest_detected_format(synthetic_corpora.write_lines(tmp_path / "Ses01F_script01_1.txt", lines))
    assert corpus.ratings.select(DIMENSIONS).rows() == [(3, 2.5, None), (4, None, 2)]
    assert "first in row 4" in corpus.notes[0]
