"""The section that compares a study's results with published ones, if it runs a paper's preset on its corpora."""

from collections.abc import Iterator
from dataclasses import dataclass

from qapref.config.loading import parse_study
from qapref.config.methods import Method
from qapref.report.elements import Cell, Number, ReportElement, Table, Text
from qapref.report.sections.method_comparison import LOCAL_TAU_METRICS, PRECISION_METRICS
from qapref.report.study_results import StudyResults
from qapref.report.text_formatting import format_list, format_setting
from qapref.report.text_templates import render_text


@dataclass(frozen=True)
class PublishedResults:
    """A paper's results. `values[attribute][method]` has one value per item of `metrics` (column title to metric).

    `table` cites the source, and `trained_on` and `tested_on` are corpus formats.
    """

    table: str
    trained_on: str
    tested_on: str
    metrics: dict[str, str]
    values: dict[str, dict[str, tuple[float, ...]]]


_PUBLISHED_RESULTS_BY_PRESET = {
    "paper-2018": PublishedResults(
        table="Table 1 of Parthasarathy and Busso (2018)",
        trained_on="msp-podcast",
        tested_on="msp-podcast",
        metrics=LOCAL_TAU_METRICS,
        values={
            "arousal": {
                "ranknet-qa": (0.273, 0.300, 0.297, 0.332),
                "ranknet-avg": (0.274, 0.298, 0.286, 0.325),
                "rankmargin-qa": (0.272, 0.298, 0.295, 0.329),
                "rankmargin-avg": (0.272, 0.296, 0.288, 0.326),
                "regression": (0.262, 0.287, 0.293, 0.330),
            },
            "valence": {
                "ranknet-qa": (0.111, 0.162, 0.061, 0.044),
                "ranknet-avg": (0.109, 0.158, 0.058, 0.051),
                "rankmargin-qa": (0.117, 0.159, 0.060, 0.045),
                "rankmargin-avg": (0.104, 0.157, 0.058, 0.050),
                "regression": (0.122, 0.166, 0.056, 0.043),
            },
            "dominance": {
                "ranknet-qa": (0.159, 0.200, 0.241, 0.287),
                "ranknet-avg": (0.149, 0.190, 0.238, 0.285),
                "rankmargin-qa": (0.160, 0.198, 0.244, 0.287),
                "rankmargin-avg": (0.148, 0.190, 0.238, 0.284),
                "regression": (0.156, 0.194, 0.249, 0.291),
            },
        },
    ),
    "paper-2017": PublishedResults(
        table="Tables 1 and 2 of Parthasarathy, Lotfian and Busso (2017)",
        trained_on="iemocap",
        tested_on="msp-improv",
        metrics=PRECISION_METRICS | {"τ": "tau"},
        values={
            "arousal": {
                "ranksvm": (85.77, 80.81, 77.15, 0.36),
                "ranknet": (88.02, 83.93, 79.32, 0.41),
                "regression": (87.54, 83.72, 79.02, 0.41),
            },
            "valence": {
                "ranksvm": (63.46, 59.79, 57.26, 0.08),
                "ranknet": (71.29, 64.77, 61.66, 0.14),
                "regression": (69.28, 63.76, 61.13, 0.13),
            },
            "dominance": {
                "ranksvm": (76.79, 73.97, 70.95, 0.28),
                "ranknet": (86.15, 79.94, 75.65, 0.35),
                "regression": (84.67, 79.61, 75.33, 0.34),
            },
        },
    ),
}


def build_section(results: StudyResults) -> Iterator[ReportElement]:
    """Yield published and measured values side by side, and the differences in data and settings, if applicable."""
    study = results.study
    paper = _PUBLISHED_RESULTS_BY_PRESET.get(study.preset or "")
    if not paper or {corpus.format for corpus in study.corpora if corpus.use != "test"} != {paper.trained_on}:
        return
    formats = {corpus.name: corpus.format for corpus in study.corpora}
    test_sets = {
        name
        for name, source in results.split.select("corpus", "source").unique().rows()
        if formats[source] == paper.tested_on
    }
    counterparts = _match_preset_methods_to_study_methods(results)
    rows: list[list[Cell]] = []
    for case in (case for case in results.cases if case.corpus in test_sets):
        for name, published_values in paper.values.get(case.attribute, {}).items():
            if name in counterparts:
                method = counterparts[name][1].name
                rows.append([case.label, method])
                for metric, published_value in zip(paper.metrics.values(), published_values, strict=True):
                    measured = results.get_metric(method, case, metric)
                    decimals = 3 if metric.startswith("tau_") else 2
                    rows[-1] += [Number(measured.value, decimals), Number(published_value, decimals)]
    if not rows:
        return
    header = ["Attribute", "Method", *(f"{name} {origin}" for name in paper.metrics for origin in ("here", "paper"))]
    yield Table("published", f"This study's results beside {paper.table}.{results.fold_caption}", header, rows)
    first_fold = results.split.filter(fold=0)
    partition_sizes = format_list(f"{len(first_fold.filter(part=part)):,} {part}" for part in ("train", "dev", "test"))
    yield Text(
        render_text("published_results.data_differences", results, partition_sizes=partition_sizes), "The data differ."
    )
    yield Text(render_text("published_results.assumptions", results), "Some settings are assumed.")
    if changes := _list_differences_from_preset(list(counterparts.values())):
        yield Text(f"{'; '.join(changes)}.", "This study departs from the preset:")


def _match_preset_methods_to_study_methods(results: StudyResults) -> dict[str, tuple[Method, Method]]:
    """Map each preset method's name to that method and the study's closest one with the same loss, model and rule."""
    settings = {"study": "preset", "preset": results.study.preset, "corpora": [{"name": "any", "format": "synthetic"}]}
    pairs = {}
    for preset_method in parse_study(settings, results.page_path).methods:
        if preset_method.sweep:
            continue
        rule = preset_method.labels and preset_method.labels.rule
        kind = (preset_method.loss, preset_method.model, rule)
        candidates = [
            method
            for method in results.study.methods
            if (method.loss, method.model, method.labels and method.labels.rule) == kind
        ]
        if candidates:
            distances = [
                (len(_list_differences_from_preset([(preset_method, method)])), method.sweep is not None)
                for method in candidates
            ]
            pairs[preset_method.name] = preset_method, candidates[distances.index(min(distances))]
    return pairs


def _list_differences_from_preset(pairs: list[tuple[Method, Method]]) -> list[str]:
    """Return a phrase for each setting that differs within `pairs`, each a (preset method, study method)."""

    def flatten_settings(method: Method) -> dict[str, object]:
        labels = method.labels.model_dump() if method.labels else {}
        features = {"features": "+".join(feature_set.label for feature_set in method.features)}
        return features | labels | method.training.model_dump(exclude={"device", "precision"})

    methods_by_change: dict[str, list[str]] = {}
    for preset_method, study_method in pairs:
        for (key, preset_value), study_value in zip(
            flatten_settings(preset_method).items(), flatten_settings(study_method).values(), strict=True
        ):
            if preset_value != study_value:
                preset_value, study_value = (
                    "the default" if value is None else format_setting(value) for value in (preset_value, study_value)
                )
                methods_by_change.setdefault(f"{key} is {study_value} instead of {preset_value}", []).append(
                    study_method.name
                )
    return [
        text if len(names) == len(pairs) else f"{text} for {format_list(names)}"
        for text, names in methods_by_change.items()
    ]
