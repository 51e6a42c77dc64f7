"""An independent check of a fit: Newton's method in extended precision, and a linear programme."""

from functools import partial

import numpy as np
from scipy.optimize import linprog

from steepest.objective.losses import LOSSES

LONG = np.longdouble


def row_terms(loss, eta, y, parameter):
    """Each row's loss, its slopes, and a square root of its matrix of second derivatives."""
    if loss in ("softmax", "logistic"):
        scores = eta if loss == "softmax" else np.hstack([0 * eta, eta])
        own = np.eye(scores.shape[1])[y.astype(int)]
        scores = scores - (scores * own).sum(axis=1, keepdims=True)
        value = np.logaddexp.reduce(scores, axis=1)
        p = np.exp(scores - value[:, None])
        slopes = p * (1 - own) - own * (p * (1 - own)).sum(axis=1, keepdims=True)
        if loss == "logistic":
            return value, slopes[:, 1:], np.sqrt(p[:, 0] * p[:, 1])[:, None, None]
        return value, slopes, np.sqrt(p)[:, :, None] * (np.eye(p.shape[1]) - p[:, None])
    eta = eta[:, 0]
    r = eta - y
    if loss == "squared":
        terms = r**2 / 2, r, np.ones_like(r)
    elif loss == "huber":
        slope = r.clip(-parameter, parameter)
        terms = slope * (r - slope / 2), slope, 1.0 * (np.abs(r) <= parameter)
    elif loss == "quantile":
        slope = (r > 0) - LONG(parameter)
        terms = slope * r, slope, 0 * r
    elif loss == "negative_binomial" and parameter:
        size = 1 / LONG(parameter)
        logs = np.log(y + size) - np.logaddexp(
            0, np.array([np.log(size) - eta, eta - np.log(size)])
        )
        counts, (first, second) = np.array([y, size + 0 * y]), np.exp(logs)
        surplus = logs - np.log(np.where(counts > 0, counts, 1))
        value = np.where(counts > 0, counts * (np.expm1(surplus) - surplus), first).sum(axis=0)
        terms = value, (size * first - y * second) / (y + size), first * second / (y + size)
    elif loss in ("poisson", "negative_binomial"):
        surplus = eta - np.log(np.where(y > 0, y, 1))
        value = np.where(y > 0, y * (np.expm1(surplus) - surplus), np.exp(eta))
        terms = value, np.exp(eta) - y, np.exp(eta)
    elif loss == "gamma":
        shortfall = np.log(y) - eta
        terms = np.expm1(shortfall) - shortfall, -np.expm1(shortfall), np.exp(shortfall)
    elif loss == "tweedie":
        a, b = 2 - LONG(parameter), 1 - LONG(parameter)
        surplus = eta - np.log(np.where(y > 0, y, 1))
        value = y**a * (np.expm1(a * surplus) / a - np.expm1(b * surplus) / b)
        rising, falling = np.exp(a * eta), np.where(y > 0, y * np.exp(b * eta), 0)
        terms = np.where(y > 0, value, rising / a), rising - falling, a * rising - b * falling
    elif loss == "binomial":
        logs = -np.logaddexp(0, np.array([-eta, eta]))
        shares, (p, q) = np.array([y, 1 - y]), np.exp(logs)
        surplus = logs - np.log(np.where(shares > 0, shares, 1))
        # Written as two counts, a close fit cancels no digits.
        value = np.where(shares > 0, shares * (np.expm1(surplus) - surplus), (p, q)).sum(axis=0)
        terms = value, (1 - y) * p - y * q, p * q
    return terms[0], terms[1][:, None], np.sqrt(terms[2])[:, None, None]


def orthogonalise(A, least):
    """Gram and Schmidt, twice over. A column is left out if no more than its `least` remains."""
    Q, R = np.zeros((A.shape[1], len(A)), LONG), np.zeros((A.shape[1],) * 2, LONG)
    kept = []
    for j, column in enumerate(np.array(A.T, LONG)):
        k, overlaps = len(kept), 0
        for _ in range(2):
            overlap = Q[:k] @ column
            column, overlaps = column - overlap @ Q[:k], overlaps + overlap
        if (length := np.sqrt(column @ column)) > least[j]:
            Q[k], R[:k, k], R[k, k] = column / length, overlaps, length
            kept.append(j)
    return Q[: len(kept)].T, R[: len(kept), : len(kept)], np.array(kept, int)


