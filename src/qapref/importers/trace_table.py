"""Time-continuous traces as a corpus: each bin is a clip cut from its recording, rated by each rater's mean in it.

Reads the layouts of RECOLA, MSP-Conversation and CARMA, long tables and timed episodes: see docs/traces.md.
"""

from dataclasses import replace
from pathlib import Path

import polars as pl

from qapref.audio.path_resolution import resolve_audio_paths
from qapref.config.corpus import TraceSettings
from qapref.corpora.corpus import Corpus
from qapref.traces import msp_conversation
from qapref.traces.bin_clips import (
    build_clips_and_ratings_from_bins,
    compute_observed_rating_ranges,
    create_binning_from_settings,
)
from qapref.traces.reader import TraceReader
from qapref.traces.silence_filter import exclude_silent_bins
from qapref.traces.speaker_turns import add_speaker_metadata


def read_corpus(settings: TraceSettings) -> Corpus:
    """Read the traces at `settings.location` as a corpus with one clip per non-silent bin."""
    path = settings.location
    traces = TraceReader([path], settings, create_binning_from_settings(settings), ignore=[settings.speakers])
    traces.require_two_raters()
    attributes = {
        name: replace(traces.scale_parser.get_declared_scale(name) or observed_scale, kind="trace")
        for name, observed_scale in compute_observed_rating_ranges(traces.panels).items()
    }
    names = pl.Series(sorted({panel.recording for panel in traces.panels}))
    recordings = pl.select(recording=names, file=names, offset=0.0, limit=pl.lit(None, pl.Float64))
    audio_directory = path if path.is_dir() else path.parent
    sources = [settings.speakers] if settings.speakers else []
    if root := msp_conversation.find_msp_conversation_root(path, names):
        recordings, tables = msp_conversation.add_conversation_part_offsets(root, recordings)
        audio_directory = root / "Audio"
        sources = sources + tables
    search = bool(settings.audio or root) or path.is_dir()
    audio = resolve_audio_paths(recordings["file"], [settings.audio or audio_directory], search=search)

    clips, ratings = build_clips_and_ratings_from_bins(traces.panels, recordings.with_columns(audio=audio.paths))
    clips, speaker_notes = add_speaker_metadata(clips, traces, settings)
    clips, exclusions = exclude_silent_bins(clips)
    # The audio's content decides which bins are retained, so the files are sources.
    audio_files = [file for file in audio.paths.unique().sort() if Path(file).is_file()]
    binning_note = f"Each clip is a bin of {settings.bin:g} s, and the raters' lag is taken as {settings.lag:g} s."
    return Corpus(
        clips,
        ratings.join(clips, on="clip", how="semi"),
        attributes,
        [binning_note, *traces.notes, *speaker_notes, *audio.notes],
        [*traces.sources, *map(str, sources), *audio_files, *audio.source_directories],
        traces.applied_conditions,
        exclusions=exclusions,
    )
