"""Propose the settings of a rating table: its adapter's first, then whatever has one reading, then the questions."""

import re
from contextlib import suppress

import chardet

from qapref.config.loading import merge_settings
from qapref.errors import QaprefError
from qapref.importers.rating_table_clips import build_clip_table_from_ratings
from qapref.rating_tables.ambiguity_checks import find_ambiguities, find_summary_statistic_rater_names
from qapref.rating_tables.column_aliases import ROLES, VOTES
from qapref.rating_tables.column_mapping import resolve_column_reference_to_cells
from qapref.rating_tables.concatenation import list_rating_table_paths, read_concatenated_table
from qapref.rating_tables.stimulus_names import AUDIO_SUFFIX_PATTERN
from qapref.rating_tables.table_schema import SOURCE_FILE_COLUMN
from qapref.rating_tables.unused_columns import classify_unused_columns
from qapref.rating_tables.wide_to_long import LongTable
from qapref.schema_inference import key_columns, multi_clip_layouts, row_filters
from qapref.schema_inference.adapters import find_adapter
from qapref.schema_inference.column_types import is_audio_column
from qapref.schema_inference.proposal import Candidate, Proposal, describe_values
from qapref.schema_inference.rating_columns import find_named_panels, propose_ratings
from qapref.schema_inference.scales import propose_scales
from qapref.schema_inference.table_draft import TableDraft
from qapref.tables.encoding import UnsupportedEncodingError, read_validated_file_bytes
from qapref.tables.raw_cells import AmbiguousSheetError
from qapref.tables.reader import drop_footer_rows


def propose_table(proposal: Proposal) -> None:
    """Complete the settings of a rating table in `proposal`. Those that it already has stay."""
    draft = draft_table(proposal)
    try:
        if not proposal.questions:
            long_table = LongTable(proposal.build_settings(), as_text=True)
            attributes = (name for name in long_table.attribute_names if name != VOTES)
            propose_scales(proposal, {name: long_table.rows.cells[name] for name in attributes})
        long_table = _resolve_ambiguities(draft)
    except QaprefError:
        if proposal.questions:  # the provisional answers need not be readable
            return
        raise
    if not long_table.rows.cells["rater"].count() and not proposal.questions:
        draft.add_columns({"rater": None})  # so that no later column is taken for one


def draft_table(proposal: Proposal) -> TableDraft:
    """Open the table of `proposal`, and propose its layout, rows and columns."""
    try:
        draft = _open_table(proposal)
    except AmbiguousSheetError as error:  # several sheets are one table only if they are listeners or questions
        if proposal.settings["path"].is_dir():
            raise
        proposal.set_value("sheets", error.sheet_names, f"one table, in which `{SOURCE_FILE_COLUMN}` names the sheet")
        with suppress(QaprefError):
            draft = draft_table(proposal)
            if SOURCE_FILE_COLUMN in draft.columns.values() and draft.columns.keys() - ROLES.keys():
                return draft
        raise
    if adapter := find_adapter(draft, "table"):
        adapter.propose_settings(draft)
    row_filters.propose_fill_down(draft)
    row_filters.exclude_invalid_rows(draft)
    if _propose_layout(draft):
        _propose_single_clip_columns(draft)
    else:
        key_columns.propose_listener(draft, None)
        _exclude_summary_raters(draft)
        key_columns.propose_metadata(draft, None)
    return draft


def _open_table(proposal: Proposal) -> TableDraft:
    """Read the table of `proposal`, and propose its encoding and whether it has a header."""
    try:
        table, _ = read_concatenated_table(proposal.build_settings())
    except UnsupportedEncodingError:
        data = b"".join(map(read_validated_file_bytes, list_rating_table_paths(proposal.build_settings())[:20]))
        if not (encoding := chardet.detect(data, encoding_era=chardet.EncodingEra.MODERN_WEB)["encoding"]):
            raise
        proposal.set_value("encoding", encoding.lower(), "detected: check the names in the first line")
        table, _ = read_concatenated_table(proposal.build_settings())
    if table.source_files is None and table.encoding and not table.encoding.lower().startswith(("ascii", "utf")):
        proposal.settings.setdefault("encoding", table.encoding.lower())
    draft = TableDraft(proposal, table)
    if any(re.search(AUDIO_SUFFIX_PATTERN, name) and is_audio_column(table, name) for name in table.cells.columns):
        proposal.set_value("header", 0, "the table has no header row")
    if proposal.settings.keys() & {"header", "where"}:
        draft.reload_table()
    return draft


