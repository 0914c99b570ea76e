import polars as pl

from qapref.config.corpus import CorpusSettings
from qapref.config.methods import LabelSettings
from qapref.corpora.corpus import AttributeInfo, Corpus
from qapref.evaluation.reference_hotspots import label_reference_hotspots


def test_only_test_bins_of_traces_are_labelled_with_the_corpus_threshold():
    clips = pl.DataFrame({"clip": list("abcde"), "recording": "r"})
    trace = clips.with_columns(x=pl.Series([0.0, 0.9, -0.9, 0.2, -0.2]))
    ratings = pl.concat(trace.select("clip", pl.col("x") + offset, rater=pl.lit(str(offset))) for offset in (0, 0.1))
    corpora = {kind: Corpus(clips, ratings, {"x": AttributeInfo(-1, 1, kind)}) for kind in ("trace", "scale")}
    settings = [CorpusSettings(name=name, format="synthetic", threshold=0.5) for name in corpora]
    split = pl.concat(
        clips.with_columns(source=pl.lit(name), corpus=pl.lit(f"{name}/Test1"), part=pl.Series(["test"] * 4 + ["dev"]))
        for name in corpora
    )
    hotspots = label_reference_hotspots(corpora, settings, ["x"], LabelSettings(threshold=0.1), split)
    assert hotspots.sort("clip").rows() == [
        ("trace/Test1", "x", *row) for row in zip("abcd", [0, 1, -1, 0], strict=True)
    ]
