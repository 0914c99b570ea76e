"""A row for each clip, with all its ratings as a list in one cell, and perhaps their listeners as another list."""

from qapref.rating_tables.concatenation import LIST_MARK, split_list_cells
from qapref.rating_tables.header_vocabulary import get_listener_rank, is_bookkeeping_name, list_perceptual_words
from qapref.schema_inference.column_types import derive_attribute_name, is_answer_name
from qapref.schema_inference.key_columns import find_file_columns
from qapref.schema_inference.proposal import UnsupportedDesignError
from qapref.schema_inference.table_draft import TableDraft

_ITEM = r"""['"]?(-?\d+(\.\d+)?|(?i:nan?|none|null))['"]?"""
_NUMBER_LIST = rf"^[\[(]\s*({_ITEM}[,;\s]*)*[\])]$|^{_ITEM}(\s*[;|]\s*{_ITEM}|,\s+{_ITEM}|(,{_ITEM}){{2,}})*$"


def matches_signature(draft: TableDraft) -> bool:
    return bool(_find_rating_lists(draft))


def propose_settings(draft: TableDraft) -> None:
    names = _find_rating_lists(draft)
    lengths = split_list_cells(draft.cells[names[0]]).list.len()
    listeners = [name for name in draft.table.cells.columns if get_listener_rank(name) in (0, 1)]
    listener_lists = [name for name in listeners if split_list_cells(draft.cells[name]).list.len().equals(lengths)]
    if not listener_lists and (listeners or not find_file_columns(draft)):
        raise UnsupportedDesignError(
            f"{draft.table.path}: each cell of {names[0]!r} looks like a list of one listener's ratings, of several "
            "clips, questions or moments. Give each rating a cell of its own."
        )
    draft.add_columns({derive_attribute_name(name): name + LIST_MARK for name in names})
    if listener_lists:
        draft.add_columns({"rater": listener_lists[0] + LIST_MARK})
    draft.reload_table()


def _find_rating_lists(draft: TableDraft) -> list[str]:
    """Return the columns that are named like ratings and whose cells are all lists of numbers, some of several."""
    return [
        name
        for name, cells in draft.unused_cells.items()
        if (is_answer_name(name) or list_perceptual_words(name) or name.lower() == "votes")
        and not is_bookkeeping_name(name)
        and cells.str.contains(_NUMBER_LIST).all()
        and (split_list_cells(cells).list.len() > 1).any()
    ]