def _propose_layout(draft: TableDraft) -> bool:
    """Propose where the clips are named. Return whether each row has one, in the column or template `file`."""
    file = draft.columns.get("file")
    if file or re.search(r"\{(file|n)\}", str(list(draft.columns.values()))):
        return isinstance(file, str) and "{n}" not in file
    has_ratings = bool(draft.columns.keys() - ROLES.keys())
    if not has_ratings and (
        multi_clip_layouts.propose_numbered_clips(draft) or multi_clip_layouts.propose_audio_headers(draft)
    ):
        return False
    if names := key_columns.find_file_columns(draft):
        draft.choose_columns("Which column names the rated audio?", [{"file": name} for name in names])
        return True
    key_columns.propose_listener(draft, None)
    has_row_per_listener = draft.raters is not None and 2 * draft.raters.n_unique() > len(draft.raters)
    if has_row_per_listener and not has_ratings and multi_clip_layouts.propose_clip_headers(draft):
        return False
    if key_columns.propose_file_by_cells(draft):
        return True
    if not has_ratings:
        multi_clip_layouts.propose_clip_headers(draft)
    return False


def _propose_single_clip_columns(draft: TableDraft) -> None:
    """Propose the rows, listener, metadata and ratings of a table whose `file` is set."""
    file = draft.columns["file"]
    if file in draft.table.cells:
        draft.filter_rows(draft.table.row_numbers.is_in(drop_footer_rows(draft.table, file)[0].row_numbers.implode()))
        draft.filter_rows(draft.cells[file].is_not_null())
        row_filters.exclude_screens(draft, file)
    files = resolve_column_reference_to_cells(draft.table, file)
    if files.is_unique().all() and find_named_panels(list(draft.unused_cells)):  # the raters have their own columns
        speakers = [name for name in draft.find_role_columns("rater") if re.match(r"(?i)participant|subject", name)]
        has_speaker = speakers and not draft.find_role_columns("speaker")
        draft.add_columns({"rater": None} | ({"speaker": speakers[0]} if has_speaker else {}))
    key_columns.propose_listener(draft, files)
    _exclude_summary_raters(draft)
    clips = key_columns.propose_clip_name(draft)
    key_columns.propose_metadata(draft, clips)
    if not any(entry for key, entry in draft.columns.items() if key not in ROLES):
        propose_ratings(draft, clips)


def _exclude_summary_raters(draft: TableDraft) -> None:
    if draft.raters is not None and (names := find_summary_statistic_rater_names(draft.raters)):
        draft.add_condition(draft.raters.name, {"not": names}, "no rows of statistics")


def _resolve_ambiguities(draft: TableDraft) -> LongTable:
    """Ask about each ambiguity that the reader finds, or declare its default. Return the table as it is then read."""
    proposal = draft.proposal
    resolved_columns = set()
    while True:
        long_table = LongTable(proposal.build_settings(), as_text=bool(proposal.questions))
        build_clip_table_from_ratings(long_table)
        usage_by_column = classify_unused_columns(long_table, is_draft=True)
        if draft.tool_columns:  # for these, only what would stop the reader counts
            reader_usage = classify_unused_columns(long_table)
            usage_by_column |= {name: reader_usage[name] for name in draft.tool_columns & reader_usage.keys()}
        ambiguities = find_ambiguities(long_table, usage_by_column, is_draft=True)
        ambiguity = next((item for item in ambiguities if (item.column, item.default) not in resolved_columns), None)
        if ambiguity is None:
            return long_table
        resolved_columns.add((ambiguity.column, ambiguity.default))
        if ambiguity.default:
            settings = ambiguity.options[ambiguity.default]
            proposal.settings.update(merge_settings(proposal.settings, settings))
            proposal.comments |= dict.fromkeys(settings.keys() - {"columns"}, ambiguity.problem)
        else:
            values = f" It has {describe_values(draft.cells[ambiguity.column])}." if ambiguity.column else ""
            candidates = [Candidate(settings, meaning) for meaning, settings in ambiguity.options.items()]
            problem = ambiguity.problem.replace("'", "`")
            proposal.ask(f"{problem[0].upper()}{problem[1:]}.{values} Which reading is right?", candidates)
