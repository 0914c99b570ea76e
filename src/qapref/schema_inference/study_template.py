"""The study file that `qapref init` prints."""

import os
import re
from pathlib import Path
from typing import Any

import polars as pl

from qapref.agreement.corpus_summary import summarize_corpus
from qapref.audio.name_matching import SEGMENT_SUFFIX
from qapref.config.corpus import USER_TABLE_FORMATS
from qapref.config.methods import LabelSettings
from qapref.corpora.corpus import Corpus, resolve_study_attributes
from qapref.errors import QaprefError
from qapref.importers.ingest import ingest_corpus
from qapref.labels.dispatch import build_pairs
from qapref.labels.thresholds import get_default_threshold
from qapref.rating_tables.batch_clips import (
    build_recording_code_expression,
    find_batch_key_file,
    has_hashed_batch_clip_names,
    read_source_paths_from_batch_key,
    strip_common_directory,
)
from qapref.rating_tables.column_mapping import format_name_list
from qapref.schema_inference import audio_and_speakers
from qapref.schema_inference.format_detection import detect_format, find_rating_tables
from qapref.schema_inference.pairwise import JUDGEMENT_FORMATS, propose_comparisons
from qapref.schema_inference.proposal import Prompt, Proposal
from qapref.schema_inference.rating_table import propose_table
from qapref.schema_inference.trace_table import propose_traces
from qapref.schema_inference.yaml_lines import format_entry, format_line, remove_line_breaks
from qapref.splits.split_unit import format_split_unit_count, get_split_unit_name
from qapref.tables.reader import cache_parsed_files

_GENERIC_NAME = r"(?i)(ratings?|rated|labels?|annotations?|data|results?|responses?|scores?|batch|export|traces?|all|.)"
_METHODS = (
    "# Without `methods`, the five of the 2018 paper are compared, and ridge. These compare label rules instead:",
    "#methods:",
    "#  - ranknet-qa",
    "#  - ranknet-avg",
    "#  - {name: ranknet-matched, loss: ranknet, labels: {rule: mean, margin: match}}",
    "#  - {name: ranknet-soft, loss: ranknet, labels: {rule: soft}}",
)


@cache_parsed_files()
def draft_study_file(path: Path, *, prompt: Prompt | None = None, **options: Any) -> tuple[str, list[str]]:
    """Return a study file for the corpus at `path`, and notes that start with the summary of its reading.

    `options` are settings of its entry. Questions go to `prompt`, and those without an answer into the file.
    """
    path = path.expanduser().resolve()
    options = {key: value for key, value in options.items() if value is not None}
    entry = {"format": options["format"], "path": path} if "format" in options else detect_format(path)
    if options.get("format") == "table" and path.is_dir() and len(audio_and_speakers.list_candidate_tables(path)) < 2:
        entry |= find_rating_tables(path)
    study_name = _derive_study_name(path)
    corpus_name = study_name if entry["format"] in USER_TABLE_FORMATS else entry["format"]
    proposal = Proposal({"name": corpus_name} | entry | options, prompt)
    corpus, entry = complete_proposal(proposal), proposal.settings
    if corpus and entry["format"] in ("table", *JUDGEMENT_FORMATS):
        corpus = _propose_audio_and_speakers(proposal, corpus, path)
    missing_lines, notes = _describe_missing_inputs(corpus, entry) if corpus else ([], [])
    if corpus and not proposal.questions:
        attributes = resolve_study_attributes({corpus_name: corpus}, None)
        attributes = [name for name in attributes if _has_pairs(corpus, name)] or attributes
        if "threshold" not in entry and (thresholds := _propose_thresholds(corpus, attributes)):
            entry["threshold"] = thresholds
        heading, study_lines = _format_heading(corpus), _format_study_settings(corpus, attributes, entry)
        notes = [summarize_corpus(corpus), *corpus.notes, *notes]
    else:  # the counts and the attributes depend on the answers
        heading, study_lines = "# No command runs this study until the questions under NEEDED are answered.", []
        notes += [f"Answer under NEEDED in the study file: {question.text}" for question in proposal.questions]
    proposal.comments["threshold"] = "the lead by which one rating counts as higher than another"
    lines = [
        heading,
        "# `qapref check FILE` tests this study in seconds, and `qapref run FILE` runs it.",
        format_line("study", study_name, "its results go to results/studies/, under this name"),
        "corpora:",
        *format_entry(proposal, entry),
        *missing_lines,
        *study_lines,
    ]
    return "\n".join(lines) + "\n", notes


