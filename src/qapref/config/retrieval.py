"""The `retrieve` section, whose search options are also those of `qapref rank`."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from qapref.config.base_model import Section, StudyPath, wrap_in_list


class SearchSettings(Section):
    """The selection from the scored segments. Changing it does not repeat feature extraction."""

    query: str | None = None
    """Such as `valence high, arousal low`. Default: the first attribute high."""
    top: int | None = Field(None, ge=1)
    """Keep only this many segments. Default: all."""
    per_file: int | None = Field(None, ge=1)
    """Keep at most this many segments of each file."""
    wav: int = Field(0, ge=0)
    """Save this many of the top segments as WAV files."""


class RetrievalSettings(SearchSettings):
    """Unlabelled audio to rank with the study's ranker."""

    audio: Annotated[tuple[StudyPath, ...], BeforeValidator(wrap_in_list), Field(min_length=1)]
    """Files and directories."""
    whole: bool = False
    """Score each file of up to ten minutes as one clip, without segmentation."""
    calibrated: bool = False
    """Keep each long recording's level, instead of normalizing its speech to the level of the training audio."""
    cache_limit: float = Field(20, ge=0)
    """The size limit of `results/retrieval-cache` in GB. The least recently used entries are evicted first."""
    shards: int = Field(16, ge=1, le=4096)
    """Jobs among which the audio is divided."""
