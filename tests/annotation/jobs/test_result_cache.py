import pytest

from annotation.jobs.result_cache import hash_package_sources


def test_hash_changes_with_source_in_subpackage(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    path = tmp_path / "hashed_package/nested/formula.py"
    path.parent.mkdir(parents=True)
    path.write_text("ALPHA = 1")
    original_hash = hash_package_sources(["hashed_package"])
    path.write_text("ALPHA = 2")
    assert hash_package_sources(["hashed_package"]) != original_hash


@pytest.mark.parametrize("name", ["absent_package", "empty_package"])
def test_hash_rejects_missing_package(tmp_path, monkeypatch, name):
    (tmp_path / "empty_package").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModuleNotFoundError, match=name):
        hash_package_sources([name])
