import pytest
from support import synthetic_corpora
from support.corpus_checks import assert_audio_found, get_clip_row, get_scores_by_clip, ingest_detected_format

from qapref.corpora.corpus import DIMENSIONS, resolve_study_attributes
from qapref.errors import QaprefError

UTTERANCES = synthetic_corpora.make_utterances(clips_per_speaker=2)


@pytest.mark.parametrize("layout", ["packed", "1.6", "2.0", "blocks", "json"])
def test_every_msp_podcast_layout_gives_the_same_corpus(tmp_path, layout):
    corpus = ingest_detected_format(synthetic_corpora.write_msp_podcast(tmp_path, UTTERANCES, layout))
    assert get_scores_by_clip(corpus) == {
        synthetic_corpora.get_podcast_name(utterance): utterance.scores for utterance in UTTERANCES
    }
    assert resolve_study_attributes({"x": corpus}, None) == list(DIMENSIONS)
    assert corpus.ratings["anger"].sum() == 3 * sum(utterance.emotion == "A" for utterance in UTTERANCES) > 0
    fourth = get_clip_row(corpus, synthetic_corpora.get_podcast_name(UTTERANCES[4]))
    assert [fourth[key] for key in ("speaker", "gender", "part", "test_set")] == ["004", "female", "test", "Test2"]
    assert get_clip_row(corpus, synthetic_corpora.get_podcast_name(UTTERANCES[2]))["part"] == "dev"
    assert_audio_found(corpus)
    for file in tmp_path.glob("[Ll]abel*/*"):
        assert ingest_detected_format(file).ratings.equals(corpus.ratings)
        assert ingest_detected_format(file).clips.equals(corpus.clips)


def test_msp_podcast_free_text_repeats_gaps_and_unknown_speakers(tmp_path):
    labels = synthetic_corpora.write_lines(
        tmp_path / "whiser.csv",
        [
            "FileName,EmoDetail",
            'a.wav,"W1; Other-odd, sad; A:1; ""so"" [sic]; Sad,Other-x; A:5.000000; V:6.000000; D:4.000000;"',
            'a.wav,W2; Other-5" tall; ; A:2.000000; V:; D:NaN;',
            "a.wav,W3; Sad; ; A:1.000000; V:1.000000; D:1.000000;",
            "a.wav,W3; Sad; ; A:3.000000; V:1.000000; D:-1.000000;",
        ],
    )
    consensus = ["FileName,SpkrID,Gender,Split_Set", "a.wav,Unknown,Unknown,NA", "b.wav,1,Male,Test3"]
    synthetic_corpora.write_lines(tmp_path / "labels_consensus.csv", consensus)
    corpus = ingest_detected_format(labels)
    assert corpus.ratings.drop("clip").rows() == [("W1", 5, 6, 4, 0), ("W2", 2, None, None, 0), ("W3", 2, 1, 1, 1)]
    assert corpus.clips.select("speaker", "gender", "part").rows() == [(None, None, None)]
    assert len(corpus.notes) == 3  # the -1, the unrated clip and the repeat


def test_msp_podcast_consensus_alone_is_one_rating_with_a_note(tmp_path):
    (synthetic_corpora.write_msp_podcast(tmp_path, UTTERANCES) / "Labels/labels_detailed.csv").unlink()
    corpus = ingest_detected_format(tmp_path)
    assert corpus.ratings["arousal"][0] == pytest.approx(UTTERANCES[0].mean(0))
    assert "means only" in corpus.notes[0]


def test_truncated_msp_line_is_rejected_with_its_row(tmp_path):
    lines = ["FileName,EmoDetail", "a.wav,W1; Sad; ; A:1.0; V:1.0; D:1.0;", "a.wav,W2; Sad; ; A:1.0; V:"]
    with pytest.raises(QaprefError, match=r"row 3: .*cut short"):
        ingest_detected_format(synthetic_corpora.write_lines(tmp_path / "labels_detailed.csv", lines))
