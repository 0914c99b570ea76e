"""The entry point of `snakemake --logger qapref`. Snakemake discovers plugins by the name of a top-level package."""

from qapref.pipeline.log_handler import LogHandler

__all__ = ["LogHandler"]
