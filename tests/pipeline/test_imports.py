import subprocess
import sys

import pytest

HEAVY_LIBRARIES = "{'torch', 'numpy', 'polars', 'pandas', 'matplotlib'}"


@pytest.mark.parametrize(
    "module", ["qapref", "qapref.cli.main", "qapref.pipeline.job_plan, qapref.pipeline.script_runner"]
)
def test_startup_imports_no_heavy_library(module):
    code = f"import sys, {module}; print({HEAVY_LIBRARIES} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_training_loop_imports_neither_polars_nor_scipy():
    code = "import sys, qapref.training.loop; print({'polars', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
