"""Prevents studies from overwriting each other's results.

A study directory belongs to one study file. A corpus directory belongs to one corpus with one set of import settings,
and is shared by the studies that use these.
"""

import hashlib
import json
import os
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from qapref.errors import QaprefError
from qapref.result_paths import MANIFEST_DIRECTORY, ResultPaths, make_safe_file_name
from qapref.storage.atomic_write import write_atomically
from qapref.storage.migrations import back_up_legacy_study, find_conflicting_ratings_file

if TYPE_CHECKING:
    from qapref.config.study import Study

_OWNER_FILE = f"{MANIFEST_DIRECTORY}/study.json"
_JSON_KEYS = ("file", "settings", "folders", "readings", "marks")  # of the fields of `DirectoryOwner`, in order
_MAX_FINGERPRINT_ENTRIES = 1000
_MAX_FINGERPRINT_BYTES = 65536


class DirectoryOwner(NamedTuple):
    """The study that owns a study directory. Paths are relative, so that a whole project can be moved or copied."""

    study_file: str
    settings_hash: str
    corpus_directories: dict[str, str]  # directory names under results/corpora, by corpus name
    import_hashes: dict[str, str]  # hashes of the import settings, by corpus name
    corpus_fingerprints: list[str]  # identify the corpora after they or the study file have moved


def build_and_check_owner_record(study: Study, study_file: Path) -> DirectoryOwner:
    """Return the owner record of `study`, with a directory allocated to each corpus. Nothing is written.

    Raise `QaprefError` if the study directory holds the results of a study file other than `study_file`.
    """
    from qapref.config.corpus import USAGE_KEYS

    result_paths = ResultPaths(study.study)
    study_directory = result_paths.study_directory
    import_hashes = {
        corpus.name: _hash_text_without_cwd(study.get_import_settings(corpus).model_dump_json(exclude=USAGE_KEYS))
        for corpus in study.corpora
    }
    owner = DirectoryOwner(
        study_file=os.path.relpath(study_file),
        settings_hash=_hash_text_without_cwd(study.model_dump_json()),
        corpus_directories={},
        import_hashes=import_hashes,
        corpus_fingerprints=_compute_corpus_fingerprints(study),
    )
    previous_owner = _read_owner_record(study_directory / _OWNER_FILE)
    if (study_directory / "split.parquet").exists():
        if previous_owner:
            owner = owner._replace(study_file=_resolve_owner_study_file(owner, previous_owner, result_paths))
        elif ratings_path := find_conflicting_ratings_file(
            result_paths, [corpus.path for corpus in study.corpora if corpus.path]
        ):
            _raise_ownership_conflict(owner.study_file, f"a study of {ratings_path}", result_paths)
    other_owners = _read_sibling_owner_records(study_directory)
    for corpus_name in import_hashes:
        directory_name = _choose_corpus_directory_name(corpus_name, owner, previous_owner, other_owners)
        owner.corpus_directories[corpus_name] = directory_name
    return owner


def write_owner_record(owner: DirectoryOwner, result_paths: ResultPaths) -> None:
    """Store `owner` in the study directory. If that had no owner record, first back up its results."""
    owner_path = result_paths.study_directory / _OWNER_FILE
    previous_owner = _read_owner_record(owner_path)
    if previous_owner is None:
        back_up_legacy_study(result_paths.study_directory)
    if previous_owner != owner:
        with write_atomically(owner_path) as temporary_path:
            temporary_path.write_text(json.dumps(dict(zip(_JSON_KEYS, owner, strict=True)), indent=1), encoding="ascii")


def load_result_paths(study_name: str) -> ResultPaths:
    """Return the result paths of the study `study_name`, with the corpus directories in its stored owner record."""
    owner = _read_owner_record(ResultPaths(study_name).study_directory / _OWNER_FILE)
    return ResultPaths(study_name, corpus_directories=owner.corpus_directories if owner else {})


