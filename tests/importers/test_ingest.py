import pytest
from support import synthetic_corpora

from qapref.config.corpus import CorpusSettings
from qapref.errors import QaprefError
from qapref.importers.ingest import ingest_corpus


@pytest.mark.parametrize("name", ["table", "crema-d", "msp-podcast", "msp-improv", "iemocap", "audformat"])
def test_wrong_directory_or_file_is_rejected_by_name(tmp_path, name):
    for path in (tmp_path, synthetic_corpora.write_lines(tmp_path / "other.csv", ["a,b", "1,2"]), tmp_path / "nothing"):
        with pytest.raises(QaprefError, match=path.name):
            ingest_corpus(CorpusSettings(name="x", format=name, path=path))
