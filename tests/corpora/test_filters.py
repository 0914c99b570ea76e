import polars as pl
import pytest
from support import synthetic_corpora
from support.corpus_factories import ingest_text

from qapref.config.corpus import CorpusSettings
from qapref.errors import QaprefError
from qapref.importers.ingest import ingest_corpus


def test_where_and_fields(tmp_path):
    text = "file,rater,Status,arousal | w/EN_1.wav,r1,ok,1 | w/EN_1.wav,r2,ok,oops | w/DK_2.wav,r1,OK,3"
    text += " | w/SV_3.wav,r1,ok,4"
    where = {"status": "ok", "language": ["en", "dk", "no"], "rater": {"not": ["R2"]}}
    fields = r"^(?P<language>[A-Z]+)_(?P<speaker>\d+)"
    corpus = ingest_text(tmp_path, text + " | w/EN_1.wav,r3,no,5", where=where, fields=fields)
    assert corpus.ratings.rows() == [("w/DK_2.wav", "r1", 3), ("w/EN_1.wav", "r1", 1)]
    assert corpus.clips["speaker"].to_list() == ["2", "1"]
    assert [note[:12] for note in corpus.notes] == ["1 rows were ", "1 rows were ", "1 clip was l"]
    for invalid_where, message in (
        ({"rater": {"not": "r38"}}, "rater is never 'r38'"),
        ({"langage": "en"}, "no column"),
    ):
        with pytest.raises(QaprefError, match=message):
            ingest_text(tmp_path, text.replace("oops", "2"), where=invalid_where, fields=fields)


def test_where_and_fields_on_a_published_format(tmp_path):
    unfiltered = ingest_corpus(
        CorpusSettings(
            name="x",
            format="msp-podcast",
            path=synthetic_corpora.write_msp_podcast(tmp_path, synthetic_corpora.make_utterances()),
        )
    )
    rater = unfiltered.ratings["rater"][0]
    where = {"rater": {"not": rater}, "split": "train", "last": [1, 2]}
    corpus = ingest_corpus(
        CorpusSettings(name="x", format="msp-podcast", path=tmp_path, where=where, fields=r"(?P<last>\d)\.w")
    )
    clips = unfiltered.clips.filter(pl.col("clip").str.contains(r"[12]\.wav"), part="train")["clip"]
    assert len(clips) and corpus.ratings.equals(
        unfiltered.ratings.filter(pl.col("clip").is_in(clips.implode()), pl.col("rater") != rater)
    )