def solve_normal(R, target):
    """`x` with `R.T @ R @ x = target`."""
    x = np.array(target, LONG)
    for j in range(len(x)):
        x[j] = (x[j] - R[:j, j] @ x[:j]) / R[j, j]
    for j in reversed(range(len(x))):
        x[j] = (x[j] - R[j, j + 1 :] @ x[j + 1 :]) / R[j, j]
    return x


class Referee:
    """The objective of a fitted model over the rows of a case, in the model's own coefficients."""

    def __init__(self, case, model):
        w = np.ones(len(case.y)) if case.weights is None else case.weights
        counted = w > 0
        self.loss, self.y, self.w = case.loss, case.y[counted].astype(LONG), w[counted] / w.sum()
        self.parameter = case.settings.get("power") or getattr(model, "huber_delta_", None)
        self.parameter = getattr(
            model, "dispersion_", case.settings.get("quantile", self.parameter)
        )
        frame, columns, is_level = case.frame[counted], [], []
        for name in model.coef_names_:
            name, _, level = name.rstrip("]").partition("[")
            columns.append(frame[name].astype(str) == level if level else frame[name])
            is_level.append(bool(level))
        X = np.array(columns, LONG).reshape(len(columns), len(frame)).T
        self.theta = np.column_stack([np.atleast_1d(model.intercept_), np.atleast_2d(model.coef_)])
        self.X = np.column_stack([np.full(len(X), LONG(model.fit_intercept)), X])
        units = self._units(X, np.array(is_level, bool)) if model.standardize is True else 1
        scale = np.append(0, np.ones(X.shape[1]) * units)
        owners = [name.partition("[")[0] for name in model.coef_names_]
        strength = model.alpha_ * np.array(
            [0, *((model.penalty_factor or {}).get(n, 1) for n in owners)]
        )
        self.l1 = strength * model.l1_ratio * scale
        self.l2 = strength * (1 - model.l1_ratio) * scale**2
        endless = (-np.inf, np.inf)
        self.low, self.high = np.transpose(
            [endless, *((model.bounds or {}).get(n, endless) for n in owners)]
        )
        # Columns that copy others to within their precision are collinear, by the manual's account.
        precision = 1e-6 if "float32" in case.kinds else 4e-15
        sizes = np.sqrt((self.X**2).sum(axis=0))
        self._least = precision * sizes
        distinct = orthogonalise(self.X, self._least)[2]
        self.movable = np.isin(np.arange(len(scale)), distinct) | (scale * strength > 0)

    def _units(self, X, is_level):
        share = self.w @ (X != 0)
        deviation = np.sqrt(self.w @ (X - self.w @ X) ** 2)
        among_set = np.sqrt(self.w @ X**2 / np.maximum(share, 1e-300))
        is_constant = np.ptp(X, axis=0) == 0
        return np.where(is_level | is_constant | (share < 0.1 - 1e-10), among_set, deviation)

    def objective(self, theta):
        with np.errstate(all="ignore"):
            values = row_terms(self.loss, self.X @ theta.T, self.y, self.parameter)[0]
        return self.w @ values + (self.l1 * np.abs(theta) + self.l2 * theta**2 / 2).sum()

    def rounding(self):
        """The objective's rise if each predictor is a few roundings off, plus our own error."""
        root = row_terms(self.loss, self.X @ self.theta.T, self.y, self.parameter)[2]
        curvature = np.maximum((root**2).sum(axis=(1, 2)), self.loss == "huber")
        sizes = (np.abs(self.X) @ np.abs(self.theta.T)).max(axis=1) + 1
        rise = self.w @ curvature * (self.w @ sizes**2) * (8 * np.finfo(float).eps) ** 2
        if self.loss == "quantile":  # It is straight, so it rises in proportion.
            rise = self.w @ sizes * 8 * np.finfo(float).eps
        return rise + self._own_error(self.theta)

    def _own_error(self, theta):
        """How far our extended precision may put the objective off."""
        slopes = row_terms(self.loss, self.X @ theta.T, self.y, self.parameter)[1]
        sizes = (np.abs(self.X) @ np.abs(theta.T)).max(axis=1) + 1
        errors = self.w * np.abs(slopes).sum(axis=1) * sizes * np.finfo(LONG).eps
        return 4 * np.sqrt(errors @ errors)

    def lowest(self, steps=8):
        """The least objective that some Newton steps from the fit can find."""
        theta = self.theta.astype(LONG)
        value, allowed = self.objective(theta), self._own_error(theta)
        for _ in range(steps):
            ways = self._programmes if self.loss == "quantile" else self._directions
            trials = (self._along(theta, *way) for way in ways(theta))
            # Along exactly collinear columns, a leap to huge coefficients gains only by rounding.
            trials = ((v + max(self._own_error(at) - allowed, 0), at) for v, at in trials)
            lower, theta = min([(value, theta), *trials], key=lambda trial: trial[0])
            if not lower < value * (1 - 1e-13):
                break
            value = lower
        return value

    def _programmes(self, theta):
        """For the pinball loss: the best step within boxes of some sizes, by linear programmes.

        The L1 term is a median's loss on rows of its own, and the ridge counts by its slope. Rows
        beyond the nearest count as straight. A smaller box gives more digits.
        """
        size, r = theta.size, self.X @ theta[0] - self.y
        near = np.argsort(np.argsort(np.abs(r))) < 150
        slope = (self.w * ~near * ((r > 0) - self.parameter)) @ self.X + self.l2 * theta[0]
        rows, r = np.vstack([self.X[near], np.eye(size)]), np.append(r[near], theta)
        shares = np.array([1 - self.parameter, self.parameter])
        costs = np.hstack([np.outer(shares, self.w[near]), [self.l1, self.l1]])
        lengths = np.sqrt(self.w @ self.X**2)
        _, R, kept = orthogonalise(self.X * np.sqrt(self.w)[:, None], 1e-17 * lengths)
        whitened = np.zeros((size, len(kept)), LONG)
        whitened[kept] = np.transpose([solve_normal(R, row) for row in R])
        scaled = np.diag(self.movable / np.where(lengths > 0, lengths, np.inf))
        for basis in (whitened[:, self.movable[kept]] * self.movable[:, None], scaled):
            moves = rows @ basis
            for box in (self.objective(theta) or 1) * np.array([1, 1e-3, 1e-6]):
                room = np.array([self.low - theta[0], self.high - theta[0]]) / box
                step = _least_pinball(moves, r / box, costs, slope @ basis, basis, room)
                yield box * (basis @ step)[None], np.sign(theta + box * (basis @ step))

    def _directions(self, theta):
        """Newton's step for the coefficients in the model, and with each that presses to enter."""
        _, slopes, root = row_terms(self.loss, self.X @ theta.T, self.y, self.parameter)
        gradient = (slopes * self.w[:, None]).T @ self.X + self.l2 * theta
        inside = ((theta != 0) | (self.l1 == 0)) & self.movable
        signs = np.sign(theta)
        pull = gradient + self.l1 * signs
        inside &= ~((theta <= self.low) & (pull > 0) | (theta >= self.high) & (pull < 0))
        # Where the loss is straight, a little curvature gives the step a direction.
        if self.loss != "softmax":
            usual = self.w @ root[:, 0] ** 2 + (self.loss == "huber")
            shares = slopes**2 / (self.w @ slopes**2 + 1e-300)
            root = np.sqrt(root**2 + 1e-12 * usual * shares[..., None])
        step = self._newton(root, gradient + self.l1 * signs, inside)
        yield step, signs
        change = np.einsum("iak,ia->ik", root, np.einsum("iak,ik->ia", root, self.X @ step.T))
        gradient_then = gradient + (change * self.w[:, None]).T @ self.X
        pressure = (np.abs(gradient_then) - self.l1) * (~inside & (self.l1 > 0) & (theta == 0))
        pressure *= np.where(gradient_then > 0, self.low < 0, self.high > 0)
        for place in np.argsort(-(pressure / np.maximum(self.l1, 1e-300)).ravel())[:3]:
            if pressure.flat[place] > 0:
                entering = np.arange(theta.size).reshape(theta.shape) == place
                guess = np.where(entering, -np.sign(gradient_then), signs)
                yield self._newton(root, gradient + self.l1 * guess, inside | entering), guess

    def _newton(self, root, gradient, inside):
        outputs, columns = np.nonzero(inside)
        rows = root[:, :, outputs] * (self.X[:, columns] * np.sqrt(self.w)[:, None])[:, None]
        ridge = np.diag(np.sqrt(self.l2[columns]))[self.l2[columns] > 0]
        A = np.vstack([rows.reshape(root.shape[0] * root.shape[1], len(columns)), ridge])
        _, R, kept = orthogonalise(A, 1e-15 * np.sqrt((A**2).sum(axis=0)))
        step = np.zeros(gradient.shape, LONG)
        step[outputs[kept], columns[kept]] = -solve_normal(R, gradient[inside][kept])
        if self.loss == "softmax":  # A leap of all intercepts together would gain by rounding.
            step[:, 0] -= step[:, 0].mean()
        return step

    def _along(self, theta, step, signs):
        """The best of many lengths, among them those at which a coefficient reaches zero."""
        crosses = (step * signs < 0) & (self.l1 > 0)
        stops = np.sort(-theta[crosses] / step[crosses])[:1]
        trials = [theta + length * step for length in (*stops, 16, *4.0 ** -np.arange(0, 26))]
        best = np.inf, theta
        for trial in trials:
            trial = np.where((trial * signs < 0) & (self.l1 > 0), 0, trial)
            trial = trial.clip(self.low, self.high)
            if (value := self.objective(trial)) < best[0]:
                best = value, trial
            elif best[0] < self.objective(theta):
                break
        return best

    def is_separable(self, one_sided=False):
        """Albert and Anderson's condition: a direction that helps some row and hurts none.

        It leaves bounded columns alone, or else takes those with one bound to have none.
        """
        if not LOSSES[self.loss].may_lack_optimum:
            return False
        is_loose = (np.any if one_sided else np.all)(np.isinf([self.low, self.high]), axis=0)
        free = np.flatnonzero((self.l1 + self.l2 == 0) & is_loose)
        free = free[orthogonalise(self.X[:, free], self._least[free])[2]].tolist()
        if not free:
            return False
        rows = orthogonalise(self.X[:, free], np.zeros(len(free)))[0].astype(float)
        rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
        rows[np.abs(self.X[:, free]).sum(axis=1) == 0] = 0
        # A column or a difference that does it alone is found exactly. The programme may lose it.
        alone = self._gains(np.hstack([self.X[:, free], np.diff(self.X[:, free])]).astype(float))
        one_signed = (alone > 0).any(axis=0) != (alone < 0).any(axis=0)
        return bool(one_signed.any()) or _has_gain(self._gains(rows))

    def _gains(self, rows):
        """How each column helps each row, against each other class or in each sense."""
        y = self.y.astype(float)
        if self.loss == "softmax":
            own = np.eye(3)[y.astype(int)]
            pairs = [own - np.roll(own, shift, axis=1) for shift in (1, 2)]
            return np.vstack([np.einsum("ik,ij->ikj", p, rows).reshape(len(y), -1) for p in pairs])
        if self.loss in ("logistic", "binomial"):
            return np.vstack([-rows[y < 1], rows[y > 0]])
        return np.vstack([-rows, rows[y > 0]])


