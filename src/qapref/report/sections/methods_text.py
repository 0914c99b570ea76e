"""The Methods section: a description generated from the study's settings, for users to adapt for a paper."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from qapref.config.corpus import BinSettings, CorpusSettings
from qapref.config.label_rules import RULES, ConsensusLabels, MarginLabels, MeanLabels, ThresholdLabels
from qapref.config.methods import LabelSettings, Method
from qapref.config.pretrained_ranker import get_ranker_label
from qapref.config.registry import DEFAULT_MODEL, LOSSES, MODELS
from qapref.config.training import MlpSettings, RankNetSettings
from qapref.labels.defaults import DEFAULT_CONSENSUS, DEFAULT_TRACE_CONSENSUS
from qapref.labels.dispatch import load_rule_module
from qapref.labels.thresholds import list_default_threshold_notes
from qapref.report.elements import ReportElement, Table, Text
from qapref.report.study_results import StudyResults, has_one_network_for_all_attributes
from qapref.report.text_formatting import format_list, format_setting
from qapref.report.text_templates import render_text
from qapref.splits.speaker_split import PARTITIONS
from qapref.splits.split_unit import get_split_unit_name
from qapref.training.defaults import MAX_INPUT_DROPOUT, MIN_RETAINED_FEATURES, PAIRS_PER_EPOCH, RANKSVM_PAIRS


def build_section(results: StudyResults) -> Iterator[ReportElement]:
    """Yield paragraphs on the data, features, labels, training and evaluation, a table of methods, and references."""
    study = results.study
    corpus_sentences = [_describe_corpus_size_and_split(results, corpus) for corpus in study.corpora]
    yield Text(_join_sentences([*corpus_sentences, *_describe_split_conditions(results)]), "Data.")
    if study.trained_methods:
        yield Text(_describe_features_and_standardisation(results), "Features.")
    if label_text := _describe_label_rules(results):
        yield Text(label_text, "Labels.")
    if study.trained_methods:
        yield Text(_describe_training(results), "Training.")
    yield Text(_describe_evaluation(results), "Evaluation.")
    rows = [
        (method.name, _format_model_cell(method), _format_label_rule_cell(results, method.labels))
        for method in study.methods
    ]
    yield Table("methods", "What each method is.", ["Method", "Model", "Labels"], rows)
    yield Text(render_text("methods_text.references", results), "The two papers.", "note")


def _join_sentences(sentences: Iterable[str]) -> str:
    return " ".join(filter(None, sentences))


def _describe_methods_grouped_by_description(
    results: StudyResults, methods: Sequence[Method], describe: Callable[[StudyResults, Method], str]
) -> str:
    """Return one sentence per distinct result of `describe`, naming its methods unless it holds for all `methods`.

    A study that also has pretrained rankers or predictions always names them, since no description holds for those.
    """
    groups: dict[str, list[Method]] = {}
    for method in methods:
        groups.setdefault(describe(results, method), []).append(method)
    if len(groups) == 1 and not any(method.ranker or method.predictions for method in results.study.methods):
        return f"{next(iter(groups))}."
    return " ".join(
        f"For {_format_method_and_ensemble_names(results, members)}, {text[0].lower()}{text[1:]}."
        for text, members in groups.items()
    )


def _format_method_and_ensemble_names(results: StudyResults, methods: Sequence[Method]) -> str:
    """Return the names of `methods` and of each ensemble that averages only those, as a list in running text."""
    names = {method.name for method in methods}
    return format_list(
        method.name for method in results.study.methods if set(method.average_of or [method.name]) <= names
    )


def _describe_corpus_size_and_split(results: StudyResults, corpus: CorpusSettings) -> str:
    """Return a sentence on how many clips and speakers of `corpus` were used, and how they were split."""
    rows = results.split.filter(source=corpus.name)
    if corpus.use == "test" or set(rows["part"]) == {"test"}:
        split_kind = "test only"
    elif results.study.split.folds:
        split_kind = "cross-validation"
    else:
        split_kind = "predefined" if "given" in rows["origin"] else "generated"
    clip_counts = {partition: len(rows.filter(part=partition)) for partition in PARTITIONS}
    predefined_partitions = results.corpora[corpus.name].clips["part"]
    return render_text(
        "methods_text.corpus_usage",
        results,
        corpus=corpus,
        clip_count=rows["clip"].n_unique(),
        speakers=results.format_speaker_count(rows),
        is_binned=isinstance(corpus, BinSettings) and bool(corpus.bin),
        split_kind=split_kind,
        unit=get_split_unit_name(rows),
        partition_sizes=[f"{count:,} {partition}" for partition, count in clip_counts.items() if count],
        has_derived_dev="dev" in rows["part"] and "dev" not in predefined_partitions,
        has_test_in_train=corpus.use == "train" and "test" in predefined_partitions,
    )


def _describe_split_conditions(results: StudyResults) -> Iterator[str]:
    """Yield a sentence for each column condition in `split.train` and `split.test`."""
    split = results.study.split
    for partitions, conditions in (("train and dev", split.train), ("test", split.test)):
        for column, condition in conditions.items():
            yield render_text(
                "methods_text.split_condition",
                results,
                partitions=partitions,
                column=column,
                is_negated=condition.excluded,
                values=[value or "empty" for value in condition.values],
            )


def _describe_features_and_standardisation(results: StudyResults) -> str:
    """Return the paragraph on each trained method's input features and their standardisation."""
    methods = results.study.trained_methods
    sentences = [_describe_methods_grouped_by_description(results, methods, _describe_input_features)]
    scaled_methods = [
        method for method in methods if MODELS[method.model].standardizes_inputs and not method.features[0].waveform
    ]
    if scaled_methods:
        names = (
            "" if len(scaled_methods) == len(methods) else _format_method_and_ensemble_names(results, scaled_methods)
        )
        sentences.append(render_text("methods_text.standardisation", results, methods=names))
    return _join_sentences(sentences)


