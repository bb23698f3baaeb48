import importlib
import sys
import textwrap

import pytest

import pt2bench


@pytest.fixture
def quickly():
    """`pt2bench.compare` with the least measuring. It returns each entry's row."""

    def compare(entries, inputs, **options):
        usual = {"preset": "smoke", "processes": 2, "threads": 1}
        result = pt2bench.compare(entries, inputs, **usual | options)
        return {row.variant: row for row in result.run.rows}

    return compare


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Write a module of the user's, in a folder that only this process has on its path."""
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def write_and_import(name, source):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        names.append(name)
        return importlib.import_module(name)

    yield write_and_import
    for name in names:
        sys.modules.pop(name, None)
