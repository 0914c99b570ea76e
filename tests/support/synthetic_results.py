"""Writes a results directory for report tests. Ratings and scores are synthetic; the real stages compute the rest."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import soundfile

from qapref.agreement.diagnostics import compute_label_diagnostics
from qapref.config.loading import parse_study
from qapref.config.methods import LabelSettings
from qapref.config.pretrained_ranker import get_ranker_key
from qapref.corpora.corpus import CLIP_COLUMNS, AttributeInfo, Corpus, build_mean_rating_expression
from qapref.corpora.exclusions import concatenate_corpus_and_split_exclusions
from qapref.evaluation.human_baseline import compute_human_baseline
from qapref.evaluation.method_comparison import compute_significance_and_verdict_tables
from qapref.evaluation.metric_tables import compute_metric_tables
from qapref.labels.pair_counts import compute_study_pair_count_table
from qapref.result_paths import ResultPaths, make_safe_file_name
from qapref.splits.speaker_split import build_speaker_independent_split
from qapref.training.defaults import resolve_training_schedule

RATER_COUNT = 4
CLIP_SECONDS = 0.4


def write_synthetic_results(
    directory: Path,
    *,
    attributes=("arousal", "valence"),
    speakers=40,
    clips=400,
    clip_name="clip{}.wav",
    noise=None,
    unusable=(),
    traces=False,
    speaker_name="s{:02}",
    agree_on=None,
    **settings,
):
    """Write the results of a study with `settings` under `directory`, and return the study and its `ResultPaths`.

    `noise` maps a method's name to the standard deviation of its score error. `unusable` lists the indices of clips
    to exclude, and `agree_on` is a rating that every rater gives every clip.
    """
    study = parse_study(
        {"corpora": [{"name": "made-up", "format": "synthetic"}], "seeds": 3} | settings, directory / "trial.yaml"
    )
    paths = ResultPaths(study.study, directory / "results")
    (paths.work_directory / "diagnostics").mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    audio_path = directory / "a #1 recording.wav"
    soundfile.write(audio_path, 0.3 * np.sin(np.arange(32_000) * 0.2), 16_000)

    corpora, audio_index = {}, {}
    for corpus_settings in study.corpora:
        corpus = corpora[corpus_settings.name] = _generate_corpus(
            rng, attributes, speakers, clips, clip_name, speaker_name, audio_path, traces, agree_on
        )
        corpus.write(paths.get_corpus_directory(corpus_settings.name))
        problem = pl.when(pl.int_range(pl.len()).is_in(list(unusable))).then(pl.lit("digital silence"))
        audio_index[corpus_settings.name] = corpus.clips.select(
            "clip", key=corpus_settings.name + pl.col("clip"), problem=problem
        )
        diagnostics = paths.work_directory / "diagnostics" / f"{make_safe_file_name(corpus_settings.name)}.json"
        diagnostics.write_text(
            json.dumps(compute_label_diagnostics(corpus, attributes, LabelSettings(), corpus_settings))
        )
    split, exclusions = build_speaker_independent_split(
        {name: corpus.clips for name, corpus in corpora.items()}, study, audio_index
    )
    exclusions = concatenate_corpus_and_split_exclusions(
        {name: corpus.exclusions for name, corpus in corpora.items()}, exclusions
    )
    pair_counts = compute_study_pair_count_table(study, corpora, split)
    scores, curves = _generate_scores_and_curves(rng, study, corpora, split, pair_counts, attributes, noise or {})
    hotspot = (pl.col("truth") > 5).cast(pl.Int8) - (pl.col("truth") < 3).cast(pl.Int8)
    hotspots = scores.select("corpus", "attribute", "clip", mark=hotspot).unique() if traces else None
    method_names = [method.name for method in study.methods]
    scores = scores.with_columns(rating="score")
    metrics, groups = compute_metric_tables(scores, split, method_names, hotspots)
    tests, verdicts = compute_significance_and_verdict_tables(metrics, groups, study.report.significance)

    for path in (paths.get_leakage_report_path(get_ranker_key(name)) for name in study.rankers):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    split.write_parquet(paths.study_directory / "split.parquet")
    scores.write_parquet(paths.study_directory / "scores.parquet")
    work_tables = {
        "left_out": exclusions,
        "labels": pair_counts,
        "curves": curves,
        "metrics": metrics,
        "groups": groups,
    }
    work_tables |= {
        "tests": tests,
        "verdicts": verdicts,
        "listeners": compute_human_baseline(scores, split, corpora, method_names),
    }
    for name, table in work_tables.items():
        table.write_parquet(paths.work_directory / f"{name}.parquet")
    return study, paths


def _generate_corpus(rng, attributes, speaker_count, clip_count, clip_name, speaker_name, audio_path, traces, agree_on):
    clip_ids = [clip_name.format(f"{index:05}") for index in range(clip_count)]
    speaker_ids = [speaker_name.format(index % speaker_count) for index in range(clip_count)]
    column_values = {
        "clip": clip_ids,
        "audio": [str(audio_path)] * clip_count,
        "start": [1.0] * clip_count,
        "end": [1.0 + CLIP_SECONDS] * clip_count,
        "speaker": speaker_ids,
        "gender": [("female", "male")[index % speaker_count % 2] for index in range(clip_count)],
        "recording": speaker_ids if traces else [None] * clip_count,
    }
    clips = pl.DataFrame(
        {column: column_values.get(column, [None] * clip_count) for column in CLIP_COLUMNS}, schema=CLIP_COLUMNS
    )
    ratings = {
        "clip": np.repeat(clip_ids, RATER_COUNT),
        "rater": [f"r{index}" for index in range(RATER_COUNT)] * clip_count,
    }
    for attribute in attributes:
        raw_ratings = np.repeat(rng.normal(4, 1, clip_count), RATER_COUNT) + rng.normal(
            0, 0.8, clip_count * RATER_COUNT
        )
        ratings[attribute] = raw_ratings.round().clip(agree_on or 1, agree_on or 7)
    scales = dict.fromkeys(attributes, AttributeInfo(1, 7, "trace" if traces else "scale"))
    return Corpus(clips.sort("clip"), pl.DataFrame(ratings), scales, notes=["These ratings were made up for a test."])


def _generate_scores_and_curves(rng, study, corpora, split, pair_counts, attributes, noise):
    truths = pl.concat(
        corpus.ratings.group_by("clip")
        .agg(map(build_mean_rating_expression, attributes))
        .with_columns(source=pl.lit(name))
        for name, corpus in corpora.items()
    )
    test_rows = split.filter(part="test").join(truths, ["source", "clip"], maintain_order="left")
    without_pairs = pair_counts.filter(part="train", pairs_kept=0).select("method", "attribute").rows()
    scores, curves = [], []
    for attribute in attributes:
        truth, shared_error = test_rows[attribute].to_numpy(), rng.normal(size=len(test_rows))
        for method in (candidate for candidate in study.methods if (candidate.name, attribute) not in without_pairs):
            method_score = truth + shared_error * noise.get(method.name, 1.0) + rng.normal(0, 0.2, len(truth))
            for seed in range(study.seeds if method.loss else 1):
                score = method_score + rng.normal(0, 0.1, len(truth)) * method.depends_on_seed
                model_key = {"method": method.name, "attribute": attribute, "seed": seed}
                scores.append(
                    pl.DataFrame(
                        model_key | dict(test_rows.select("fold", "corpus", "clip").to_dict(), score=score, truth=truth)
                    )
                )
                if method.loss and seed in study.get_seeds(method):
                    curves += [
                        model_key | point | {"fold": fold}
                        for fold in study.folds
                        for point in _generate_learning_curve(rng, method)
                    ]
    return pl.concat(scores), pl.DataFrame(curves, schema_overrides={"epoch": pl.Int64, "strength": pl.Float64})


def _generate_learning_curve(rng, method):
    schedule = resolve_training_schedule(method.training.model_dump(), 2000, 6373)
    steps = np.arange(1, min(schedule.epochs, 20) + 1)
    taus = 0.5 * (1 - np.exp(-steps / 3)) + rng.normal(0, 0.01, len(steps))
    is_linear = method.loss in ("ridge", "ranksvm")
    return [
        {
            "epoch": None if is_linear else step,
            "strength": 2.0**step if is_linear else None,
            "dev_tau": tau,
            "chosen": bool(tau == taus.max()),
            **schedule._asdict(),
        }
        for step, tau in zip(steps.tolist(), taus, strict=True)
    ]
