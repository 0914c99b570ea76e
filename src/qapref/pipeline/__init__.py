"""Support for the Snakemake workflow: job planning, change detection, resources, worker processes and progress.

The Snakefile imports this package on every run, so the modules that it uses import no numerical library.
"""
