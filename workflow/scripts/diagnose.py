import json
from pathlib import Path

from qapref.agreement.diagnostics import compute_label_diagnostics
from qapref.config.methods import LabelSettings
from qapref.corpora.corpus import resolve_study_attributes
from qapref.pipeline.job_context import open_job_context

with open_job_context(snakemake) as job:
    (settings,) = (corpus for corpus in job.study.corpora if corpus.name == snakemake.params.corpus_name)
    attributes = job.corpora[settings.name].select_available_attributes(
        resolve_study_attributes(job.corpora, job.study.attributes)
    )
    labels = LabelSettings.model_validate_json(snakemake.params.labels)
    diagnostics = compute_label_diagnostics(job.corpora[settings.name], attributes, labels, settings)
    Path(snakemake.output.diagnostics).write_text(json.dumps({"corpus": settings.name} | diagnostics))
