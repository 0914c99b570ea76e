import subprocess
import sys

import pytest
from support.study_runner import TINY_STUDY, write_study_command


@pytest.mark.parametrize(
    ("modification", "expected_message"),
    [
        ("snakemake.__version__ = '9.28.0'", "Snakemake 9.28.0 is not supported"),
        ("del snakemake.dag.DAG.update_needrun", "it has no DAG.update_needrun"),
        ("del snakemake.jobs.Job.output_mintime", "it has no Job.output_mintime"),
    ],
)
def test_an_unsupported_snakemake_is_rejected_with_a_remedy(tmp_path, modification, expected_message):
    code = f"import snakemake.api; {modification}; from qapref.cli.main import main; main()"
    arguments = write_study_command(tmp_path, TINY_STUDY, "-n")[3:]
    result = subprocess.run([sys.executable, "-c", code, *arguments], cwd=tmp_path, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode and expected_message in line and "pip install 'snakemake==9.27.*'" in line
