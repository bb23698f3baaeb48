import pytest

from repositories import make_repository, stand_in_for_gh


@pytest.fixture
def repo(tmp_path, monkeypatch):
    # Python's bytecode cache would miss an edit of equal size in the same second.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return make_repository(tmp_path / "repo")


@pytest.fixture
def issues(tmp_path, monkeypatch):
    return stand_in_for_gh(tmp_path, monkeypatch)
