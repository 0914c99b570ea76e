"""The value of `features`: one feature set, or a list of feature sets to concatenate."""

import hashlib
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from qapref.config.base_model import Section, StudyPath, resolve_path_relative_to_study_file, wrap_in_list
from qapref.result_paths import make_safe_file_name

OpenSmile = Literal["is13", "compare2016", "egemaps"]
_VARIANT_KEYS = ("halve_after", "silence", "precision")


def _resolve_encoder_name_or_path(encoder: str, info: ValidationInfo) -> str:
    """Return `encoder` unchanged if it is a hub name, and otherwise the absolute path of its directory."""
    directory = resolve_path_relative_to_study_file(Path(encoder), info)
    is_hub_name = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", encoder)  # at most one slash, and no leading dot or tilde
    return encoder if is_hub_name and not directory.is_dir() else str(directory)


class FeatureSet(Section):
    """One source of feature vectors. A bare name, such as `is13`, is shorthand for `{opensmile: is13}`."""

    opensmile: OpenSmile | None = None
    """An openSMILE set."""
    encoder: Annotated[str, Field(min_length=1), AfterValidator(_resolve_encoder_name_or_path)] | None = None
    """A Whisper, wav2vec 2.0, HuBERT or WavLM model, by hub name or directory."""
    revision: str | None = Field(None, min_length=1)
    """`encoder`: a commit, tag or branch on the hub. Default: `main`, pinned at first use."""
    layers: int | None = Field(None, ge=1)
    """`encoder`: run only this many of its transformer layers, from the first. Default: all."""
    silence: bool | None = None
    """Whisper: attend to an approximation of the silent padding that it was trained with. Default: only when it is
    fine-tuned."""
    halve_after: int | None = Field(None, ge=1)
    """Whisper: after this layer, average each pair of frames, which halves the cost of the layers above."""
    precision: Literal["float32", "auto"] | None = None
    """Whisper: `auto` multiplies in bfloat16 on processors where that is faster. Default: `float32`."""
    table: StudyPath | None = None
    """A table of your own vectors."""
    # `Method` sets the fields below for its model. An encoder's frames are the output of its last frozen layer.
    frames: Literal[True] | None = None
    tuned: int | None = None  # the number of top layers that are fine-tuned
    waveform: Literal[True] | None = None  # the frames are audio samples, and any encoder is fully fine-tuned
    altered: int | None = None  # the 1-based index of an augmented copy of the audio

    @model_validator(mode="before")
    @classmethod
    def _parse_shorthand(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str) and not get_close_matches(value.lower(), get_args(OpenSmile)):
            raise ValueError(
                f"{value!r} is no openSMILE set ({', '.join(get_args(OpenSmile))}). Write an encoder as "
                "`{encoder: openai/whisper-base}`, and your own vectors as `{table: FILE}`."
            )
        return {"opensmile": value.lower()} if isinstance(value, str) else value

    @field_validator("precision")
    @classmethod
    def _normalize_precision(cls, value: str | None) -> str | None:
        return None if value == "float32" else value

    @model_validator(mode="after")
    def _validate_source_and_encoder_keys(self) -> Self:
        waveform_source = self.encoder or (self.waveform and self.frames)
        if sum(source is not None for source in (self.opensmile, waveform_source, self.table)) != 1:
            raise ValueError("give is13, compare2016, egemaps, {encoder: NAME}, {table: FILE}, or a list of these.")
        encoder_keys = [key for key in ("revision", "layers", *_VARIANT_KEYS) if getattr(self, key)]
        if encoder_keys and not self.encoder:
            raise ValueError(f"only an encoder has `{encoder_keys[0]}`. Remove it.")
        return self

    @property
    def runs_encoder(self) -> bool:
        """Whether feature extraction runs an encoder. With `waveform`, the model runs it instead."""
        return bool(self.encoder and not self.waveform)

    @property
    def is_tuned(self) -> bool:
        return bool(self.encoder and (self.tuned or self.waveform))

    def count_tuned_layers(self, depth: int) -> int:
        """Return how many of an encoder's `depth` transformer layers are fine-tuned."""
        return depth if self.waveform else min(self.tuned or 0, depth)

    def find_halve_after_error(self, depth: int | None = None) -> str | None:
        """Return an error message if `halve_after` names a tuned layer. `depth` is the encoder's, where it is known."""
        depth = self.layers or depth
        if not self.is_tuned or not (depth or self.waveform):
            return None
        frozen_count = depth - self.count_tuned_layers(depth) if depth else 0
        if (self.halve_after or 0) <= frozen_count:
            return None
        return (
            f"`halve_after: {self.halve_after}` must name a frozen layer, and {frozen_count} are frozen. Remove or "
            "lower `halve_after`, or give fewer `tuned_layers`."
        )

    @property
    def variant_tags(self) -> list[str]:
        """A tag for each non-default encoder option, such as `halved2` or `bfloat16`."""
        tags = (f"halved{self.halve_after}", "silence", "bfloat16")
        return [tag for key, tag in zip(_VARIANT_KEYS, tags, strict=True) if getattr(self, key)]

    @property
    def encoder_directory(self) -> Path | None:
        """The directory of a local encoder, or None for a hub name."""
        return Path(self.encoder) if self.encoder and Path(self.encoder).is_absolute() else None

    @property
    def label(self) -> str:
        """The display name."""
        path = self.table or self.encoder_directory
        name = path.name if path else str(self.opensmile or self.encoder)
        if self.layers:
            name += f" ({self.layers} layers)"
        if self.altered:
            name += f", altered copy {self.altered}"
        if self.waveform:
            return f"waveform for {name}" if self.encoder else "waveform"
        return f"frames of {name}" if self.frames else name

    @property
    def key(self) -> str:
        """A unique identifier that is safe as a file name."""
        if self.waveform and not self.encoder:
            return "waveform"
        if self.opensmile:
            frames_suffix = "-frames" if self.frames else ""
            augmentation_suffix = f"-altered{self.altered}" if self.altered else ""
            return self.opensmile + frames_suffix + augmentation_suffix
        settings_hash = hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:8]
        return f"{make_safe_file_name(Path(self.table or str(self.encoder)).name[:40])}-{settings_hash}"


Features = Annotated[tuple[FeatureSet, ...], BeforeValidator(wrap_in_list), Field(min_length=1)]


def get_features_key(features: Features) -> str:
    """Return the file-name identifier of the concatenation of `features`."""
    return "+".join(feature_set.key for feature_set in features)
