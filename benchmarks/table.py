"""Timing, and the rows that every benchmark returns."""

import time

COLUMNS = ("work", "ours", "peer", "ratio", "target", "met")


def row(*cells):
    return dict(zip(COLUMNS, cells, strict=True))


def markdown(rows):
    marks = {True: "yes", False: "**no**", None: ""}
    cells = [[*(str(r[name]) for name in COLUMNS[:-1]), marks[r["met"]]] for r in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in [COLUMNS, ["---"] * 6, *cells])


def fastest(work, seconds=2.0, least=2):
    """The shortest of several runs, which is the one least disturbed by the rest of the machine."""
    times = []
    while len(times) < least or sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1000 * seconds:.3g} ms"