def _describe_input_features(results: StudyResults, method: Method) -> str:
    feature_sets = [render_text("methods_text.feature_set", results, features=features) for features in method.features]
    return render_text("methods_text.input_features", results, feature_sets=feature_sets)


def _describe_label_rules(results: StudyResults) -> str:
    """Return the paragraph on the label rules in use, and on each corpus's threshold and margin, or ""."""
    used_rules = {method.labels.rule for method in results.study.methods if method.labels}
    sentence_by_rule = {rule: load_rule_module(rule).SENTENCE for rule in RULES}
    if results.has_traces:
        sentence_rule = sentence_by_rule["qa"] if _has_sentence_level_attributes(results) else ""
        sentence_by_rule["qa"] = render_text("methods_text.trace_qa_rule", results, sentence_rule=sentence_rule)
    sentences = [sentence for rule, sentence in sentence_by_rule.items() if rule in used_rules]
    if used_rules:
        if pairwise_corpora := [name for name, corpus in results.corpora.items() if corpus.has_judgements]:
            sentences.append(render_text("methods_text.judgement_labels", results, corpora=pairwise_corpora))
        sentences += [
            render_text("methods_text.corpus_override", results, corpus=corpus.name, key=key, value=value)
            for corpus in results.study.corpora
            for key, value in (("threshold", corpus.threshold), ("margin", corpus.margin))
            if value is not None
        ]
    return _join_sentences([*sentences, *_list_default_threshold_notes(results)])


def _list_default_threshold_notes(results: StudyResults) -> list[str]:
    rules = [method.labels for method in results.study.methods]
    return [
        f"In {corpus.name}, t{note[1:]}"
        for corpus in results.study.corpora
        for note in list_default_threshold_notes(results.corpora[corpus.name], results.attributes, rules, corpus)
    ]


def _has_sentence_level_attributes(results: StudyResults) -> bool:
    return any(info.kind != "trace" for corpus in results.corpora.values() for info in corpus.attributes.values())


def _format_label_rule_cell(results: StudyResults, labels: LabelSettings | None) -> str | None:
    """Return the name and effective settings of the label rule `labels`, for the table of methods."""
    if labels is None:
        return None
    if isinstance(labels, MeanLabels) and labels.margin == "match":
        return "mean, with the margin that keeps as many pairs as QA"
    corpora_with_margin = [corpus.name for corpus in results.study.corpora if corpus.margin is not None]
    override = f" (replaced by the corpus's own in {format_list(corpora_with_margin)})" if corpora_with_margin else ""
    if isinstance(labels, MeanLabels):
        text = f"mean, margin {format_setting(labels.margin)}"
        if labels.span and labels.margin:
            text += f" on a scale that spans {labels.span:g}, rescaled to the corpus's"
        return text + override
    phrases: list[str] = ["QA" if labels.rule == "qa" else labels.rule]
    if isinstance(labels, MarginLabels):
        is_matched = labels.margin == "match"
        phrases.append("as many pairs as QA" if is_matched else f"margin {format_setting(labels.margin)}{override}")
    if isinstance(labels, ConsensusLabels) and "consensus" in labels.setting_keys:
        has_only_traces = not _has_sentence_level_attributes(results)
        default_consensus = DEFAULT_TRACE_CONSENSUS if has_only_traces else DEFAULT_CONSENSUS
        relation = "at least" if labels.inclusive or has_only_traces else "above"
        phrases.append(f"consensus {relation} {labels.consensus or default_consensus:g}")
    has_ratings = not all(corpus.has_judgements for corpus in results.corpora.values())
    if isinstance(labels, ThresholdLabels) and "threshold" in labels.setting_keys and has_ratings:
        has_override = any(corpus.threshold for corpus in results.study.corpora)
        if has_override or (not labels.threshold and _list_default_threshold_notes(results)):
            phrases.append("the corpus's threshold")
        else:
            phrases.append(f"threshold {format_setting(labels.threshold or 1)}")
    return ", ".join(phrases)


