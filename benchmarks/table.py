"""Timing, and the rows that every benchmark returns."""

import time
from statistics import median

COLUMNS = ("work", "ours", "peer", "ratio")
#: Every contestant is run this many times, and its median counts.
RUNS = 3


def row(work, ours, peer="", ratio=""):
    return dict(zip(COLUMNS, (work, ours, peer, ratio), strict=True))


def markdown(rows):
    cells = [[str(r[name]) for name in COLUMNS] for r in rows]
    rule = ["---"] * len(COLUMNS)
    return "\n".join(f"| {' | '.join(line)} |" for line in [COLUMNS, rule, *cells])


def once(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def timed(work, runs=RUNS):
    """The median of some runs, in seconds."""
    return median(once(work) for _ in range(runs))


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1000 * seconds:.3g} ms"
