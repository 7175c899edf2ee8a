import sys

import pytest
from verified_pool.model.cli import main


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `verified-pool` in an empty directory, and gives its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(*arguments, sources=None):
        try:
            status = main(arguments, sources=sources)
        except SystemExit as exit:
            status = exit.code
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    yield run
    for name, module in list(sys.modules.items()):  # the next test may write other files of the same names
        if str(tmp_path) in str(getattr(module, "__file__", "")):
            del sys.modules[name]
