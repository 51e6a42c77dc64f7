"""Run tasks on this machine's cores, with results in a fixed order."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

S = TypeVar("S")
T = TypeVar("T")


def ordered_map(task: Callable[[S], T], items: Iterable[S], threads: int) -> Iterator[T]:
    """Like `map`, on threads. Few items are in flight, so memory is bounded and Ctrl-C is quick.

    The threads end with the pass, which leaves nothing behind for a fork to break.
    """
    if threads == 1:
        yield from map(task, items)
        return
    pool, interrupted = ThreadPoolExecutor(threads), False
    pending: deque[Future[T]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(task, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except KeyboardInterrupt:
        interrupted = True  # A task that is under way may be long, and nobody wants its result.
        raise
    finally:
        pool.shutdown(wait=not interrupted, cancel_futures=True)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  SciPy loads a BLAS of its own, which must be seen too.

    return ThreadpoolController().select(user_api="blas")


@cache
def _cores(process: int) -> int:
    return int(cpu_count())


class _BlasLease:
    """Holds BLAS to one thread while any fit runs, and restores it after the last.

    Our threads call BLAS a block at a time. Its own threads would compete with them, and would
    make the last digits depend on their number.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.before: list[int] = []

    def acquire(self) -> None:
        with self.lock:
            if not self.holders:
                self.before = [library.num_threads for library in _blas().lib_controllers]
                self._set([1] * len(self.before))
            self.holders += 1

    def release(self) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders:
                self._set(self.before)

    def after_fork(self) -> None:
        if self.holders:
            self._set(self.before)
        self.lock, self.holders = threading.Lock(), 0

    def _set(self, counts: list[int]) -> None:
        for library, threads in zip(_blas().lib_controllers, counts, strict=True):
            library.set_num_threads(threads)
            # From threadpoolctl 3.8, other threads could set no limit until this is called.
            getattr(library, "clear_controlling_thread", lambda: None)()


_lease = _BlasLease()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lease.after_fork)


@contextmanager
def own_threads(n_jobs: int | None) -> Iterator[int]:
    """Take over from BLAS's threads, and yield how many of our own to use."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    _lease.acquire()
    try:
        cores = _cores(os.getpid())
        if n_jobs is None:
            # joblib's workers and threadpoolctl both make their limits known through BLAS.
            asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
            yield max(1, min(cores, *_lease.before, int(asked) if asked.isdecimal() else cores))
        else:
            yield n_jobs if n_jobs > 0 else max(1, cores + 1 + n_jobs)
    finally:
        _lease.release()