def complete_proposal(proposal: Proposal) -> Corpus | None:
    """Add the settings that read the corpus, and return it. Return None if open questions leave it unreadable."""
    if proposal.settings["format"] == "table":
        propose_table(proposal)
    elif proposal.settings["format"] == "traces":
        propose_traces(proposal)
    elif proposal.settings["format"] in JUDGEMENT_FORMATS:
        propose_comparisons(proposal)
    try:
        return ingest_corpus(proposal.build_settings())
    except QaprefError:
        if proposal.questions:
            return None
        raise


def _format_heading(corpus: Corpus) -> str:
    raters = (corpus.comparisons if corpus.has_judgements else corpus.ratings)["rater"].drop_nulls().unique().sort()
    rater_text = f" by {len(raters):,} raters: {format_name_list(raters.to_list(), 8)}" if len(raters) > 1 else ""
    speaker_text = f"{format_split_unit_count(corpus.clips)}, " if corpus.clips["speaker"].count() else ""
    counts = f"{corpus.clips.height:,} clips, {speaker_text}{corpus.size_description}"
    return f"# {counts}{remove_line_breaks(rater_text)}."


def _format_study_settings(corpus: Corpus, attributes: list[str], entry: dict[str, Any]) -> list[str]:
    """Return the lines after the corpus's `entry`: the `attributes`, and the usual options as comments."""
    other_attributes = ", ".join(name for name in corpus.attributes if name not in attributes)
    split_comment = f"test every {get_split_unit_name(corpus.clips)}, at five times the training; a verdict needs 8"
    lines = [
        format_line("attributes", attributes, other_attributes and f"also rated: {other_attributes}"),
        # Not set, since it would override the features of a preset that is added later.
        format_line("features", "is13", "the default; or compare2016, egemaps, {encoder: openai/whisper-base}", "#"),
        format_line("preset", "best", "adds the most accurate ranker; or paper-2018, paper-2017", "#"),
        format_line("seeds", 10, "models for each method; 3 is enough for a first look"),
        format_line("split", {"folds": 5}, split_comment, "#"),
        *_METHODS,
    ]
    if "scale" in entry and entry["format"] == "table":
        lines.insert(0, format_line("reversed", attributes[:1], "only if a higher rating means less", "    #"))
    for suffix, rule, is_applicable in (
        ("within", "within-rater", corpus.ratings["rater"].count()),
        ("consecutive", "consecutive", corpus.comparisons.height and not corpus.has_judgements),
        ("relevance", "relevance", all(corpus.attributes[name].kind == "vote" for name in attributes)),
    ):
        if is_applicable:
            lines.append(f"#  - {{name: ranknet-{suffix}, loss: ranknet, labels: {{rule: {rule}}}}}")
    return lines


def _derive_study_name(path: Path) -> str:
    """Return a name that differs between corpora, although nearly every table is called ratings.csv."""
    names = [*(parent.name for parent in reversed(path.parents)), path.name if path.is_dir() else path.stem]
    specific_names = [name for name in names if name and not re.fullmatch(_GENERIC_NAME, name)]
    parts = specific_names[-1:] if path.is_dir() or names[-1] not in specific_names else specific_names[-2:]
    return re.sub(r"[^\w.-]+", "-", "-".join(parts)).encode()[-80:].decode(errors="ignore").strip("-.") or "corpus"


def _propose_audio_and_speakers(proposal: Proposal, corpus: Corpus, search_path: Path) -> Corpus:
    """Add `audio`, `batch_key` and the speakers' settings to `proposal`, and return `corpus` as they read it."""
    table_path, columns = proposal.settings["path"], proposal.settings.get("columns", {})
    files = _get_file_names(corpus).unique().sort()
    directory = audio_and_speakers.find_audio_directory(files, table_path, search_path)
    has_default_names = "sentence" in columns and corpus.has_judgements and "names" not in proposal.settings
    has_joined_names = has_default_names or "}/{" in columns.get("file", "")
    if has_joined_names and not (directory or audio_and_speakers.has_audio_files(files, table_path)):
        for template in ("{1}/{0}", "{0}_{1}", "{1}_{0}", "{0}-{1}", "{1}-{0}"):  # other ways to join two columns
            names = pl.Series([template.format(*file.split("/", 1)) for file in files])
            if directory := audio_and_speakers.find_audio_directory(names, table_path, search_path):
                if has_default_names:
                    proposal.set_value("names", template.format("{system}", "{sentence}"), "as the audio is named")
                else:
                    columns["file"] = template.format(*columns["file"].split("/", 1))
                break
    if directory:
        proposal.set_value("audio", directory)
        corpus = ingest_corpus(proposal.build_settings())
    files = _get_file_names(corpus)
    needs_key = proposal.settings["format"] == "table" and _count_batch_clips_without_speaker(corpus)
    if needs_key and (key_path := find_batch_key_file(files, table_path)):
        proposal.set_value("batch_key", key_path, "so that speakers can be given for the clips' source files")
    if speaker_settings := audio_and_speakers.find_speaker_settings(files, corpus.clips["speaker"], table_path):
        proposal.settings |= speaker_settings
        proposal.comments["speaker_pattern"] = "extracts the speaker from each path"
        corpus = ingest_corpus(proposal.build_settings())
    return corpus


