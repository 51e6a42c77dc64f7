"""How a Python loop becomes machine code, once, and stays so between processes."""

import hashlib
import inspect
import os
import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, update_wrapper
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps
from numpy.typing import NDArray

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

#: Marks an argument that the kernel writes to. Every other array is read-only.
Out = Annotated[NDArray[Any], "written"]

# Sums may be reordered and fused, so that they vectorise. NaN and infinity keep their meaning.
# Kernels allocate nothing, so views need no reference counts.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "_nrt": False}
_INTERNAL = {**_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

if numba.config.DISABLE_JIT:
    raise RuntimeError(
        "steepest's loops work on raw memory, so they must be compiled. Unset NUMBA_DISABLE_JIT."
    )

if hasattr(os, "register_at_fork"):  # Or a child could inherit the lock from a compiling thread.
    os.register_at_fork(
        before=global_compiler_lock._lock.acquire,
        after_in_parent=global_compiler_lock._lock.release,
        after_in_child=global_compiler_lock._lock.release,
    )


def helper(function: F) -> F:
    """A function for kernels to call, merged into each caller."""
    return cast(F, numba.njit(function, forceinline=True, **_INTERNAL))


def ordered_helper(function: F) -> F:
    """A helper whose arithmetic must happen in the order written."""
    return cast(
        F, numba.njit(function, forceinline=True, **{**_INTERNAL, "fastmath": {"contract"}})
    )


class Kernel(Generic[P, T]):
    """A function compiled for each type of its first argument; the other types never vary.

    Each version has a cache file to itself, named by the source of all kernels. So an edited
    helper leaves no stale code, and processes that fill the cache at once write the same thing.
    `parts` replace the global names that the function calls, where a closure would miss the cache.
    """

    def __init__(self, function: Callable[P, T], **parts: Any) -> None:
        update_wrapper(self, function)
        self._function = cast(FunctionType, function)
        self._parts = parts
        self._versions: dict[tuple[Any, ...], Callable[P, T]] = {}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        first: Any = args[0]
        key = tuple(part.dtype for part in first) if isinstance(first, tuple) else (first.dtype,)
        if (version := self._versions.get(key)) is None:
            version = self._versions[key] = self._compile(key, args)
        return version(*args, **kwargs)

    def _compile(self, key: tuple[Any, ...], args: tuple[Any, ...]) -> Callable[P, T]:
        parameters = inspect.signature(self._function).parameters.values()
        signature = tuple(
            numba.typeof(value) if parameter.annotation is Out else _read_only(numba.typeof(value))
            for parameter, value in zip(parameters, args, strict=True)
        )
        function = FunctionType(self._function.__code__, self._function.__globals__ | self._parts)
        parts = [part.py_func for part in self._parts.values()]
        sources = [_own_source(), *(p.__qualname__ + inspect.getsource(p) for p in parts)]
        digest = hashlib.sha256("".join(sources).encode()).hexdigest()[:10]
        function.__qualname__ = "_".join([function.__name__, *map(str, key), digest])
        version = numba.njit(function, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
        try:
            version._cache = _ForgivingCache(function)
            _announcer.remark = "once"
        except (RuntimeError, OSError):
            _announcer.remark = "in each process, until NUMBA_CACHE_DIR names a writable folder"
        with event.install_listener("numba:compile", _announcer):
            version.compile(signature)
        version.disable_compile()
        return cast(Callable[P, T], version)


class _ForgivingCache(FunctionCache):  # type: ignore[misc]
    """A damaged file is a miss, and code that cannot be written is compiled again next time."""

    _cache_file: Any

    def __init__(self, function: FunctionType) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(self._cache_file)

    def load_overload(self, *args: Any) -> Any:
        try:
            # The public method first imports all of Numba's compiler, which takes a third of a
            # command's start-up. Code that allocates nothing needs none of it.
            return self._load_overload(*args)
        except Exception:  # Unpickling what is damaged can raise anything.
            with suppress(OSError):
                self.flush()  # Or saving would trip over the same index.
            return None

    def save_overload(self, *args: Any) -> None:
        with suppress(Exception):
            super().save_overload(*args)


class _CheckedFiles:
    """Numba's files, with the key and a checksum stored beside the machine code.

    LLVM aborts on damaged code. And Numba numbers its files without a lock, so two kinds of
    processor that fill one cache at once can each find the other's code under their own key.
    """

    def __init__(self, files: Any) -> None:
        self._files = files
        self.flush = files.flush

    def save(self, key: Any, code: Any) -> None:
        pickled = dumps(code)
        self._files.save(key, (key, zlib.crc32(pickled), pickled))

    def load(self, key: Any) -> Any:
        if (entry := self._files.load(key)) is None:
            return None
        stored_key, checksum, pickled = entry
        is_sound = stored_key == key and zlib.crc32(pickled) == checksum
        return pickle.loads(pickled) if is_sound else None


def _read_only(kind: Any) -> Any:
    if isinstance(kind, numba.types.BaseTuple):
        return numba.types.Tuple([_read_only(part) for part in kind])
    return kind.copy(readonly=True) if isinstance(kind, numba.types.Array) else kind


@cache
def _own_source() -> str:
    return "".join(file.read_text("utf-8") for file in sorted(Path(__file__).parent.glob("*.py")))


class _Announcer(event.Listener):  # type: ignore[misc]
    """Says what the wait is for, the first time that this process has to compile."""

    remark = ""
    said = False

    def on_start(self, _: object) -> None:
        if not self.said:
            self.said = True
            print(f"steepest: compiling for this machine ({self.remark})...", file=sys.stderr)

    def on_end(self, _: object) -> None:
        pass


_announcer = _Announcer()
