import importlib.util
import itertools
import sys
import textwrap

import pytest

_numbers = itertools.count()


@pytest.fixture
def load_module(tmp_path, monkeypatch):
    """Imports source text as a module."""

    def load_module(text):
        name = f"subject_{next(_numbers)}"
        file = tmp_path / f"{name}.py"
        file.write_text(textwrap.dedent(text))
        spec = importlib.util.spec_from_file_location(name, file)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
        return module

    return load_module
