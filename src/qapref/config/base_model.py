"""Base classes and field types that all sections of a study file share."""

import os
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, Union, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    GetCoreSchemaHandler,
    Tag,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from qapref.errors import format_name_suggestion


class UndeclaredSettingError(RuntimeError):
    """A job read a setting that its rule did not pass. It is not an `AttributeError`, which `hasattr` would hide."""


class Section(BaseModel):
    """An immutable mapping in a study file that rejects unknown keys. Each field's docstring is its manual entry."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)
    study_keys: ClassVar[tuple[str, ...]] = ()  # the fields of `Study`, whose module imports this one and sets them

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, data: Any) -> Any:
        return cls._select_applicable_keys(data) if isinstance(data, dict) else data

    def copy_with_only_fields(self, selection: Mapping[str, Any]) -> Self:
        """Return a copy with only the fields in `selection`, a partial `model_dump`. Reading any other field raises."""
        selected = self.model_copy()
        for name, value in self:
            if name not in selection:
                del selected.__dict__[name]
            elif isinstance(value, Section):
                selected.__dict__[name] = value.copy_with_only_fields(selection[name])
            elif isinstance(value, tuple) and all(isinstance(item, Section) for item in value):
                selected.__dict__[name] = tuple(map(Section.copy_with_only_fields, value, selection[name], strict=True))
        return selected

    if not TYPE_CHECKING:  # mypy would accept any attribute

        def __getattr__(self, name: str) -> Any:
            if name in type(self).model_fields:
                raise UndeclaredSettingError(
                    f"{type(self).__name__}.{name} was not passed to this job. Add it to its `plan.dump_settings()`."
                )
            return super().__getattr__(name)

    @classmethod
    def _select_applicable_keys(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Return the items of `data` that this class takes. Raise `ValueError` for an unknown key."""
        cls.reject_unknown_keys(data, cls.get_known_keys())
        return data

    @classmethod
    def get_known_keys(cls) -> list[str]:
        return list(cls.model_fields)

    @classmethod
    def reject_unknown_keys(cls, data: dict[str, Any], known_keys: list[str]) -> None:
        """Raise a `ValueError` that describes each key of `data` that is not in `known_keys`."""
        if unknown_keys := [str(key) for key in data if key not in known_keys]:
            raise ValueError(" ".join(cls._describe_unknown_key(key, known_keys) for key in unknown_keys))

    @classmethod
    def _describe_unknown_key(cls, key: str, known_keys: list[str]) -> str:
        """Return an error message for `key` that names its correct section, or else the closest of `known_keys`."""
        parent_keys = [
            f"`{name}`"
            for name, field in cls.model_fields.items()
            if name in known_keys
            and any(key in section.get_known_keys() for section in _iter_section_classes(field.annotation))
        ]
        if not get_close_matches(key, known_keys, cutoff=0.85):
            if key in cls.study_keys:
                return f"{key!r} is a key of the whole study. Move it to the start of a line."
            if parent_keys:
                return f"{key!r} belongs under {' or '.join(parent_keys)}. Move it there."
        return f"unknown key {key!r}. {format_name_suggestion(key, known_keys)}"


class TaggedSection(Section):
    """A section whose `tag` field selects one of its variants, each a subclass with additional fields.

    The schema of a direct subclass is the discriminated union of its variants. Instantiating it returns an instance of
    the selected variant, as `Path()` returns a `PosixPath`.
    """

    tag: ClassVar[str]

    @classmethod
    def get_variants(cls) -> Mapping[str, type[Self]]:
        """Return the variant class for each value of the tag, with the default first."""
        raise NotImplementedError

    def __new__(cls, /, **data: Any) -> Self:
        return super().__new__(
            cls.get_variants()[cls._get_variant_name(data)] if TaggedSection in cls.__bases__ else cls
        )

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        if TaggedSection not in cls.__bases__:
            return handler(source)
        # The tag appears in the location of a validation error, so it must not look like a study-file key.
        members = (Annotated[variant, Tag(f"{cls.tag}: {name}")] for name, variant in cls.get_variants().items())
        discriminator = Discriminator(lambda data: f"{cls.tag}: {cls._get_variant_name(data)}")
        return handler.generate_schema(Annotated[Union[*members], discriminator])

    @classmethod
    def _get_variant_name(cls, data: Any) -> str:
        """Return the tag value in `data`. For a missing or invalid one, return the default variant's name."""
        name = data.get(cls.tag) if isinstance(data, dict) else getattr(data, cls.tag, None)
        return name if isinstance(name, str) and name in cls.get_variants() else next(iter(cls.get_variants()))

    @classmethod
    def _select_applicable_keys(cls, data: dict[str, Any]) -> dict[str, Any]:
        name, variants = cls._get_variant_name(data), cls.get_variants()
        if data.get(cls.tag, name) != name:
            suggestion = format_name_suggestion(str(data[cls.tag]), variants)
            raise ValueError(f"{cls.tag}: {data[cls.tag]!r} is not known. {suggestion}")
        return validate_and_filter_variant_keys(cls.tag, name, variants, super()._select_applicable_keys(data))

    @classmethod
    def get_known_keys(cls) -> list[str]:
        """Return the field names of all variants, without duplicates."""
        return list(dict.fromkeys(key for variant in cls.get_variants().values() for key in variant.model_fields))


def validate_and_filter_variant_keys(
    tag: str, name: str, variants: Mapping[str, type[Section]], data: dict[str, Any]
) -> dict[str, Any]:
    """Return the items of `data` that are fields of `variants[name]`. `tag` is the key that selects the variant.

    Raise `ValueError` for a field of another variant, unless its value is null or that variant's default.
    """
    fields = variants[name].model_fields
    for key, value in data.items():
        if key in fields or value is None:
            continue
        other_name = next(other for other, variant in variants.items() if key in variant.model_fields)
        if not _is_default_value(value, variants[other_name].model_fields[key]):
            raise ValueError(f"{tag} {name} does not use `{key}`. Remove it, or set `{tag}: {other_name}`.")
    return {key: value for key, value in data.items() if key in fields}


def _is_default_value(value: Any, field: Any) -> bool:
    try:
        return TypeAdapter(field.annotation).validate_python(value) == field.get_default(call_default_factory=True)
    except ValueError:
        return False


def _iter_section_classes(annotation: Any) -> Iterator[type[Section]]:
    """Yield each `Section` subclass that occurs in the type `annotation`."""
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _iter_section_classes(argument)
    elif isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation


def wrap_in_list(value: Any) -> Any:
    """Return `value` if it is a list or tuple, and otherwise `[value]`."""
    return value if isinstance(value, list | tuple) else [value]


def resolve_path_relative_to_study_file(path: Path, info: ValidationInfo) -> Path:
    """Resolve `path` against the study file's directory, which the validation context holds."""
    return resolve_path((info.context or {}).get("base_directory", Path.cwd()), path)


def resolve_path(base_directory: Path, path: Path | str) -> Path:
    """Expand `~` in `path`, and resolve it against `base_directory`."""
    expanded = os.path.expanduser(path)  # noqa: PTH111 (Path's method raises for an unknown user)
    return (base_directory / expanded).resolve()


StudyPath = Annotated[Path, AfterValidator(resolve_path_relative_to_study_file)]
Name = Annotated[str, Field(min_length=1, max_length=100)]
Threshold = Annotated[float, Field(gt=0)]
Margin = Annotated[float, Field(ge=0)]
