"""The schema of a whole study file, after presets, defaults and sweeps are resolved."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from qapref.config.base_model import Name, Section
from qapref.config.corpus import Condition, CorpusSettings
from qapref.config.features import Features, FeatureSet
from qapref.config.methods import Method, Training, describe_settings_that_use_key
from qapref.config.presets import DEFAULT_PRESET, PRESETS
from qapref.config.report import ReportSettings
from qapref.config.retrieval import RetrievalSettings
from qapref.errors import format_name_suggestion
from qapref.result_paths import ResultPaths

MAX_METHODS = 200
MAX_TRAINING_JOBS = 20_000


class SplitSettings(Section):
    """How speakers are assigned to train, dev and test."""

    seed: int = Field(0, ge=0)
    """Seed of the assignment."""
    folds: int | None = Field(None, ge=3, le=200)
    """Cross-validation: test every speaker once, in this many folds, instead of using a corpus's own partition."""
    unknown_speakers: Literal["drop", "train"] = "drop"
    """What a generated split does with clips of unknown speakers."""
    train: dict[str, Condition] = Field(default_factory=dict)
    """The conditions on clips in train and dev, such as `{language: en}`, written as in a corpus's `where`."""
    test: dict[str, Condition] = Field(default_factory=dict)
    """The conditions on clips in test."""