def _count_batch_clips_without_speaker(corpus: Corpus) -> int:
    """Count the clips whose speaker is null or a recording code, if `corpus` is a batch."""
    has_no_speaker = pl.col("speaker").is_null() | build_recording_code_expression("speaker").is_not_null()
    return corpus.clips.filter(has_no_speaker).height if has_hashed_batch_clip_names(corpus.clips["clip"]) else 0


def _get_file_names(corpus: Corpus) -> pl.Series:
    return corpus.clips["clip"].str.replace(SEGMENT_SUFFIX.pattern, "")


def _has_pairs(corpus: Corpus, attribute: str) -> bool:
    """Return False for a class that hardly anyone chose or a constant rating, either of which would stop a run."""
    if corpus.attributes[attribute].kind == "vote":
        return build_pairs(corpus, attribute, LabelSettings.model_validate({})).count() > 0
    return corpus.ratings[attribute].drop_nulls().n_unique() > 1


def _propose_thresholds(corpus: Corpus, attributes: list[str]) -> dict[str, float]:
    """Return a threshold for those `attributes` whose default is not 1: the default, or a step of a short scale."""
    thresholds = {}
    for name in attributes:
        scale, ratings = corpus.attributes[name], corpus.ratings[name]
        if (default := get_default_threshold(scale)) != 1:
            span = scale.high - scale.low
            is_discrete = span <= 2 and (ratings * 2 == (ratings * 2).round()).all()
            thresholds[name] = (min(1.0, span / 2) if is_discrete else float(f"{default or span / 6:.3g}")) or 1.0
    return thresholds


def _describe_missing_inputs(corpus: Corpus, entry: dict[str, Any]) -> tuple[list[str], list[str]]:
    """Return commented lines and a note for missing audio and speakers. Only the commands that need them stop."""
    lines, notes = [], []
    if not any(map(os.path.isfile, corpus.clips["audio"].drop_nulls())):
        lines.append(format_line("audio", "/path/to/audio", "NEEDED: the audio was not found", "    #"))
        notes.append("The audio was not found. Set `audio` in the study file to its directory.")
    if not corpus.clips["speaker"].count() and entry["format"] in USER_TABLE_FORMATS:
        column = "`speaker_a` and `speaker_b` columns" if corpus.has_judgements else "a `speaker` column"
        lines.append(f"    # NEEDED: the speakers. Add {column} to the ratings, or use one of these lines.")
        lines += (options := _propose_speaker_lines(corpus, entry))
        remedy = "remove the # before the `speaker_pattern` that gives your speakers" if options[1:] else "add them"
        notes.append(f"The ratings name no speakers, so the study cannot run yet. Under NEEDED in its file, {remedy}.")
    elif missing_count := _count_batch_clips_without_speaker(corpus):
        unknown_count = corpus.clips["speaker"].null_count()
        outcomes = {"split by recording": missing_count - unknown_count, "left out": unknown_count}
        outcome = " and ".join(f"{count:,} are {name}" for name, count in outcomes.items() if count)
        problem = f"{missing_count:,} of {corpus.clips.height:,} clips have no speaker, so {outcome}."
        lines.append(f"    # {'NEEDED: ' * bool(unknown_count)}{problem} To name the speakers, use one of these lines.")
        lines += _propose_speaker_lines(corpus, entry)
        notes.append(f"{problem} To name the speakers, set `speaker_pattern` or `speakers` in the study file.")
    return lines, notes


def _propose_speaker_lines(corpus: Corpus, entry: dict[str, Any]) -> list[str]:
    """Return a commented line for each possible `speaker_pattern`, and then one for `speakers`."""
    files, lines = _get_file_names(corpus), []
    if "batch_key" in entry:
        files = strip_common_directory(read_source_paths_from_batch_key(entry["batch_key"], files)).unique()
    for pattern, values in audio_and_speakers.list_speaker_patterns(files):
        examples = ", ".join(values.unique().sort().head(3))
        lines.append(format_line("speaker_pattern", pattern, f"gives {values.n_unique()}: {examples}, ...", "    #"))
    return [*lines, format_line("speakers", "/path/to/speakers.csv", "a table with `file` and `speaker`", "    #")]