def _resolve_owner_study_file(owner: DirectoryOwner, previous_owner: DirectoryOwner, result_paths: ResultPaths) -> str:
    """Return the study file to record if `owner` is the same study as `previous_owner`, or else raise `QaprefError`.

    A previous file that no longer exists counts as moved or renamed if the two share a directory or a corpus.
    """
    path, previous_path = Path(owner.study_file), Path(previous_owner.study_file)
    if previous_path.exists():
        if previous_path.samefile(path) or owner.settings_hash == previous_owner.settings_hash:
            return previous_owner.study_file
    elif (
        set(owner.corpus_fingerprints) & set(previous_owner.corpus_fingerprints) or path.parent == previous_path.parent
    ):
        return owner.study_file
    _raise_ownership_conflict(owner.study_file, previous_owner.study_file, result_paths)


def _raise_ownership_conflict(study_file: str, owner_description: str, result_paths: ResultPaths) -> NoReturn:
    raise QaprefError(
        f"{result_paths.study_directory} holds the results of {owner_description}, and {study_file} would replace "
        f"them. Give {study_file} a unique name, with a line such as `study: {result_paths.study}-2`. "
        "To discard the old results, delete that directory."
    )


def _compute_corpus_fingerprints(study: Study) -> list[str]:
    """Return hashes of each corpus's path, and of the first bytes of its file or the listing of its directory."""
    from qapref.config.corpus import SyntheticSettings

    descriptions = []
    for corpus in study.corpora:
        if corpus.path:
            descriptions.append(os.path.relpath(corpus.path))
            with suppress(OSError):
                descriptions.append(_read_content_sample(corpus.path))
        else:
            descriptions.append(corpus.synthetic.model_dump_json() if isinstance(corpus, SyntheticSettings) else "")
    return [_hash_text_without_cwd(ascii(description)) for description in descriptions]


def _read_content_sample(path: Path) -> str:
    """Return the names and sizes of the first entries if `path` is a directory, or else its first bytes in hex."""
    if path.is_dir():
        entries = islice(path.iterdir(), _MAX_FINGERPRINT_ENTRIES)
        return str(sorted((entry.name, entry.is_file() and entry.stat().st_size) for entry in entries))
    with path.open("rb") as file:
        return file.read(_MAX_FINGERPRINT_BYTES).hex()


def _choose_corpus_directory_name(
    corpus_name: str, owner: DirectoryOwner, previous_owner: DirectoryOwner | None, other_owners: list[DirectoryOwner]
) -> str:
    """Return the name of the directory for the corpus `corpus_name` of `owner`.

    In order of preference, this is the directory of a study with the same import settings, the directory that
    `previous_owner` used if none of `other_owners` shares it, or an unused one.
    """
    for candidate in filter(None, [previous_owner, *other_owners]):
        if candidate.import_hashes.get(corpus_name) == owner.import_hashes[corpus_name]:
            return candidate.corpus_directories[corpus_name]
    used_names = {name.casefold() for record in (owner, *other_owners) for name in record.corpus_directories.values()}
    previous_names = previous_owner.corpus_directories if previous_owner else {}
    if corpus_name in previous_names and previous_names[corpus_name].casefold() not in used_names:
        return previous_names[corpus_name]
    used_names |= {name.casefold() for name in previous_names.values()}
    stem = make_safe_file_name(corpus_name)
    candidate_names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
    return next(name for name in candidate_names if name.casefold() not in used_names)


def _read_sibling_owner_records(study_directory: Path) -> list[DirectoryOwner]:
    """Return the owner records of the siblings of `study_directory`, sorted by directory name."""
    paths = sorted(study_directory.parent.glob(f"*/{_OWNER_FILE}"))
    owners = (_read_owner_record(path) for path in paths if path.parents[1].name != study_directory.name)
    return [owner for owner in owners if owner]


def _read_owner_record(path: Path) -> DirectoryOwner | None:
    """Return the owner record at `path`, or None if it is missing or malformed."""
    try:
        fields = json.loads(path.read_bytes())
        return DirectoryOwner(*(fields[key] for key in _JSON_KEYS))
    except OSError, ValueError, TypeError, KeyError:
        return None


def _hash_text_without_cwd(text: str) -> str:
    """Return a hash of `text` without the working directory in its quoted paths, so that it survives a move."""
    return hashlib.sha256(text.replace(f'"{Path.cwd()}', '"').encode()).hexdigest()[:16]
