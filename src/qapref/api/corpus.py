"""A rated corpus for your own code: its clips, ratings and audio, and the split that a study would make."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from qapref.audio.loading import load_waveform
from qapref.audio.validation import check_unusable_fraction, hash_and_validate_clips
from qapref.config.corpus import CorpusSettings
from qapref.config.loading import parse_study, validate_settings
from qapref.config.study import SplitSettings
from qapref.corpora.corpus import Corpus, build_mean_rating_expression
from qapref.corpora.exclusions import describe_exclusions
from qapref.corpora.pairwise_scores import select_ratings_or_fit_scores
from qapref.errors import QaprefError, format_name_suggestion
from qapref.schema_inference.corpus_settings import build_corpus_settings, load_corpus
from qapref.splits.speaker_split import PARTITIONS, build_speaker_independent_split
from qapref.splits.split_unit import format_split_unit_count


class RatedCorpus:
    """A corpus's clips, ratings and audio. As a PyTorch dataset, item i is `(i, waveform)`.

    Row i of `clips` corresponds to index i in the results of `truth` and `make_pairs`.
    """

    def __init__(self, corpus: Corpus, settings: CorpusSettings, attributes: list[str], split: SplitSettings) -> None:
        self.corpus = corpus
        self.settings = settings
        self.attributes = attributes
        self._split_settings = split
        self.clips = corpus.clips
        self.ratings = corpus.ratings
        self.notes = corpus.notes
        self.comparisons = corpus.comparisons
        # Plain tuples, because a forked DataLoader worker must not call polars.
        self._audio_segments = corpus.clips.select("audio", "start", "end").rows()

    def __len__(self) -> int:
        return len(self._audio_segments)

    def __getitem__(self, row: int) -> tuple[int, np.ndarray]:
        return int(row), self.audio(row)

    def __repr__(self) -> str:
        speaker_count = format_split_unit_count(self.clips)
        return f"<RatedCorpus: {len(self):,} clips, {speaker_count}, {', '.join(self.attributes)}>"

    def audio(self, row: int) -> np.ndarray:
        """Return the waveform of the clip at index `row`, as a study loads it: float32, mono, 16 kHz."""
        path, start, end = self._audio_segments[row]
        if path is None:
            raise QaprefError(f"Corpus {self.settings.name} has no audio. Give `audio`, its directory.")
        return load_waveform(path, start, end)

    def truth(self, attribute: str) -> np.ndarray:
        """Return each clip's mean rating or Bradley–Terry score for `attribute`, or NaN if it has none."""
        if attribute not in self.corpus.attributes:
            suggestion = format_name_suggestion(attribute, self.corpus.attributes)
            raise QaprefError(f"There are no ratings of {attribute!r}. {suggestion}")
        means = self.ratings.group_by("clip").agg(build_mean_rating_expression(attribute))
        return (
            self.clips.select("clip")
            .join(means, "clip", "left", maintain_order="left")[attribute]
            .to_numpy(writable=True)
        )

    def split(self, fold: int = 0, *, check_audio: bool = True, **keys: Any) -> tuple[RatedCorpus, ...]:
        """Return the train, dev and test partitions of `fold`, as in a study of this corpus alone.

        `keys` are those of a study file's `split`. With `check_audio` every clip is decoded once, to exclude those that
        are unusable or duplicate a clip in a later partition. The partitions' `notes` count the exclusions.
        """
        overrides = validate_settings(SplitSettings, keys, source="split")
        split = self._split_settings.model_copy(update={key: getattr(overrides, key) for key in keys})
        if not 0 <= fold < (split.folds or 1):
            raise QaprefError(f"There is no fold {fold}. Set `folds`, and pass a `fold` from 0 to `folds` - 1.")
        name = self.settings.name
        validation_tables = {}
        study = parse_study({"corpora": [{"name": name, "format": "synthetic"}]}, Path("study.yaml"))
        study = study.model_copy(update={"corpora": (self.settings.model_copy(update={"use": "all"}),), "split": split})
        if check_audio:
            with tempfile.TemporaryDirectory() as cache_directory:
                validation_tables[name] = hash_and_validate_clips(self.clips, Path(cache_directory), threads=1)
            check_unusable_fraction(validation_tables[name], name)
        table, exclusions = build_speaker_independent_split({name: self.clips}, study, validation_tables)
        notes = describe_exclusions(exclusions)
        return tuple(
            self._create_corpus_subset(table.filter(fold=fold, part=part)["clip"], notes) for part in PARTITIONS
        )

    def _create_corpus_subset(self, clip_ids: pl.Series, notes: list[str]) -> RatedCorpus:
        """Return the subset of the corpus with `clip_ids`, with `notes` appended to its notes."""
        clips = self.clips.filter(pl.col("clip").is_in(clip_ids.implode()))
        has_both_clips = pl.all_horizontal(pl.col("first", "second").is_in(clip_ids.implode()))
        subset = replace(
            self.corpus,
            clips=clips,
            ratings=select_ratings_or_fit_scores(self.corpus, list(self.corpus.attributes), clips["clip"]),
            comparisons=self.comparisons.filter(has_both_clips),
            notes=self.notes + notes,
        )
        return RatedCorpus(subset, self.settings, self.attributes, self._split_settings)


def read_corpus(path: str | PathLike[str], attributes: str | Sequence[str] | None = None, **keys: Any) -> RatedCorpus:
    """Import the corpus at `path`, a study file, table or corpus directory, exactly as the commands do.

    `attributes` defaults to a study's choice. `keys` are those of an entry of `corpora`, such as `audio` or `columns`;
    `name` selects one of a study's corpora.
    """
    requested_attributes = [attributes] if isinstance(attributes, str) else list(attributes or ())
    settings, study = build_corpus_settings(Path(path).expanduser(), **keys)
    corpus, selected_attributes = load_corpus(settings, study, requested_attributes)
    return RatedCorpus(corpus, settings, selected_attributes, study.split if study else SplitSettings())
