"""An extra column never changes the clips, speakers, raters or ratings of an attribute, unless it raises an error."""

from contextlib import suppress

import numpy as np
import polars as pl
import pytest
import yaml
from support.corpus_factories import ingest_text

from qapref.config.corpus import CorpusSettings
from qapref.errors import QaprefError
from qapref.importers.ingest import ingest_corpus
from qapref.schema_inference.study_template import draft_study_file

CLIP_COUNT, RATERS = 30, ("Ann", "Ben", "Cy")
EXTRA_COLUMN_NAMES = (  # noqa: SIM905
    "confidence replays order trial scale question condition time onset offset start end Start_time duration rt age "
    "participant subject worker annotator speaker_id actor gender session path audio stimulus name id index emotion "
    "label class rating score value dimension attribute response mean EWE frame_idx A V a1 Val warmth dominance anger "
    "activation arousal_confidence arousal_mean arousal_z arousal_rt arousal_1_rt Arousal_Level valence_sure "
    "Intended_Arousal r1_conf ^a.*$ * clip recording loudness f0 r1_z pred_arousal Loudness_Valence arousal_certainty"
).split()
EXTRA_COLUMN_NAMES += ["Arousal (Model)", "Intended Arousal", "Arousal Certainty", "Loudness (Ann)"]


def generate_table_layouts(rng, speaker_table_path):
    """Yield the same ratings in each documented layout, with the corpus settings that it needs."""
    values = (
        (rng.normal(4, 1.5, (CLIP_COUNT, 1, 2)) + rng.normal(0, 0.6, (CLIP_COUNT, len(RATERS), 2))).round().clip(1, 7)
    )
    clips = pl.DataFrame(
        {"file": [f"c{i}.wav" for i in range(CLIP_COUNT)], "speaker": [f"s{i % 6}" for i in range(CLIP_COUNT)]}
    )
    clips.write_csv(speaker_table_path)
    long_table = pl.concat(
        clips.with_columns(rater=pl.lit(rater), arousal=values[:, i, 0], valence=values[:, i, 1])
        for i, rater in enumerate(RATERS)
    )

    def make_wide_table(*names):
        cells = {
            name.format(n=i + 1, r=r): values[:, i, k] for i, r in enumerate(RATERS) for k, name in enumerate(names)
        }
        return clips.with_columns(**cells)

    trace_table = pl.DataFrame({"time": np.arange(CLIP_COUNT)}).with_columns(
        **{f"r{i}": values[:, i, 0] for i in range(3)}
    )
    trace_settings = {"format": "traces", "bin": 2}
    yield from ((table, {}) for table in (long_table, long_table.drop("valence").rename({"arousal": "rating"})))
    yield long_table.unpivot(index=["file", "speaker", "rater"], variable_name="attribute"), {}
    yield from (
        (make_wide_table(*names), {})
        for names in (
            ["arousal_{n}"],
            ["a{n}_A", "a{n}_V"],
            ["{r} Arousal", "{r} Valence"],
            ["Arousal ({r})", "Valence ({r})"],
        )
    )
    yield long_table.rename({"arousal": "x", "rater": "who"}), {"columns": {"arousal": "x", "rater": "who"}}
    yield make_wide_table("{r} Arousal"), {"columns": {"arousal": {rater: f"{rater} Arousal" for rater in RATERS}}}
    yield long_table.drop("speaker"), {"speakers": speaker_table_path}
    yield long_table.drop("speaker"), {"speaker_pattern": r"(\d)\."}
    yield trace_table.with_columns(recording=pl.lit("x")), trace_settings
    named_rater_table = trace_table.rename({"r0": "ann", "r1": "ben", "r2": "cy"}).with_columns(recording=pl.lit("x"))
    yield named_rater_table, trace_settings | {"columns": {"arousal": ["ann", "ben", "cy"]}}
    yield named_rater_table, trace_settings | {"columns": {"value": ["ann", "ben", "cy"]}}
    yield (
        pl.concat(
            [
                trace_table.select("time"),
                make_wide_table("{r}_arousal", "{r}_valence")
                .rename({"file": "recording"})
                .drop("speaker")
                .with_columns(recording=pl.lit("x")),
            ],
            how="horizontal",
        ),
        trace_settings,
    )
    yield (
        trace_table.unpivot(index="time", variable_name="rater", value_name="arousal").with_columns(
            recording=pl.lit("x")
        ),
        trace_settings,
    )


def make_random_column(rng, row_count):
    generators = (
        lambda: rng.integers(1, 6, row_count),
        lambda: rng.uniform(0, 900, row_count).round(2),
        lambda: np.arange(row_count),
        lambda: rng.choice(["calm", "warm", "NA"], row_count),
        lambda: np.arange(row_count) % CLIP_COUNT % 5,
        lambda: np.full(row_count, 4),
        lambda: np.where(rng.random(row_count) < 0.1, "hm", ""),
    )
    return generators[rng.integers(len(generators))]()


