"""Loads a finished study's result files and provides the queries that report sections share."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl

from qapref.config.methods import Method
from qapref.config.pretrained_ranker import get_ranker_key
from qapref.config.study import Study
from qapref.config.training import MlpSettings
from qapref.corpora.corpus import Corpus
from qapref.evaluation.method_comparison import select_verdict_metrics
from qapref.evaluation.significance import (
    MIN_EFFECTIVE_SPEAKERS,
    compute_effective_speaker_count,
    compute_jackknife_interval,
)
from qapref.report.elements import Number
from qapref.report.text_templates import render_text
from qapref.result_paths import ResultPaths, make_safe_file_name
from qapref.splits.split_unit import get_split_unit_name, pluralize_split_unit


@dataclass(frozen=True)
class EvaluationCase:
    """An evaluation case: one attribute on one test set."""

    attribute: str
    corpus: str
    label: str
    metric: str = "tau"  # the verdict metric, by which methods are ranked and tested

    @property
    def row_filter(self) -> pl.Expr:
        return (pl.col("attribute") == self.attribute) & (pl.col("corpus") == self.corpus)


def _read_parquet(path: Path) -> pl.DataFrame:
    return pl.read_parquet(path, glob=False)


class StudyResults:
    """The result tables of `study`. Methods are identified by name, and metric values are means over seeds.

    Audio links are relative to `page_path`, by default the study's report.html.
    """

    def __init__(self, study: Study, paths: ResultPaths, page_path: Path | None = None) -> None:
        self.study = study
        self.paths = paths
        self.page_path = page_path or paths.report
        self.corpora = {corpus.name: Corpus.read(paths.get_corpus_directory(corpus.name)) for corpus in study.corpora}
        self.split = _read_parquet(paths.study_directory / "split.parquet")
        self.split_unit = get_split_unit_name(self.split)
        self.split_units = pluralize_split_unit(self.split_unit)
        self.fold_count = self.split["fold"].n_unique()
        self.pair_counts = _read_parquet(paths.work_directory / "labels.parquet")
        self.curves = _read_parquet(paths.work_directory / "curves.parquet")
        self.metrics = _read_parquet(paths.work_directory / "metrics.parquet")
        self.group_metrics = _read_parquet(paths.work_directory / "groups.parquet")
        self.human_baseline = _read_parquet(paths.work_directory / "listeners.parquet")
        self.verdicts = _read_parquet(paths.work_directory / "verdicts.parquet")
        self.method_names = [method.name for method in study.methods]
        self.synthetic_corpora = {corpus.name for corpus in study.corpora if corpus.format == "synthetic"}

        verdict_metrics = {
            (attribute, corpus): metric for attribute, corpus, metric in select_verdict_metrics(self.metrics).rows()
        }
        candidate_attributes = dict.fromkeys(
            study.attributes or (name for corpus in self.corpora.values() for name in corpus.attributes)
        )
        self.attributes = [
            name for name in candidate_attributes if any(name == attribute for attribute, _ in verdict_metrics)
        ]
        test_sets = sorted({corpus for _, corpus in verdict_metrics})
        self.cases = [
            EvaluationCase(
                attribute,
                corpus,
                f"{attribute} ({corpus})" if len(test_sets) > 1 else attribute,
                verdict_metrics[attribute, corpus],
            )
            for corpus in test_sets
            for attribute in self.attributes
            if (attribute, corpus) in verdict_metrics
        ]

    @property
    def data_label(self) -> str:
        """The synthetic-data label of every figure and table, or "" if no corpus is synthetic."""
        if not self.synthetic_corpora:
            return ""
        return "Synthetic data" if len(self.synthetic_corpora) == len(self.corpora) else "Partly synthetic data"

    @cached_property
    def leakage_notes(self) -> dict[str, str]:
        """For each ranker that failed the leakage check, why its methods had no warm start."""
        notes = {
            name: self.paths.get_leakage_report_path(get_ranker_key(name)).read_text(encoding="utf-8")
            for name in self.study.rankers
        }
        return {name: text for name, text in notes.items() if text}

    @property
    def has_traces(self) -> bool:
        return any(info.kind == "trace" for corpus in self.corpora.values() for info in corpus.attributes.values())

    @property
    def tau_qualifier(self) -> str:
        """The suffix of "τ" when it names the verdict metric, such as " within recordings", or ""."""
        metrics = {case.metric for case in self.cases}
        if "tau_within" not in metrics:
            return ""
        return " within recordings" if len(metrics) == 1 else " (for traces, within recordings)"

    @property
    def fold_caption(self) -> str:
        """The sentence, with a leading space, that captions of test metrics add under cross-validation, or ""."""
        return render_text("common.fold_caption", self, prefix=" ")

    @property
    def case_noun(self) -> str:
        """What distinguishes the `cases`, as in "for every attribute"."""
        if len({case.corpus for case in self.cases}) == 1:
            return "attribute"
        return "test set" if len(self.attributes) == 1 else "attribute and test set"

    def format_unit_count(self, count: int, qualifier: str = "") -> str:
        """Return text such as "12 test recordings", for the `qualifier` "test"."""
        noun = self.split_unit if count == 1 else self.split_units
        return " ".join(filter(None, [f"{count:,}", qualifier, noun]))

    def format_speaker_count(self, rows: pl.DataFrame) -> str:
        """Return text such as "12 speakers" for `rows` of the split. Corpora that share speakers count each once."""
        count = rows.drop_nulls("speaker").n_unique(["people", "speaker"])
        unit = get_split_unit_name(rows)
        if not count:
            return "unknown speakers"
        text = f"{count:,} {unit if count == 1 else pluralize_split_unit(unit)}"
        return f"{text} and unknown speakers" if rows["speaker"].has_nulls() else text

    def describe_verdict_metric(self, tau_name: str = "τ") -> str:
        """Return the display name of the verdict metric, with τ written as `tau_name`."""
        is_pair_accuracy = {case.metric == "pair_accuracy" for case in self.cases}
        if is_pair_accuracy == {True}:
            return "pair accuracy"
        name = tau_name + self.tau_qualifier
        return f"{name} (for A-or-B judgements, pair accuracy)" if any(is_pair_accuracy) else name

    def get_metric(self, method: str, case: EvaluationCase, metric: str = "tau") -> Number:
        """Return `metric` of `method` on `case`, with its standard deviation over seeds and its confidence interval.

        Precision at k is in percent, as in the 2017 paper.
        """
        mean, sd, low, high = self._metric_summaries.get((method, case.attribute, case.corpus, metric), [None] * 4)
        if mean is None:
            has_no_pairs = (method, case.attribute) in self._method_attribute_keys_without_train_pairs
            return Number(None, missing_text="no pair" if has_no_pairs else "–")
        if metric.startswith("p_at_"):
            return Number(100 * mean, 2, None if sd is None else 100 * sd)
        return Number(mean, sd=sd, low=low, high=high)

    def compute_mean_with_interval(self, method: str, baseline: str | None = None, metric: str | None = None) -> Number:
        """Return `compute_mean_metric` of `method`, minus that of `baseline` if one is passed.

        The confidence interval is a jackknife over the test speakers.
        """
        signs = {method: 1.0} | ({baseline: -1.0} if baseline else {})
        means = [self.compute_mean_metric(name, metric) for name in signs]
        if None in means:
            return Number(None)
        value = float(np.dot(np.array(means, float), list(signs.values())))
        changes = []  # in the metric when one speaker is left out
        for name, sign in signs.items():
            for case in self.ranked_cases:
                case_metric = metric or case.metric
                full_value = self.get_metric(name, case, case_metric).value
                change = sign * (pl.col(f"{case_metric}_without").fill_null(np.nan) - full_value)
                speaker_rows = self.group_metrics.filter(case.row_filter, by="speaker", method=name)
                if compute_effective_speaker_count(speaker_rows["clips"].to_numpy()) < MIN_EFFECTIVE_SPEAKERS:
                    return Number(value, show_sign=bool(baseline))
                changes.append(speaker_rows.select("corpus", "group", change=change))
        speaker_changes = (
            pl.concat(changes).group_by("corpus", "group", maintain_order=True).agg(pl.col("change").sum())
        )
        leave_one_out_values = (
            corpus_changes["change"].to_numpy() / len(self.ranked_cases)
            for corpus_changes in speaker_changes.partition_by("corpus")
        )
        low, high = np.clip(compute_jackknife_interval(value, *leave_one_out_values), -len(signs), len(signs))
        if np.isnan(low):
            return Number(value, show_sign=bool(baseline))
        return Number(value, show_sign=bool(baseline), low=low, high=high)

    def get_source_corpus_name(self, case: EvaluationCase) -> str:
        """Return the name of the corpus that contains the test set of `case`."""
        return self.split.filter(corpus=case.corpus)["source"][0]

    def get_listener_tau_and_ceiling(self, case: EvaluationCase) -> tuple[float | None, float | None]:
        """Return the single-listener τ and the noise ceiling of `case`, each None if undefined."""
        rows = self.human_baseline.filter(case.row_filter)
        return (rows["listener_tau"][0], rows["ceiling"][0]) if len(rows) else (None, None)

    def get_tau_against_other_raters(self, method: str, case: EvaluationCase) -> float | None:
        """Return the τ of `method` against the mean of all but one held-out rating, the single listener's target."""
        return next(iter(self.human_baseline.filter(case.row_filter, method=method)["model_tau"]), None)

    @property
    def varies_with_seed(self) -> bool:
        return self.study.seeds > 1 and any(method.depends_on_seed for method in self.study.methods)

    @cached_property
    def has_intervals(self) -> bool:
        return self.metrics["mean_low"].count() > 0

    @cached_property
    def unpredicted_clips(self) -> pl.DataFrame:
        """The `source`, `clip` and `reason` of each test clip that is excluded because a prediction is missing."""
        if not self.study.prediction_files:
            return pl.DataFrame(schema=dict.fromkeys(("source", "clip", "reason"), pl.String))
        predictions = _read_parquet(self.paths.work_directory / "predictions.parquet")
        missing_predictions = predictions.filter(pl.col("score").is_null())
        attributes, methods = (pl.col(key).unique().sort().str.join(", ") for key in ("attribute", "method"))
        reasons = missing_predictions.group_by("corpus", "clip").agg(
            reason=pl.format("no prediction of {} by {}", attributes, methods)
        )
        return reasons.join(self.split, ["corpus", "clip"]).select("source", "clip", "reason").unique()

    @cached_property
    def exclusions(self) -> pl.DataFrame:
        """The source, clip and reason of each clip that any stage excluded, with one row for each clip."""
        table = pl.concat([_read_parquet(self.paths.work_directory / "left_out.parquet"), self.unpredicted_clips])
        return table.unique(["source", "clip"], keep="last")

    @cached_property
    def scored_test_clips(self) -> pl.DataFrame:
        """The rows of the split that have a score."""
        scored = (
            pl.scan_parquet(self.paths.study_directory / "scores.parquet", glob=False).select("corpus", "clip").unique()
        )
        return self.split.filter(part="test").join(scored.collect(engine="streaming"), ["corpus", "clip"], "semi")

    @cached_property
    def diagnostics(self) -> dict[str, dict[str, Any]]:
        """The rating diagnostics, by corpus name."""
        directory = self.paths.work_directory / "diagnostics"
        return {
            name: json.loads((directory / f"{make_safe_file_name(name)}.json").read_bytes()) for name in self.corpora
        }

    def get_metric_by_method(
        self, methods: Sequence[str], case: EvaluationCase, metric: str = "tau"
    ) -> dict[str, Number]:
        """Return `get_metric` for each of `methods`, with `is_best` set on the highest."""
        return flag_highest_numbers({method: self.get_metric(method, case, metric) for method in methods})

    def rank_methods(self, case: EvaluationCase) -> list[str]:
        """Return the distinct methods whose verdict metric is defined on `case`, highest first."""
        return _sort_keys_by_descending_value(
            {name: self.get_metric(name, case, case.metric).value for name in self._deduplicated_method_names}
        )

    def find_methods_tied_for_best(self, case: EvaluationCase | None = None) -> list[str]:
        """Return the methods whose τ equals the highest to three decimals, for `case` or else over all cases."""
        names = self.rank_methods(case) if case else self.overall_ranking
        formatted_values = [
            str(self.get_metric(name, case, case.metric) if case else Number(self.compute_mean_metric(name)))
            for name in names
        ]
        return [name for name, text in zip(names, formatted_values, strict=True) if text == formatted_values[0]]

    def compute_mean_metric(self, method: str, metric: str | None = None) -> float | None:
        """Return the mean of `metric` (default: the verdict metric) over `ranked_cases`, or None if any is missing."""
        values = [self.get_metric(method, case, metric or case.metric).value for case in self.ranked_cases]
        return None if not values or None in values else fmean(value for value in values if value is not None)

    @cached_property
    def ranked_cases(self) -> list[EvaluationCase]:
        """The cases in which at least one method has a defined verdict metric."""
        return [case for case in self.cases if self.rank_methods(case)]

    @cached_property
    def overall_ranking(self) -> list[str]:
        """The distinct methods for which `compute_mean_metric` is defined, highest first."""
        return _sort_keys_by_descending_value(
            {name: self.compute_mean_metric(name) for name in self._deduplicated_method_names}
        )

    @cached_property
    def paper_table_methods(self) -> list[str]:
        """The methods in the papers' tables: all except sweep members whose base method is also in the study."""
        return [
            method.name
            for method in self.study.methods
            if not method.sweep or method.sweep.method not in self.method_names
        ]

    @cached_property
    def unconverged_methods(self) -> list[str]:
        """The methods that hit the epoch limit while still improving, in half or more of an attribute's models.

        Dev τ is noisy, so a best epoch in the last fifth of the epochs counts as improving.
        """
        if self.curves.is_empty():
            return []
        epoch, max_epochs = pl.col("epoch"), pl.col("epochs").first()
        models = (
            self.curves.drop_nulls("epoch")
            .group_by("method", "attribute", "seed", "fold")
            .agg(is_improving=(epoch.max() == max_epochs) & (epoch.filter("chosen").first() > 0.8 * max_epochs))
        )
        fractions = models.group_by("method", "attribute").agg(pl.col("is_improving").mean())
        unconverged = set(fractions.filter(pl.col("is_improving") >= 0.5)["method"])
        return [name for name in self.method_names if name in unconverged]

    def count_warm_starts(self, method: Method) -> tuple[int, int]:
        """Return the number of selected networks of `method` that had a warm start, and the total number."""
        keys = ["seed", "fold"] if has_one_network_for_all_attributes(method) else ["seed", "fold", "attribute"]
        networks = self.curves.filter("chosen", method=method.name).unique(keys)
        return int(networks["warm"].sum()), len(networks)

    def get_training_schedule_values(self, method: str, *keys: str) -> list[tuple]:
        """Return the distinct tuples, over folds, of the `Schedule` fields `keys` that trained `method`."""
        return self.curves.filter(method=method).select(keys).unique().sort(keys).rows()

    def get_verdict(self, method: str, baseline: str, case: EvaluationCase) -> dict[str, Any]:
        """Return the speaker test's row for the hypothesis that `method` is better than `baseline` on `case`."""
        return self._verdicts_by_key[method, baseline, case.attribute, case.corpus]

    def is_significant(self, test: str, metric: str, method: str, baseline: str | None, case: EvaluationCase) -> bool:
        """Return whether `test` finds `method` above `baseline` on `metric`, at `report.paper_significance`."""
        return (test, metric, method, baseline, case.attribute, case.corpus) in self._significant_test_keys

    def get_metric_with_significance_markers(
        self, test: str, metric: str, case: EvaluationCase, baselines: dict[str, dict[str, str]]
    ) -> dict[str, Number]:
        """Return `metric` on `case` for `paper_table_methods`, with significance markers and no standard deviation.

        A method gets `marker` if `test` finds it better than the method `baselines[marker][method]`.
        """
        return {
            name: replace(
                number,
                sd=None,
                markers="".join(
                    marker
                    for marker in baselines
                    if self.is_significant(test, metric, name, baselines[marker].get(name), case)
                ),
            )
            for name, number in self.get_metric_by_method(self.paper_table_methods, case, metric).items()
        }

    def read_score_percentiles(self, method: str, case: EvaluationCase) -> pl.DataFrame:
        """Return `clip`, `truth`, the seed-mean `score` of `method` and its within-fold `percentile`, lowest first."""
        score = pl.col("score")
        return (
            pl.scan_parquet(self.paths.study_directory / "scores.parquet", glob=False)
            .filter(case.row_filter, pl.col("method") == method)
            .group_by("fold", "clip")
            .agg(score.cast(pl.Float64).mean(), pl.col("truth").first())
            .with_columns(percentile=(100 * (score.rank() - 0.5) / pl.len()).over("fold"))
            .group_by("clip")  # a corpus that is only tested on is in every fold
            .agg(pl.col("percentile", "score").mean(), pl.col("truth").first())
            .sort("percentile", "score", "clip")
            .collect()
        )

    def sort_sweep_members_last(self, names: Iterable[str]) -> list[Method]:
        """Return the methods in `names`, stably sorted so that sweep members come last."""
        methods = (self.study.methods[self.method_names.index(name)] for name in names)
        return sorted(methods, key=lambda method: method.sweep is not None)

    @cached_property
    def _deduplicated_method_names(self) -> list[str]:
        """One method name per distinct configuration, so that a sweep's duplicate cannot be a method's runner-up."""
        names: dict[str, str] = {}
        for method in self.sort_sweep_members_last(self.method_names):
            settings = method.model_dump_json(exclude={"name", "sweep"})
            names.setdefault(method.name if method.predictions else settings, method.name)
        return list(names.values())

    @cached_property
    def _metric_summaries(self) -> dict[tuple[str, ...], tuple[float | None, ...]]:
        """The mean, standard deviation and interval bounds, by (method, attribute, corpus, metric)."""
        seeded_methods = [method.name for method in self.study.methods if method.depends_on_seed]
        value = pl.col("value").fill_nan(None)
        table = self.metrics.group_by("method", "attribute", "corpus", "metric").agg(
            mean=value.mean(),
            sd=pl.when(pl.col("method").first().is_in(seeded_methods)).then(value.std()),
            low=pl.col("mean_low").first(),
            high=pl.col("mean_high").first(),
        )
        return {row[:4]: row[4:] for row in table.iter_rows()}

    @cached_property
    def _method_attribute_keys_without_train_pairs(self) -> set[tuple[str, ...]]:
        """The (method, attribute) keys that have no train pair in at least one fold."""
        return set(self.pair_counts.filter(part="train", pairs_kept=0).select("method", "attribute").rows())

    @cached_property
    def _verdicts_by_key(self) -> dict[tuple[str, ...], dict[str, Any]]:
        return self.verdicts.rows_by_key(["a", "b", "attribute", "corpus"], named=True, unique=True)

    @cached_property
    def _significant_test_keys(self) -> set[tuple[str | None, ...]]:
        """The (test, metric, a, b, attribute, corpus) keys with p below `report.paper_significance`."""
        tests = pl.scan_parquet(self.paths.work_directory / "tests.parquet", glob=False)
        significant_rows = tests.filter(pl.col("p") < self.study.report.paper_significance)
        return set(significant_rows.select("test", "metric", "a", "b", "attribute", "corpus").collect().rows())


def has_one_network_for_all_attributes(method: Method) -> bool:
    """Return whether `method` trains one network for all attributes, rather than one per attribute."""
    training = method.training
    if method.labels and training.sampling == "pairs":
        return False
    return training.shared if isinstance(training, MlpSettings) else True


def flag_highest_numbers(numbers: dict[str, Number]) -> dict[str, Number]:
    """Return `numbers` with `is_best` set on the highest and on any that format identically, if several are defined."""
    order = _sort_keys_by_descending_value({name: number.value for name, number in numbers.items()})
    best_text = str(numbers[order[0]]) if len(order) > 1 else None
    return {name: replace(number, is_best=str(number) == best_text) for name, number in numbers.items()}


def _sort_keys_by_descending_value(values: dict[str, float | None]) -> list[str]:
    defined = {name: value for name, value in values.items() if value is not None}
    return sorted(defined, key=lambda name: -defined[name])
