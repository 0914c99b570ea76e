import pytest
from support import synthetic_corpora
from support.corpus_checks import assert_audio_found, get_clip_row, get_scores_by_clip, ingest_detected_format

UTTERANCES = synthetic_corpora.make_utterances(clips_per_speaker=2)


@pytest.mark.parametrize("reverse", [True, False])
def test_msp_improv_arousal_direction_is_inferred(tmp_path, reverse):
    corpus = ingest_detected_format(synthetic_corpora.write_msp_improv(tmp_path, UTTERANCES, reverse))
    assert get_scores_by_clip(corpus) == {
        synthetic_corpora.get_improv_name(utterance): utterance.scores for utterance in UTTERANCES
    }
    assert corpus.notes[0].startswith("Arousal was reversed" if reverse else "Arousal was kept")
    assert corpus.ratings["naturalness"].null_count() == len(UTTERANCES)
    third = get_clip_row(corpus, synthetic_corpora.get_improv_name(UTTERANCES[3]))
    assert [third[key] for key in ("speaker", "gender", "session")] == ["M02", "male", "02"]
    assert_audio_found(corpus)