def ingest_ratings(table, settings, path, attributes=None):
    """Write `table` to `path` and ingest it. Return each attribute's sorted rating rows, or None if it is absent."""
    table.write_csv(path)
    corpus = ingest_corpus(CorpusSettings(name="x", path=path, **settings))
    ratings = corpus.ratings.join(
        corpus.clips.select("clip", "speaker" if not settings.get("bin") else "start"), "clip"
    )
    return {
        name: sorted(ratings.drop_nulls(name).drop(set(corpus.attributes) - {name}).rows(), key=str)
        if name in ratings
        else None
        for name in attributes or corpus.attributes
    }


@pytest.mark.parametrize("seed", range(2))
def test_extra_column_does_not_change_ratings(tmp_path, seed):
    rng, path, outcomes = np.random.default_rng(seed), tmp_path / "ratings.csv", []
    for table, settings in generate_table_layouts(rng, tmp_path / "who.csv"):
        expected = ingest_ratings(table, settings, path)
        reserved_names = {
            *table.columns,
            *(("attribute", "dimension") if "rating" in expected else ()),
        }  # a listed shape
        for name in rng.choice([name for name in EXTRA_COLUMN_NAMES if name not in reserved_names], 15, replace=False):
            extended_table = table.clone().insert_column(
                rng.integers(table.width + 1), pl.Series(name, make_random_column(rng, table.height))
            )
            try:
                assert ingest_ratings(extended_table, settings, path, expected) == expected, (
                    name,
                    extended_table.head(4),
                )
                outcomes.append("read")
            except QaprefError:
                outcomes.append("stopped")
    assert outcomes.count("read") > 2 * outcomes.count("stopped")


@pytest.mark.parametrize("seed", range(2))
def test_column_for_an_unassigned_role_does_not_change_ratings(tmp_path, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "ratings.csv"
    table = next(generate_table_layouts(rng, tmp_path / "who.csv"))[0].select("file", "arousal")
    expected = sorted(table.rows())
    for name in ("annotator", "listener", "worker", "judge", "participant", "subject", "speaker", "actor", "onset"):
        for _ in range(4):
            with suppress(QaprefError):
                rows = ingest_ratings(
                    table.with_columns(pl.Series(name, make_random_column(rng, table.height))), {}, path
                )["arousal"]
                assert sorted((clip, value) for clip, _, value, _ in rows) == expected, name


@pytest.mark.parametrize("seed", range(2))
def test_inferred_columns_are_unaffected_by_an_extra_column(tmp_path, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "ratings.csv"
    long = next(generate_table_layouts(rng, tmp_path / "who.csv"))[0]
    named = long.pivot("rater", index=["file", "speaker"], values="arousal").rename({r: f"{r} Arousal" for r in RATERS})
    for table in (long.select("file", "speaker", rating="arousal"), named):
        table.write_csv(path)
        settings = {"columns": yaml.safe_load(draft_study_file(path)[0])["corpora"][0]["columns"]}
        expected = ingest_ratings(table, settings, path)
        for name in (
            "rater",
            "attribute",
            "dimension",
            "start",
            "order",
            "Intended Arousal",
            *rng.choice(EXTRA_COLUMN_NAMES, 6),
        ):
            with suppress(QaprefError):
                extended_table = (
                    table.with_columns(pl.Series(name, make_random_column(rng, table.height)))
                    if name not in table
                    else table
                )
                assert ingest_ratings(extended_table, settings, path, expected) == expected, name


@pytest.mark.parametrize(
    ("header", "settings"),
    [
        ("time,ann,ben,loudness", {"format": "traces", "bin": 1}),
        ("time,ann_arousal,ben_arousal,pred_arousal", {"format": "traces", "bin": 1}),
        ("time,Val,Dom,loudness", {"format": "traces", "bin": 1}),
        ("file,Ann Arousal,Ben Arousal,Intended Arousal", {}),
        ("file,ann_arousal,ben_arousal,pred_arousal", {}),
        ("file,arousal_ann,arousal_ben,arousal_certainty", {}),
    ],
)
def test_raters_with_free_names_must_be_declared(tmp_path, header, settings):
    text, raters = f"{header} | 0,1,2,3 | 1,4,5,6", header.split(",")[1:3]
    with pytest.raises(QaprefError, match="`columns: "):
        ingest_text(tmp_path, text, **settings)
    corpus = ingest_text(tmp_path, text, columns={"arousal": raters}, **settings)
    assert sorted(corpus.ratings.drop("clip", "rater").rows()) == [(1,), (2,), (4,), (5,)]
