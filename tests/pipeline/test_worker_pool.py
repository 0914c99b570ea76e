import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from qapref.pipeline.worker_pool import WorkerPool


@pytest.fixture
def run_job(tmp_path):
    """A function that runs `code` as a job, and returns the ID of its worker process."""
    pool = WorkerPool()

    def run_job(code="", job_type="a", **environment):
        (tmp_path / "job.py").write_text(
            f"import os\n{code}\nopen({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid()))"
        )
        pool.run_script(tmp_path / "job.py", None, job_type=job_type, environment=environment)
        return int((tmp_path / "pid").read_text())

    yield run_job
    pool.close()
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_jobs_share_a_process_only_in_the_same_environment_and_share_no_globals(run_job):
    first_pid = run_job("variable = 1")
    assert run_job("assert 'variable' not in globals()", "b") == first_pid
    assert run_job("assert os.environ['GPU'] == '1'", GPU="1") != first_pid and not psutil.pid_exists(first_pid)


@pytest.mark.parametrize(
    ("code", "status"), [("raise SystemExit(3)", 3), ("raise EOFError", 1), ("os.kill(os.getpid(), 9)", -9)]
)
def test_a_failed_or_killed_job_does_not_affect_the_next(run_job, code, status):
    first_pid = run_job()
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run_job(code)
    assert failure.value.returncode == status and run_job() != first_pid


def test_a_process_that_holds_much_memory_serves_only_its_own_job_type(run_job):
    first_pid = run_job("os.retained = b'x' * 710_000_000")
    assert run_job() == first_pid and run_job(job_type="b") != first_pid and not psutil.pid_exists(first_pid)


def test_a_large_job_evicts_idle_workers(tmp_path):
    pool, script, pid_directory = WorkerPool(), tmp_path / "job.py", tmp_path / "started"
    pid_directory.mkdir()
    script.write_text(
        f"import os, time\nopen(f'{pid_directory}/{{os.getpid()}}', 'w').close()\n"
        f"while len(os.listdir('{pid_directory}')) < 3: time.sleep(0.01)"
    )
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda _: pool.run_script(script, None, job_type="a", environment={}), range(3)))
    for mem_mb, expected_count in ((1000, 3), (10_000, 1)):
        pool.run_script(script, None, job_type="b", environment={}, mem_mb=mem_mb)
        assert sum(psutil.pid_exists(int(path.name)) for path in pid_directory.iterdir()) == expected_count
    pool.close()