def _least_pinball(rows, r, costs, slope, basis, room):
    """The d in the unit box with the least `slope @ d` plus the costs of `r + rows @ d`."""
    reach = np.abs(rows).sum(axis=1)
    turns = (np.abs(r) < reach) & costs.any(axis=0)
    slope = slope + (np.where(r > 0, costs[0], -costs[1]) * ~turns) @ rows
    eye, count = np.eye(turns.sum()), len(slope)
    limits = np.vstack([-basis, basis]), np.append(-room[0], room[1])
    sizes = np.abs(limits[0]).sum(axis=1)
    binds = limits[1] < sizes
    walls = np.pad(limits[0][binds] / sizes[binds, None], [(0, 0), (0, 2 * len(eye))])
    answer = linprog(
        np.append(slope, costs[:, turns] * reach[turns]).astype(float) * len(r),
        walls.astype(float),
        (limits[1][binds] / sizes[binds]).astype(float),
        np.hstack([rows[turns] / reach[turns, None], -eye, eye]).astype(float),
        (-r[turns] / reach[turns]).astype(float),
        [(-1, 1)] * count + [(0, None)] * 2 * len(eye),
    )
    return answer.x[:count] if answer.success else np.zeros(count)


def _has_gain(gains):
    """The programme takes in the rows that its answer hurts, until it hurts none."""
    chosen = np.arange(len(gains)) % (1 + len(gains) // 1000) == 0
    while True:
        limits = np.zeros(chosen.sum())
        options = {"primal_feasibility_tolerance": 1e-10}
        programme = partial(linprog, -gains.sum(axis=0), -gains[chosen], limits, bounds=(-1, 1))
        answer = programme(options=options)
        if not answer.success:  # So tight a tolerance can defeat the solver.
            answer = programme()
        if not answer.success or (found := gains @ answer.x).max() < 1e-5:
            return False
        hurt = (found < -1e-9) & ~chosen
        if not hurt.any():
            return True
        chosen[np.argsort(np.where(hurt, found, 0))[:200]] = True
