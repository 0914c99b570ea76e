# Applies to every run, on a cluster too, so it holds no limits of a machine.
rerun-incomplete: true
scheduler: greedy
logger: [qapref] # pipeline/log_handler.py
# Job manifests decide what is stale (pipeline/job_manifest.py). This disables all optional triggers of Snakemake.
rerun-triggers: [mtime]
