from pathlib import Path

import polars as pl

from qapref.audio.validation import check_unusable_fraction, describe_audio_problems, hash_and_validate_clips
from qapref.pipeline.change_detection import FileSnapshot
from qapref.pipeline.job_context import open_job_context

with open_job_context(snakemake) as job:
    corpus_directory = Path(snakemake.output.audit).parent
    clips = pl.read_parquet(snakemake.input.clips, glob=False)
    job.source_snapshot = FileSnapshot.from_paths(clips["audio"].drop_nulls())
    audit = hash_and_validate_clips(clips, corpus_directory / "audit.cache", threads=snakemake.threads)
    check_unusable_fraction(audit, snakemake.params.corpus_name)
    audit.write_parquet(snakemake.output.audit)
    for problem in describe_audio_problems(audit):
        job.print_and_log_message(f"Corpus {snakemake.params.corpus_name}: left out {problem}")
