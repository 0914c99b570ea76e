import json
from pathlib import Path

from qapref.audio.name_matching import AUDIO_SUFFIXES
from qapref.config.corpus import CorpusSettings
from qapref.importers.ingest import ingest_corpus
from qapref.pipeline.change_detection import FileSnapshot, read_with_snapshot
from qapref.pipeline.job_context import open_job_context
from qapref.schema_inference.error_suggestions import add_error_suggestions

with open_job_context(snakemake) as job:
    corpus_directory = Path(snakemake.output.clips).parent
    declared_settings = json.loads(snakemake.params.corpus)
    settings = CorpusSettings.model_validate(declared_settings).copy_with_only_fields(declared_settings)
    is_synthetic = settings.format == "synthetic"
    if is_synthetic:
        settings = settings.model_copy(update={"audio": corpus_directory.absolute() / "audio"})

    def capture_sources(corpus):
        audio_paths = corpus.clips["audio"].drop_nulls()  # if one disappears, its clip may match another file
        return FileSnapshot.from_paths([] if is_synthetic else corpus.sources, audio_paths, AUDIO_SUFFIXES)

    with add_error_suggestions(settings):
        corpus, job.source_snapshot = read_with_snapshot(lambda: ingest_corpus(settings), capture_sources)
    corpus.write(corpus_directory)
    job.print_and_log_message(
        f"Corpus {settings.name}: {corpus.clips.height:,} clips, rated for {', '.join(corpus.attributes)}"
    )
    for note in corpus.notes:
        job.print_and_log_message(f"Corpus {settings.name}: {note}")