def _format_model_cell(method: Method) -> str:
    """Return the loss and model of `method`, or the origin of its scores, for the table of methods."""
    if method.predictions:
        return f"the predictions in {method.predictions.name}, as they stand"
    if method.ranker:
        return f"{get_ranker_label(method.ranker)}, not trained here"
    if method.loss is None:
        return f"an ensemble: the mean score of all seeds of {format_list(method.average_of or ())}"
    text = LOSSES[method.loss].label
    if isinstance(method.training, RankNetSettings):
        text += f" (σ = {method.training.sigma:g})"
    return text if method.model == DEFAULT_MODEL else f"{text}, {method.model}"


def _describe_training(results: StudyResults) -> str:
    """Return the paragraph on architectures, optimisation, early stopping, pair sampling and seeds."""
    study = results.study
    networks = [method for method in study.trained_methods if method.has_epochs]
    trained_networks = [method for method in networks if method.name in results.curves["method"]]
    rank_svms = [method for method in study.methods if method.loss == "ranksvm"]
    return _join_sentences(
        [
            _describe_methods_grouped_by_description(results, networks, _describe_architecture),
            _describe_methods_grouped_by_description(results, trained_networks, _describe_optimiser),
            _describe_methods_grouped_by_description(results, trained_networks, _describe_early_stopping),
            _describe_methods_grouped_by_description(
                results, [method for method in networks if method.labels], _describe_pair_sampling
            ),
            *(
                sentence
                for method in trained_networks
                for sentence in _describe_warm_start_augmentation_and_balancing(results, method)
            ),
            _describe_methods_grouped_by_description(results, rank_svms, _describe_rank_svm),
            render_text(
                "methods_text.training_protocol",
                results,
                has_ridge=any(method.loss == "ridge" for method in study.methods),
                has_regression=any(not method.labels for method in study.trained_methods),
                is_repeated=study.seeds > 1 and bool(networks or rank_svms),
            ),
        ]
    )


def _describe_architecture(results: StudyResults, method: Method) -> str:
    is_shared = has_one_network_for_all_attributes(method)
    if describe_settings := MODELS[method.model].describe_settings:
        description = describe_settings(method.training.model_dump())
        return render_text("methods_text.registered_model", results, description=description, is_shared=is_shared)
    if not isinstance(method.training, MlpSettings):
        return f"The model was {method.model}"
    return render_text(
        "methods_text.mlp",
        results,
        training=method.training,
        is_shared=is_shared,
        min_retained_features=MIN_RETAINED_FEATURES,
        max_input_dropout=MAX_INPUT_DROPOUT,
    )


def _describe_optimiser(results: StudyResults, method: Method) -> str:
    schedules = results.get_training_schedule_values(method.name, "batch", "learning_rate")
    batch_unit = "pairs" if method.training.sampling == "pairs" and method.labels else "clips"
    return render_text("methods_text.optimiser", results, schedules=schedules, batch_unit=batch_unit)


def _describe_early_stopping(results: StudyResults, method: Method) -> str:
    return render_text(
        "methods_text.early_stopping",
        results,
        max_epochs=[count for (count,) in results.get_training_schedule_values(method.name, "epochs")],
        patience_epochs=[count for (count,) in results.get_training_schedule_values(method.name, "patience")],
        has_several_corpora=results.split.filter(part="dev")["source"].n_unique() > 1,
        has_several_attributes=has_one_network_for_all_attributes(method) and len(results.attributes) > 1,
    )


def _describe_pair_sampling(results: StudyResults, method: Method) -> str:
    training = method.training
    if training.sampling == "blocks":
        return render_text("methods_text.block_sampler", results)
    pair_count = training.pairs or PAIRS_PER_EPOCH
    return render_text("methods_text.pair_sampler", results, pair_count=pair_count, is_fixed=training.fixed_pairs)


def _describe_rank_svm(results: StudyResults, method: Method) -> str:
    return render_text("methods_text.rank_svm", results, pair_count=method.training.pairs or RANKSVM_PAIRS)


def _describe_warm_start_augmentation_and_balancing(results: StudyResults, method: Method) -> Iterator[str]:
    """Yield a sentence for each of warm start, augmentation and corpus balancing that `method` uses."""
    if method.start_from and method.start_from not in results.leakage_notes:
        ranker = get_ranker_label(method.start_from)
        if method.or_scratch:
            warm_start_count, network_count = results.count_warm_starts(method)
            yield render_text(
                "methods_text.optional_warm_start",
                results,
                method=method.name,
                ranker=ranker,
                warm_start_count=warm_start_count,
                network_count=network_count,
            )
        else:
            yield render_text("methods_text.warm_start", results, method=method.name, ranker=ranker)
    if copy_count := len(method.augmented_features):
        yield render_text("methods_text.augmentation", results, method=method.name, copy_count=copy_count)
    if method.training.balance:
        yield render_text("methods_text.corpus_balancing", results, method=method.name)


def _describe_evaluation(results: StudyResults) -> str:
    """Return the paragraph on the metric, its ground truth and the significance tests."""
    attribute_kinds = {
        info.kind
        for source in results.split.filter(part="test")["source"].unique()
        for attribute, info in results.corpora[source].attributes.items()
        if attribute in results.attributes
    }
    return render_text("methods_text.evaluation", results, attribute_kinds=attribute_kinds)
