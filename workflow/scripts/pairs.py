import polars as pl

from qapref.config.methods import LabelSettings
from qapref.corpora.corpus import resolve_study_attributes
from qapref.labels.pair_counts import build_train_pairs_and_pair_counts
from qapref.labels.pair_serialization import write_pairs
from qapref.pipeline.job_context import open_job_context

with open_job_context(snakemake) as job:
    fold_clips = pl.read_parquet(snakemake.input.split, glob=False).filter(fold=int(snakemake.wildcards.fold))
    attributes = resolve_study_attributes(job.corpora, job.study.attributes)
    labels = LabelSettings.model_validate_json(snakemake.params.labels)
    pairs, counts = build_train_pairs_and_pair_counts(job.corpora, job.study.corpora, attributes, labels, fold_clips)
    write_pairs(pairs, snakemake.output.pairs)
    counts.write_parquet(snakemake.output.counts)
