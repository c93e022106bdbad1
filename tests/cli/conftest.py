import json

import pytest

from feedline.cli.main import main


@pytest.fixture
def run(capsys, monkeypatch):
    """Runs the command, checks its exit code, and returns what it printed."""
    monkeypatch.setenv("COLUMNS", "80")

    def run(*arguments, status=0):
        code, printed = main(list(map(str, arguments))), capsys.readouterr()
        assert code == status, printed
        lines = list(map(json.loads, printed.out.splitlines())) if "--json" in arguments else None
        return printed.out + printed.err if lines is None else lines

    return run
