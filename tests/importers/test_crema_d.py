from support import synthetic_corpora
from support.corpus_checks import assert_audio_found, ingest_detected_format

UTTERANCES = synthetic_corpora.make_utterances(clips_per_speaker=2)


def test_crema_d_keeps_the_voice_votes(tmp_path):
    corpus = ingest_detected_format(synthetic_corpora.write_crema_d(tmp_path, UTTERANCES))
    assert corpus.ratings["disgust"].sum() == 0
    assert corpus.ratings["anger"].sum() == sum(round(8 * utterance.level) for utterance in UTTERANCES)
    assert_audio_found(corpus)


def test_the_real_crema_d(crema_d):
    corpus = ingest_detected_format(crema_d)
    assert (corpus.clips.height, corpus.ratings.height, corpus.clips["speaker"].n_unique()) == (7442, 68_568, 91)
    assert set(corpus.clips["gender"]) == {"female", "male"}
    assert_audio_found(corpus)
