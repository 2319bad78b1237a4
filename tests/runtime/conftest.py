import pytest

from jaxreg.runtime import cache


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    """Give each test an empty cache, whatever `use_cache` was last called with."""
    directory = tmp_path / "cache"
    monkeypatch.setattr(cache, "_is_overridden", False)
    monkeypatch.setattr(cache, "_override_directory", None)
    monkeypatch.setenv("JAXREG_CACHE", str(directory))
    return directory
