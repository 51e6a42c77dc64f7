"""What a learning rate is doing to a run, read from its path."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..base.arrays import Array
from .result import Outlook, Regime, Status, Step

#: Descends from a point with a method that uses curvature, and says where and how that ended.
LookAhead = Callable[[Array], tuple[Array, Status | None]]

#: So many of the last points show a zigzag, a blow-up and where the optimum lies.
WINDOW = 12
# The pace is read from the last three of this many stretches of a run. A stretch should hold a
# whole swing of a rule with momentum, and need be no longer than that.
_PARTS, _LONGEST_STRETCH = 5, 100
# Measures of a steady pace agree to this factor.
_STEADY = 2.5
# Shares of the way travelled. Within the first a run looks settled; within the second, close.
_SETTLED, _CLOSE = 1e-3, 0.5
# An unstable direction grows by one factor at every step. Measured ones differ by less than this.
_SAME_GROWTH = 0.02
_LASTING = 0.98  # Growth that keeps less than this share from one step to the next is fading.
# An estimate of the optimum may leave this share of the gradient unexplained, and may move by this
# share of the distance that the run itself has moved.
_UNEXPLAINED, _DRIFT = 1e-3, 0.25
_RESOLUTION = 1e-9  # A relative change of a gradient or a swing under this is rounding.


class Trend:
    """The end of a run at a set rate.

    Args:
        recent: Its last steps.
        path: Its points from the start, evenly thinned if they are many.
        losses: The loss at each of those.
    """

    def __init__(self, recent: Sequence[Step], path: Array, losses: Array) -> None:
        self._path, self._path_losses, self._steps = path, losses, recent[-1].number
        self._start_loss = losses[0]
        self._points = np.array([step.theta for step in recent])
        self._gradients = np.array([step.gradient for step in recent])
        self._losses = np.array([step.loss for step in recent])
        self._moves = np.diff(self._points, axis=0)
        self._travel = float(np.linalg.norm(path[-1] - path[0]))

    def diverges(self) -> bool:
        """Whether the loss climbs ever faster past its start, or the swings grow steadily."""
        rises, excess = np.diff(self._losses), self._losses[-1] - self._start_loss
        # A few noisy steps may climb by chance.
        telling = excess > (0 if len(self._losses) == WINDOW else abs(self._start_loss))
        if telling and len(rises) > 2 and (rises > 0).all() and _lasts(rises[1:] / rises[:-1]):
            return True
        moves = self._moves[-WINDOW // 2 :]
        if len(moves) < WINDOW // 2:
            return False
        factors = -(moves[1:] * moves[:-1]).sum(axis=1) / (moves[:-1] ** 2).sum(axis=1)
        steady = factors.min() > 1 + np.ptp(factors) and np.ptp(factors) < _SAME_GROWTH
        return bool(steady) and _lasts(factors)

    def outlook(self, tol: float, gap: float | None, look_ahead: LookAhead | None) -> Outlook:
        """Where the run is heading. `tol` limits the gap if there is one, or else the distance.

        The path spans few directions, and may hide a long valley or a way down. So unless the loss
        is convex, `look_ahead` must bear out what the path suggests.
        """
        regime, optimum = self._regime(), self._optimum()
        if optimum is None:
            endless = look_ahead and self._speeds_up() and look_ahead(self._points[-1])[1]
            return Outlook(Regime.FALLING if endless is Status.UNBOUNDED else regime)
        # Swings across a curved valley say nothing of how far along it the minimum is.
        if regime is Regime.HOVERING and gap is None:
            return Outlook(regime)
        distance = float(np.linalg.norm(self._points[-1] - optimum))
        if look_ahead:
            reached, status = look_ahead(optimum)
            is_near = np.linalg.norm(reached - optimum) <= _DRIFT * distance
            if not (is_near and status is Status.CONVERGED):
                return Outlook(Regime.SADDLE if is_near and status is Status.SADDLE else regime)
        steps = self._steps_to_go(optimum, tol, gap)
        soon = steps is not None and steps <= self._steps
        if soon or (distance <= _SETTLED * self._travel and regime is not Regime.HOVERING):
            regime = Regime.CLOSING
        return Outlook(regime, distance, steps)

    def _regime(self) -> Regime:
        """What the last steps look like."""
        reversals = ((self._moves[1:] * self._moves[:-1]).sum(axis=1) < 0).sum()
        rises = (np.diff(self._losses) > 0).sum()
        if reversals + rises <= len(self._moves) / 3:
            return Regime.SLOW
        swing = float(np.linalg.norm(np.ptp(self._points, axis=0)))
        lengths = self._stretches(np.diff(self._path, axis=0))
        lasting = len(self._path) > 3 * WINDOW and lengths[-1] > lengths[0] / math.sqrt(_STEADY)
        if lasting and self._advances(swing):
            return Regime.SLOW
        if lasting and swing <= _CLOSE * self._travel and self._losses[-1] < self._start_loss:
            return Regime.HOVERING
        # A zigzag too small to see is not what holds a run back.
        return Regime.SLOW if swing <= _SETTLED * self._travel else Regime.OSCILLATING

    def _speeds_up(self) -> bool:
        """Whether every step goes downhill, and the slope along it is steeper at its end."""
        curvatures = (np.diff(self._gradients, axis=0) * self._moves).sum(axis=1)
        return bool((np.diff(self._losses) < 0).all() and curvatures[-1] < 0)

    def _advances(self, swing: float) -> bool:
        """Whether the middle of the swings goes steadily down, and far enough to matter."""
        window = np.hanning(self._stretch)  # A plain mean would keep a part of the last swing.
        middles, losses = (
            np.diff(window @ values[-3 * window.size :].reshape(3, window.size, -1), axis=0)
            for values in (self._path, self._path_losses)
        )
        earlier, later = middles / window.sum()
        advance = np.linalg.norm(later)
        # Noise moves the middle too. A move within the swings counts only if its pace is steady.
        if np.linalg.norm(later - earlier) < _DRIFT * advance:
            advance *= len(self._path) / self._stretch
        return bool(earlier @ later > 0 and (losses < 0).all() and advance > swing)

    def _optimum(self) -> Array | None:
        """Where the last steps put the optimum, if their two halves agree.

        On exp(x) they do not: the estimate runs ahead as fast as the run follows it.
        """
        half = len(self._points) // 2
        if half < 3:
            return None
        earlier = _extrapolate(self._points[:half], self._gradients[:half])
        later = _extrapolate(self._points[half:], self._gradients[half:])
        moved = np.linalg.norm(self._moves[half - 1 :], axis=1).sum()
        return later if np.linalg.norm(later - earlier) < _DRIFT * moved else None

    def _steps_to_go(self, optimum: Array, tol: float, gap: float | None) -> int | None:
        """A forecast, if the distance shrinks steadily and the moves shrink with it."""
        distances = self._stretches(self._path - optimum)
        lengths = self._stretches(np.diff(self._path, axis=0))
        earlier, fall = -np.diff(np.log(distances))
        slowest = min(earlier, *-np.diff(np.log(lengths)))
        if not 0 < fall < _STEADY * slowest:
            return None
        if gap is None:
            # From the root mean square of the last stretch to the size of the swings at its end.
            fading = np.exp(fall * np.arange(self._stretch) / self._stretch)
            distance = distances[-1] / np.sqrt(np.mean(fading**2))
            size = max(np.abs(optimum).max(), min(self._travel, 1.0))
            excess = distance / (tol * size)
        else:
            excess = np.sqrt(np.divide(gap, tol))  # A gap is a distance squared.
        steps = np.log(excess) / fall * self._stretch * self._steps / (len(self._path) - 1)
        return max(1, int(float(f"{steps:.2g}"))) if math.isfinite(steps) else None

    @property
    def _stretch(self) -> int:
        return min(len(self._path) // _PARTS, _LONGEST_STRETCH)

    def _stretches(self, vectors: Array) -> Array:
        """The root mean square length of some vectors over each of the last three stretches."""
        if not self._stretch:
            return np.full(3, np.nan)
        squares = (vectors[-3 * self._stretch :] ** 2).sum(axis=1)
        lengths: Array = np.sqrt(squares.reshape(3, -1).mean(axis=1))
        return lengths


def _lasts(factors: Array) -> bool:
    """Whether growth by these factors goes on. That of a swing fades before it turns."""
    return bool(factors.min() > 1 + _RESOLUTION and factors[-1] - 1 > _LASTING * (factors[-2] - 1))


def _extrapolate(points: Array, gradients: Array) -> Array:
    """The blend of some points at which the same blend of gradients vanishes, or else NaN.

    This is the secant method in many variables (Anderson, 1965), and exact on a quadratic.
    """
    moves = np.diff(points, axis=0)
    # A variable that a bound holds keeps its gradient at the optimum.
    slopes = gradients[:, moves.any(axis=0)]
    changes = np.diff(slopes, axis=0).T
    if changes.size and np.isfinite(changes).all():
        weights = np.linalg.lstsq(changes, -slopes[-1], rcond=_RESOLUTION)[0]
        left = np.linalg.norm(slopes[-1] + changes @ weights)
        step = weights @ moves
        # A step uphill leads to a ridge, where the gradient vanishes too.
        if left <= _UNEXPLAINED * np.linalg.norm(slopes[-1]) and step @ gradients[-1] <= 0:
            optimum: Array = points[-1] + step
            return optimum
    return np.full(points.shape[1], np.nan)
