from pathlib import Path

from qapref.pipeline.job_context import open_job_context
from qapref.retrieval.chunking import probe_audio_tracks
from qapref.retrieval.file_discovery import find_audio_files

with open_job_context(snakemake):
    audio_paths = find_audio_files([Path(path) for path in snakemake.params.audio])
    recordings = probe_audio_tracks(audio_paths, Path(snakemake.params.cache_directory))
    recordings.write_parquet(snakemake.output.recordings)
    Path(snakemake.output.hours).write_text(str(recordings["seconds"].sum() / 3600))
