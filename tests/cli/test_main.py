import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from qapref.cli.main import app, main


def test_version_option_prints_the_version():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"qapref {version('qapref')}\n"


def test_the_help_of_run_names_the_usual_options():
    assert "  --cores N  " in CliRunner().invoke(app, ["run", "--help"]).stdout


def test_a_failure_comes_last_in_a_log_of_both_streams(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    command = [sys.executable, "-m", "qapref", "check", "absent.yaml"]
    result = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert [line.split(":")[0] for line in result.stdout.splitlines()] == ["error", "qapref"]


@pytest.mark.parametrize("command", ["run", "batch"])
def test_a_posix_command_on_windows_stops_with_a_pointer_to_wsl(monkeypatch, capsys, command):
    monkeypatch.setattr("platform.system", lambda: "Windows")
    monkeypatch.setattr("sys.argv", ["qapref", command, "absent"])
    with pytest.raises(SystemExit, match="1"):
        main()
    assert "wsl --install" in capsys.readouterr().err
    assert CliRunner().invoke(app, ["pairs", "--help"]).exit_code == 0
