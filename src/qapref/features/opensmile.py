"""openSMILE's functionals and frames: the values of `opensmile.Smile.process_signal`, without most of its set-up."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import opensmile
from opensmile.core.config import config
from opensmile.core.lib import OpenSMILE

from qapref.audio.loading import SAMPLE_RATE
from qapref.errors import QaprefError

SMILE_FEATURE_SETS = {
    "is13": opensmile.FeatureSet.IS13,
    "compare2016": opensmile.FeatureSet.ComParE_2016,
    "egemaps": opensmile.FeatureSet.eGeMAPSv02,
}
_CONFIG_DIRECTORY = Path(opensmile.__file__).parent / "core" / config.CONFIG_ROOT
_FAST_SINK_PATH = Path(__file__).with_name("smile_sink.conf.inc")
_DESCRIPTOR_LEVELS = {"is13": "lld;lld_de", "compare2016": "lld;lld_de", "egemaps": "lld"}
_SOURCE = config.EXTERNAL_SOURCE_COMPONENT
_SINK = config.EXTERNAL_OUTPUT_COMPONENT


class SmileExtractor:
    """Extracts the functionals of the openSMILE feature set `set_name`, as one vector per clip.

    Each clip gets a new engine, so no state carries over from the previous clip; a reset would save no time.
    """

    def __init__(self, set_name: str) -> None:
        self._set_name = set_name
        self._config_directory = _CONFIG_DIRECTORY
        self._fast_sink_path = _FAST_SINK_PATH
        if not f"{_CONFIG_DIRECTORY}{_FAST_SINK_PATH}".isascii():  # opensmile cannot open paths like /home/zoë
            self._temporary_directory = TemporaryDirectory()
            self._config_directory = Path(
                shutil.copytree(_CONFIG_DIRECTORY, Path(self._temporary_directory.name, "config"))
            )
            self._fast_sink_path = Path(shutil.copy(_FAST_SINK_PATH, self._temporary_directory.name))
        with self._open_engine(**self._get_sink_options()) as engine:
            width = engine.external_sink_get_num_elements(_SINK)
            self.names: list[str] = [engine.external_sink_get_element_name(_SINK, index) for index in range(width)]

    def __call__(self, signal: np.ndarray) -> np.ndarray:
        return self._run_opensmile(signal, sink=self._fast_sink_path, elements=f"0-{len(self.names) - 1}")[0]

    def _get_sink_options(self) -> dict[str, object]:
        return {"sink": self._config_directory / config.EXTERNAL_OUTPUT_SINGLE_CONFIG}

    def _run_opensmile(self, signal: np.ndarray, **sink_options: object) -> list[np.ndarray]:
        """Run a new engine on `signal`, and return the rows that its sink receives."""
        rows: list[np.ndarray] = []
        with self._open_engine(**sink_options) as engine:
            engine.external_sink_set_callback(_SINK, lambda row: rows.append(row.copy()))
            engine.external_audio_source_write_data(_SOURCE, (signal * 32768).astype(np.int16).tobytes())
            engine.external_audio_source_set_eoi(_SOURCE)
            engine.run()
        if not rows:
            raise QaprefError(
                f"openSMILE finds no frame in {len(signal) / SAMPLE_RATE:.3f} s of audio. Give a longer clip."
            )
        return rows

    @contextmanager
    def _open_engine(self, **options: object) -> Iterator[OpenSMILE]:
        options |= {"source": self._config_directory / config.EXTERNAL_INPUT_CONFIG, "sampleRate": SAMPLE_RATE}
        engine = OpenSMILE()
        try:
            engine.initialize(
                str(self._config_directory / f"{SMILE_FEATURE_SETS[self._set_name].value}{config.CONFIG_EXT}"), options
            )
            yield engine
        finally:
            engine.free()


class SmileFrameExtractor(SmileExtractor):
    """Extracts a set's low-level descriptors every 10 ms: 25 for eGeMAPS, and for the others 65 and their deltas."""

    def __call__(self, signal: np.ndarray) -> np.ndarray:
        return np.array(self._run_opensmile(signal, **self._get_sink_options()))

    def _get_sink_options(self) -> dict[str, object]:
        return super()._get_sink_options() | {"sinkLevel": _DESCRIPTOR_LEVELS[self._set_name]}
