"""Whatever happens to the cache of compiled code, it costs a compilation and nothing more."""

import errno

import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

from steepest.kernels.compiler import Kernel


def total(values):
    result = 0.0
    for value in values:
        result += value
    return result


def compiles():
    """Whether a new kernel has to be compiled, as in a new process. It must give the right sum."""
    kernel = Kernel(total)
    assert kernel(np.arange(5.0)) == 10
    (version,) = kernel._versions.values()
    return not version.stats.cache_hits


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


DAMAGES = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "zeroed in part": lambda content: content[:60] + bytes(400) + content[460:],
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_file_is_made_again(cache, pattern, damage):
    assert compiles()
    (file,) = cache.rglob(pattern)
    file.write_bytes(DAMAGES[damage](file.read_bytes()))
    assert compiles()
    assert not compiles()


@pytest.mark.usefixtures("cache")
@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EACCES])
def test_a_cache_that_cannot_be_written(monkeypatch, code):
    def fail(*_):
        raise OSError(code, "cannot write")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", fail)
    assert compiles()
    assert compiles()
