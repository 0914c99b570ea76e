"""A mock of the Slurm command that its first argument names. Its state is in the directory $MOCK_SLURM."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

COMMANDS = ("sbatch", "srun", "squeue", "sacct", "sacctmgr", "scontrol", "sinfo", "scancel")


def install_mock_slurm(directory, monkeypatch, *, accounting, runs_jobs, min_job_age=300, failing_query_count=0):
    """Put mock Slurm commands in `directory` and on PATH. Return a function that lists the calls of a command.

    Unless `runs_jobs`, every job fails. So do the first `failing_query_count` status queries after a job has ended.
    """
    (directory / "cluster_settings").write_text(json.dumps([accounting, runs_jobs, min_job_age, failing_query_count]))
    for name in COMMANDS:
        (directory / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{__file__}" {name} "$@"\n')
        (directory / name).chmod(0o755)
    monkeypatch.setenv("MOCK_SLURM", str(directory))
    monkeypatch.setenv("PATH", f"{directory}:{os.environ['PATH']}")
    return lambda command: [
        " ".join(arguments) for name, *arguments in _read_json_lines(directory / "calls") if name == command
    ]


def _read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def _append_json_line(path, *values):
    with path.open("a") as file:
        print(json.dumps(values), file=file)


def main(directory, command, *arguments):
    """Record the call of `command` with `arguments` in `directory`, and emulate it."""
    accounting, runs_jobs, min_job_age, failing_query_count = json.loads((directory / "cluster_settings").read_text())
    _append_json_line(directory / "calls", command, *arguments)
    if command == "sbatch":
        job_id = os.getpid()
        print(job_id, flush=True)
        script = next(argument for argument in arguments if argument.startswith("--wrap=")).removeprefix("--wrap=")
        with (directory / f"{job_id}.log").open("w") as log:
            failed = not runs_jobs or subprocess.call(script, shell=True, stdout=log, stderr=log)
        _append_json_line(directory / "finished_jobs", job_id, "FAILED" if failed else "COMPLETED", time.time())
    elif command == "srun":
        program_index = [argument.startswith("-") for argument in arguments].index(False)
        os.execvp(arguments[program_index], arguments[program_index:])
    elif command in ("sacct", "sacctmgr") and not accounting:
        sys.exit("Slurm accounting storage is disabled")
    elif command in ("sacct", "squeue"):
        if (
            _read_json_lines(directory / "finished_jobs")
            and len(_read_json_lines(directory / "failed_queries")) < failing_query_count
        ):
            _append_json_line(directory / "failed_queries", command)
            sys.exit("Socket timed out on send/recv operation")
        for job_id, state, end_time in _read_json_lines(directory / "finished_jobs"):
            if command == "sacct" or time.time() - end_time < min_job_age:
                print(f"{job_id}|{state}")
    elif command == "scontrol":
        print(f"MinJobAge = {min_job_age} sec\nMaxArraySize = 1001")
    elif command == "sinfo":
        print("main*")


if __name__ == "__main__":
    main(Path(os.environ["MOCK_SLURM"]), *sys.argv[1:])
