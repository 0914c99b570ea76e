import pytest
from support import synthetic_corpora

from qapref.config.corpus import CorpusSettings
from qapref.errors import QaprefError
from qapref.importers.ingest import ingest_corpus


def test_directory_with_one_file_per_rater(tmp_path):
    synthetic_corpora.write_lines(tmp_path / "ann.csv", ["File;Arousal", "a.wav;1", "b.wav;2"])
    synthetic_corpora.write_lines(tmp_path / "ben.csv", ["arousal,file,rt", "3,a.wav,1", ",,7"])
    synthetic_corpora.write_lines(tmp_path / "list.csv", ["file", "a.wav"])
    (tmp_path / "quit.csv").touch()
    settings = CorpusSettings(name="x", path=tmp_path, columns={"rater": "source file"})
    corpus = ingest_corpus(settings)
    assert corpus.ratings.rows() == [("a.wav", "ann", 1), ("a.wav", "ben", 3), ("b.wav", "ann", 2)]
    assert "quit.csv" in corpus.notes[0] and any("hold no rating: list.csv" in note for note in corpus.notes)
    synthetic_corpora.write_lines(tmp_path / "cy.csv", ["file,arousal", "a.wav,1", "b.wav,high"])
    with pytest.raises(QaprefError, match=r"row 3 of cy\.csv: Arousal is 'high'"):
        ingest_corpus(settings)
