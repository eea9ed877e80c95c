import os
import subprocess
import sys
from pathlib import Path

import pytest

import neurula as nr


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["cpu", "gpu"])
def backend(request):
    try:
        nr.Agents(nr.Network(1, [nr.Linear(1)]), 1, backend=request.param)
    except OSError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
    return request.param


@pytest.fixture
def python():
    """Starts an interpreter that can import the tests' environments."""
    started = []

    def start(*arguments, **options):
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)} | options.pop("env", {})
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, *arguments], env=environment, **streams, **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