class Study(Section):
    """The top level of a study file."""

    study: Name = Field(pattern=r"^[^/\\{}.][^/\\{}]*$")
    """The name of its results directory. Default: the file's name."""
    preset: Literal["paper-2018", "paper-2017", "best"] | None = None
    """Supplies `features`, `methods` and `training`; the file's own keys override it."""
    corpora: tuple[CorpusSettings, ...] = Field(min_length=1)
    """The rated corpora."""
    attributes: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None
    """Default: all that the corpora share, but beside arousal, valence or dominance no classes or naturalness."""
    features: Features
    """`is13` (default), `compare2016`, `egemaps`, `{encoder: NAME}`, `{table: FILE}`, or a list to concatenate."""
    split: SplitSettings = Field(default_factory=SplitSettings)
    """How speakers are assigned to train, dev and test."""
    seeds: int = Field(10, ge=1, le=1000)
    """Models trained for each method, with seeds 0, 1, 2 and so on."""
    training: Training
    """Settings of every method that takes them. A key that affects no method is an error."""
    methods: tuple[Method, ...] = Field(min_length=1)
    """Default: the five of 2018, and ridge."""
    shards: int = Field(16, ge=1, le=1024)
    """Extraction jobs for each feature set."""
    ranker_mb: float = Field(25, ge=1)
    """The ranker's size limit in MB. A larger ensemble is [distilled into one network](retrieval.md#the-ranker)."""
    report: ReportSettings = Field(default_factory=ReportSettings)
    """Significance levels and the report's options."""
    retrieve: RetrievalSettings | None = None
    """Unlabelled audio to rank with the study's ranker."""

    @model_validator(mode="after")
    def _validate_names_and_references(self) -> Self:
        """Reject duplicate names, references to unknown names, and sweeps that a corpus's override would cancel."""
        corpus_names = [corpus.name for corpus in self.corpora]
        names_by_key = {
            "corpora": corpus_names,
            "methods": [method.name for method in self.methods],
            "attributes": list(self.attributes or ()),
        }
        for key, names in names_by_key.items():
            if duplicates := [name for name, count in Counter(map(str.lower, names)).items() if count > 1]:
                raise ValueError(f"{key}: {duplicates[0]!r} occurs twice. Give each a unique name.")
        for corpus in self.corpora:
            if corpus.speakers_of not in (None, *corpus_names):
                suggestion = format_name_suggestion(str(corpus.speakers_of), corpus_names)
                raise ValueError(f"corpora: {corpus.name}: `speakers_of` names no corpus of the study. {suggestion}")
        trained_names = [method.name for method in self.trained_methods]
        for method in self.methods:
            for name in set(method.average_of or ()) - set(trained_names):
                suggestion = format_name_suggestion(name, trained_names)
                raise ValueError(f"methods: {method.name} averages {name!r}, not a trained method. {suggestion}")
            for key in {"margin", "threshold"} & set(method.sweep.values if method.sweep else ()):
                if overriding_corpora := [corpus.name for corpus in self.corpora if getattr(corpus, key) is not None]:
                    raise ValueError(
                        f"corpus {overriding_corpora[0]} sets `{key}`, which overrides the sweep. Remove one."
                    )
        return self

    def get_import_settings(self, corpus: CorpusSettings) -> CorpusSettings:
        """Return `corpus` with the attributes and columns that `attributes`, `split` and `report.by` request."""
        return corpus.with_requested_columns(
            self.attributes or (), [*self.split.train, *self.split.test, *self.report.by]
        )

    @property
    def folds(self) -> range:
        return range(self.split.folds or 1)

    @property
    def trained_methods(self) -> list[Method]:
        return [method for method in self.methods if method.loss]

    @property
    def prediction_files(self) -> dict[str, Path]:
        """The path of each table of external predictions, by method name."""
        return {method.name: method.predictions for method in self.methods if method.predictions}

    @property
    def feature_sets(self) -> list[FeatureSet]:
        """The distinct feature sets that the methods read."""
        methods = [method for method in self.methods if method.loss or method.ranker]
        return list(dict.fromkeys(feature_set for method in methods for feature_set in method.input_feature_sets))

    @property
    def rankers(self) -> list[str]:
        """The pretrained rankers that methods use, for a warm start or zero-shot."""
        return sorted({name for method in self.methods for name in (method.start_from, method.ranker) if name})

    def get_method_names_using_ranker(self, ranker: str) -> dict[str, list[str]]:
        """Return the names of the methods that use `ranker` zero-shot (`applying`) or as a warm start (`starting`)."""
        return {
            "applying": [method.name for method in self.methods if method.ranker == ranker],
            "starting": [method.name for method in self.methods if method.start_from == ranker],
        }

    @property
    def needs_audio(self) -> bool:
        return any(feature_set.table is None for feature_set in self.feature_sets)

    def check_runnable(self) -> None:
        """Raise `ValueError` if the study lacks train or test data, overwrites its input or has too many jobs.

        This is not a validator, because a job's subset of a study has defaults in place of the other keys.
        """
        uses = {corpus.use for corpus in self.corpora}
        if uses == {"train"}:
            raise ValueError("corpora: every corpus has `use: train`. Set `use: test` or `use: all` on one.")
        if uses == {"test"} and self.trained_methods:
            raise ValueError("corpora: every corpus has `use: test`. Set `use: train` or `use: all` on one.")
        output_ranker = str((ResultPaths(self.study).study_directory / "ranker").resolve())
        if output_ranker in self.rankers:
            raise ValueError(
                f"methods: {output_ranker} is this study's own ranker, which the run would replace. Name a copy of "
                "that directory, or give this study another name with `study`."
            )
        if self.retrieve and not self.trained_methods:
            raise ValueError("retrieve: this study trains no ranker. Add a method with a `loss`, or use `qapref rank`.")
        job_count = len(self.folds) * sum(len(self.get_seeds(method)) for method in self.trained_methods)
        if job_count > MAX_TRAINING_JOBS:
            raise ValueError(
                f"seeds × folds × methods makes {job_count:,} training jobs, and the limit is {MAX_TRAINING_JOBS:,}. "
                "Lower `seeds` or `folds`, or divide the study."
            )

    def check_training_keys_used(self, raw_training: Mapping[str, Any]) -> None:
        """Raise `ValueError` for a key of the file's `raw_training` that has no effect, unless it is the default."""
        defaults = Training.model_validate(PRESETS.get(self.preset or "", DEFAULT_PRESET)["training"])
        for key, value in raw_training.items():
            is_sweep, parsed_value = isinstance(value, list), getattr(self.training, key)
            if key == "device" or value is None or (not is_sweep and parsed_value == getattr(defaults, key)):
                continue
            methods_using_key = [method for method in self.trained_methods if key in method.training_keys]
            if not methods_using_key:
                raise ValueError(
                    f"training: no method uses `{key}`. Remove it, or add a method "
                    f"with {describe_settings_that_use_key(key)}."
                )
            if is_sweep:
                is_applied = any(method.sweep and key in method.sweep.values for method in methods_using_key)
            else:
                is_applied = any(getattr(method.training, key) == parsed_value for method in methods_using_key)
            if not is_applied:
                raise ValueError(
                    f"training: `{key}` has no effect, because every method that takes it has another value, of its "
                    "own or from its `start_from`. Remove the key here, or from those methods."
                )

    def get_ensemble_members(self, method: Method) -> list[Method]:
        """Return the methods that `method` averages, or `[method]` if it is not an ensemble."""
        return [member for member in self.methods if member.name in (method.average_of or (method.name,))]

    def get_seeds(self, method: Method) -> range:
        """Return the seeds for which a separate model of `method` is trained."""
        return range(self.seeds if method.depends_on_seed else 1)


Section.study_keys = tuple(Study.model_fields)
