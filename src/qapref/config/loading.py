"""Loads and validates a study file, and formats its errors."""

from collections.abc import Hashable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from qapref.config.expansion import expand_presets_and_sweeps
from qapref.config.study import Study
from qapref.config.yaml_loader import UnsupportedYamlError, parse_yaml
from qapref.errors import QaprefError, format_name_suggestion

QUESTIONS_KEY = "NEEDED"  # in a corpus's entry: each question of `qapref init`, with the settings that answer it

_INIT_SUGGESTION = "`qapref init CORPUS > study.yaml` writes a study file."


def load_study(path: Path, overrides: dict[str, Any] | None = None, base_paths: Sequence[Path] = ()) -> Study:
    """Return the study in the file `path`, merged over `base_paths` and under `overrides` (Snakemake's `--config`)."""
    layers = [*map(read_raw_study_settings, [*base_paths, path]), overrides or {}]
    return parse_study(reduce(merge_settings, layers), path)


def parse_study(settings: dict[str, Any], path: Path) -> Study:
    """Expand and validate raw `settings`, and raise all errors as one `QaprefError`.

    `path` supplies the default study name, the base of relative paths and the prefix of error messages.
    """
    problems = []
    known_keys = list(Study.model_fields)
    base_directory = path.absolute().parent
    try:
        Study.reject_unknown_keys(settings, known_keys)
    except ValueError as error:  # must not hide the errors under the other keys
        problems.append(f"{path}: {error}")
    try:
        known_settings = {key: value for key, value in settings.items() if key in known_keys}
        expanded = {"study": path.stem} | expand_presets_and_sweeps(_merge_init_answers(known_settings), base_directory)
        study = validate_settings(Study, expanded, source=str(path), base_directory=base_directory)
        study.check_runnable()
        study.check_training_keys_used(settings.get("training") or {})
    except ValueError as error:
        problems.append(f"{path}: {error}")
    except QaprefError as error:
        problems.append(str(error))
    if problems:
        raise QaprefError("\n".join(problems))
    return study


def _merge_init_answers(settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` with the answers under each corpus's `QUESTIONS_KEY` merged into its entry.

    Raise `ValueError` if a question has no answer, so that no command reads a corpus whose meaning is undecided.
    """
    if not isinstance(settings.get("corpora"), list):
        return settings
    entries = []
    for entry in settings["corpora"]:
        if not isinstance(entry, dict) or QUESTIONS_KEY not in entry:
            entries.append(entry)
            continue
        answers = entry[QUESTIONS_KEY] or {}
        if not isinstance(answers, dict):
            raise ValueError(f"{QUESTIONS_KEY} should hold questions and their answers, not {answers!r}.")
        if open_questions := [question for question, answer in answers.items() if not isinstance(answer, dict)]:
            raise ValueError(
                f"corpus {entry.get('name')} has an open question: {' '.join(open_questions)} Under {QUESTIONS_KEY}, "
                "remove the # before one answer to each question, or replace the question with your own settings."
            )
        declared = {key: value for key, value in entry.items() if key != QUESTIONS_KEY}
        entries.append(reduce(merge_settings, answers.values(), declared))
    return settings | {"corpora": entries}


def validate_settings[Model: BaseModel](
    model: type[Model], settings: dict[str, Any], *, source: str, base_directory: Path | None = None
) -> Model:
    """Return `settings` as an instance of `model`, with relative paths resolved against `base_directory`.

    Raise one `QaprefError` with a line for each validation error, prefixed with `source`.
    """
    try:
        return model.model_validate(settings, context={"base_directory": base_directory or Path.cwd()})
    except ValidationError as error:
        problems: dict[Hashable, str] = {}
        for problem in error.errors():
            if problem["type"] == "too_short" and problem["input"]:
                continue  # a secondary error: the list is short only because its entries are invalid
            location, message = _get_error_location(settings, problem), _format_validation_error(problem)
            # An error in `training` or `features` recurs in every method, and a union fails once for each type.
            is_value_error = problem["type"] == "value_error"
            deduplication_key = message if is_value_error else (location[-1:], str(problem["input"]))
            problems.setdefault(deduplication_key, ": ".join([source, *location, message]))
        raise QaprefError("\n".join(problems.values())) from None


def _get_error_location(settings: Any, problem: Any) -> tuple[str, ...]:
    """Return the key path in `settings` of the pydantic error `problem`, with list entries identified by name."""
    location = []
    for step in problem["loc"]:
        if isinstance(settings, list) and isinstance(step, int):
            settings = settings[step]
            name = settings.get("name") if isinstance(settings, dict) else None
            location.append(str(name or f"entry {step + 1}"))
        elif isinstance(settings, dict) and step in settings:
            settings = settings[step]
            location.append(str(step))
    return (*location, str(problem["loc"][-1])) if problem["type"] == "missing" else tuple(location)


def _format_validation_error(problem: Any) -> str:
    """Return the user-facing message for the pydantic error `problem`."""
    value = problem["input"]
    match problem["type"]:
        case "value_error":
            return str(problem["ctx"]["error"])
        case "missing":
            return "this key is required."
        case "literal_error":
            choices = problem["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            return f"{value!r} is not known. {format_name_suggestion(str(value), choices)}"
        case "float_parsing" if "margin" in problem["loc"] and "labels" in problem["loc"]:
            return f"should be a number, one for each attribute, or `match`, not {value!r}."
        case "tuple_type" if "scale" in problem["loc"]:
            return f"should be the lowest and the highest rating, such as [1, 7], not {value!r}."
        case "tuple_type":
            return f"should be a list, such as [a, b] or lines that start with '- ', not {value!r}."
        case "model_type":
            return f"should hold keys and values, not {value!r}."
        case "string_pattern_mismatch":
            return f"{value!r} cannot name a directory. Leave out slashes, braces and a leading dot."
    return f"{problem['msg'].removeprefix('Input ')}, not {value!r}."


def read_raw_study_settings(path: Path) -> dict[str, Any]:
    """Return the raw settings in the study file `path`, without validation."""
    try:
        settings = parse_yaml(path.read_bytes())
    except OSError as error:
        raise QaprefError(f"{path}: {error.strerror}. {_INIT_SUGGESTION}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = error.problem if isinstance(error, UnsupportedYamlError) else _format_yaml_error(str(error.problem))
        raise QaprefError(f"{path}{line}: {problem}") from None
    except yaml.YAMLError:
        raise QaprefError(f"{path} is not a study file in UTF-8. {_INIT_SUGGESTION}") from None
    if not isinstance(settings, dict):
        raise QaprefError(f"{path} is not a study file: it has no `corpora`. {_INIT_SUGGESTION}")
    return settings


def _format_yaml_error(problem: str) -> str:
    """Return a message with a remedy for PyYAML's syntax error text `problem`."""
    if problem.startswith("expected <block end>"):
        return "this line does not fit under those above it. Indent it like the keys that it belongs with."
    if problem.startswith("mapping values are not allowed"):
        return (
            "a key cannot stand here. Indent it like the keys that it belongs with, or quote a value that holds ': '."
        )
    if "escape" in problem:
        return "a backslash is special within double quotes. Put a path or a pattern in single quotes."
    return f"{problem}. Correct the YAML there; indent with spaces."


def merge_settings(settings: Any, overrides: Any) -> Any:
    """Merge `overrides` into `settings` recursively. Any value but a dictionary is replaced."""
    if isinstance(settings, dict) and isinstance(overrides, dict):
        return settings | {key: merge_settings(settings.get(key), value) for key, value in overrides.items()}
    return overrides
