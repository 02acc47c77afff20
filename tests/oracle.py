"""Every loss and penalty restated in cvxpy, with data to suit each.

Nothing here calls a method of the library's losses or penalties; it only reads their fields.
"""

import dataclasses
import itertools
import warnings

import cvxpy as cp
import numpy as np
from helpers import option_values, regression
from scipy import linalg, special

import jstructreg as jsr

TALL, WIDE = (60, 12), (30, 48)

VECTOR_LOSSES = {
    "squared": jsr.Squared(),
    "logistic": jsr.Logistic(),
    "absolute": jsr.Absolute(),
    "poisson": jsr.Poisson(),
    "hinge": jsr.Hinge(),
    "huber": jsr.Huber(0.5),
    "quantile": jsr.Quantile(0.3),
    "cox": jsr.Cox(),
}
MATRIX_LOSSES = {"squared matrix": jsr.Squared(), "multinomial": jsr.Multinomial(3)}
LOSSES = VECTOR_LOSSES | MATRIX_LOSSES
LOSSES |= {"breslow": jsr.Cox("breslow"), "quantile matrix": jsr.Quantile(0.3)}


def labels(p):
    """Groups of unequal sizes that are neither sorted nor contiguous."""
    return np.array([f"g{j // 12}{'cacbbdcaeecf'[j % 12]}" for j in range(p)])


PENALTIES = {
    "lasso": lambda p: jsr.Lasso(),
    "ridge": lambda p: jsr.Ridge(),
    "net": lambda p: jsr.ElasticNet(0.6),
    "group": lambda p: jsr.GroupLasso(labels(p)),
    "sparse group": lambda p: jsr.SparseGroupLasso(labels(p), 0.4),
    "rows": lambda p: jsr.GroupLasso(),
    "variation": lambda p: jsr.FusedLasso(),
    "fused": lambda p: jsr.FusedLasso(0.3),
    "slope": lambda p: jsr.Slope(q=0.2),
    "nuclear": lambda p: jsr.NuclearNorm(),
    "mcp": lambda p: jsr.MCP(),
    "scad": lambda p: jsr.SCAD(),
}
SEPARABLE = jsr.Lasso | jsr.Ridge | jsr.ElasticNet | jsr.MCP | jsr.SCAD


def sample(name, shape=TALL, *, seed=0):
    """X and a y for the loss of this name, noisy enough that tall data do not separate."""
    loss, rng = LOSSES[name], np.random.default_rng([seed, 2])
    responses = (3,) if "matrix" in name or name == "multinomial" else ()
    X, y = regression(shape, seed=seed, noise=1.0, responses=responses)
    eta = (y - y.mean(0)) / y.std(0)
    match loss:
        case jsr.Logistic() | jsr.Hinge():
            y = eta + rng.logistic(size=len(X)) > -0.3
        case jsr.Poisson():
            y = rng.poisson(np.exp(0.5 + 0.7 * eta))
        case jsr.Multinomial():
            y = np.argmax(eta * [1, 0, -1] / 2 + rng.gumbel(size=eta.shape), axis=1)
        case jsr.Cox():
            time = np.ceil(5 * rng.exponential(np.exp(-0.7 * eta)))
            y = np.column_stack([time, rng.random(len(X)) < 0.7])
    return X, y.astype(float)


def weighted(penalty, p):
    """The penalty with weights of its own, 0 and inf among them where those have a meaning."""
    match penalty:
        case jsr.NuclearNorm() | jsr.MCP() | jsr.SCAD():
            return penalty
        case jsr.Slope():
            return jsr.Slope(np.ceil(np.linspace(4, 0.1, p)))
        case jsr.FusedLasso():
            weights = np.linspace(0.5, 2, p - 1) * (np.arange(p - 1) != 4)
        case _:
            groups = getattr(penalty, "groups", None)
            weights = np.linspace(0.5, 2, p if groups is None else len(set(labels(p))))
            weights[[1, 3]] = np.inf, 0
    return dataclasses.replace(penalty, weights=weights)


def case(loss, penalty, shape=TALL, dtype="float64", options=(), *, seed=0):
    """An ``Oracle`` from the names of its parts. Bounds go only to a penalty that takes them."""
    (X, y), values = sample(loss, shape, seed=seed), option_values(shape, seed)
    penalty, values["offset"] = PENALTIES[penalty](shape[1]), values["offset"] / 3
    if "weights" in options:
        penalty = weighted(penalty, shape[1])
    skipped = {"weights"} if isinstance(penalty, SEPARABLE) else {"weights", "bounds"}
    given = {name: values[name] for name in options if name not in skipped}
    return Oracle(X.astype(dtype), y.astype(dtype), penalty, loss=LOSSES[loss], **given)


def mean_loss(loss, y, eta, share):
    """For ``eta`` of shape (n, q), on rows that all have a share."""
    if isinstance(loss, jsr.Cox):
        return _partial_likelihood(y, eta[:, 0], share, loss.ties == "efron")
    y = y.reshape(len(y), -1)
    match loss:
        case jsr.Squared():
            rows = cp.square(y - eta) / 2
        case jsr.Absolute():
            rows = cp.abs(y - eta)
        case jsr.Quantile(q=q):
            rows = cp.maximum(q * (y - eta), (q - 1) * (y - eta))
        case jsr.Huber(delta=delta):
            rows = cp.huber(y - eta, delta) / 2
        case jsr.Logistic():
            rows = cp.logistic(cp.multiply(np.where(y > 0, -1, 1), eta))
        case jsr.Hinge():
            rows = cp.pos(1 - cp.multiply(np.where(y > 0, 1, -1), eta))
        case jsr.Poisson():
            rows = cp.exp(eta) - cp.multiply(y, eta) + special.xlogy(y, y) - y
        case jsr.Multinomial(n_classes=k):
            own = cp.sum(cp.multiply(y == np.arange(k), eta), axis=1)
            rows = cp.log_sum_exp(eta, axis=1) - own
    return cp.sum(share @ rows)


def _partial_likelihood(y, eta, share, efron):
    time, event = y[:, 0], y[:, 1] > 0
    terms = [-(share * event) @ eta]
    for moment in np.unique(time[event]):
        tied, at_risk = event & (time == moment), np.flatnonzero(time >= moment)
        fractions = np.arange(tied.sum()) / tied.sum() if efron else [0]
        for left_out in fractions:
            weight = len(y) * share * (1 - left_out * tied)
            total = cp.log_sum_exp(eta[at_risk] + np.log(weight[at_risk]))
            terms.append(share[tied].sum() / len(fractions) * total)
    return cp.sum(cp.hstack(terms))


def size(penalty, coef, kept):
    """A convex penalty at lam = 1 on the rows ``kept`` of a (p, q) coef, none of them excluded."""
    p = len(kept)
    if isinstance(penalty, jsr.Lasso | jsr.Ridge | jsr.ElasticNet):
        ratio = getattr(penalty, "l1_ratio", float(isinstance(penalty, jsr.Lasso)))
        weights = np.where(kept, _weights(penalty, 1.0, p), 0)
        parts = (ratio, cp.abs(coef)), ((1 - ratio) / 2, cp.square(coef))
        return sum(cp.sum(share * weights @ part) for share, part in parts if share)
    ratio, own = getattr(penalty, "l1_ratio", 0.0), coef[np.flatnonzero(kept)]
    match penalty:
        case jsr.GroupLasso() | jsr.SparseGroupLasso():
            members = _members(penalty, p) & kept
            weights = _weights(penalty, np.sqrt(members.sum(1)), len(members))
            groups = zip(weights, members, strict=True)
            norm = sum(w * cp.norm(coef[rows], "fro") for w, rows in groups if rows.any())
        case jsr.FusedLasso():
            norm = cp.sum(cp.abs(_differences(penalty, kept) @ coef))
        case jsr.Slope(q=q):
            default = special.ndtri(1 - q * np.arange(1, p + 1) / (2 * kept.sum()))
            norm = cp.dotsort(cp.abs(own), _weights(penalty, default, p)[: kept.sum()])
        case jsr.NuclearNorm():
            norm = cp.normNuc(own)
    return ratio * cp.sum(cp.abs(own)) + (1 - ratio) * norm if ratio else norm


def _weights(penalty, default, count):
    weights = getattr(penalty, "weights", None)
    return np.broadcast_to(default if weights is None else weights, count)


def _members(penalty, p):
    """A mask of the columns for each of the penalty's weights."""
    groups = getattr(penalty, "groups", None)
    groups = np.arange(p) if groups is None else np.asarray(groups)
    return np.unique(groups)[:, None] == groups


def _differences(penalty, kept):
    """The chain skips the other columns, at the least of the weights on its way."""
    weights, places = _weights(penalty, 1.0, len(kept) - 1), np.flatnonzero(kept)
    least = [weights[start:end].min() for start, end in itertools.pairwise(places)]
    return np.array(least)[:, None] * np.diff(np.eye(len(kept))[kept], axis=0)


def folded(penalty, magnitudes, lam):
    """The values and the slopes of MCP or SCAD, as their papers write them."""
    t, gamma = np.minimum(magnitudes, penalty.gamma * lam), penalty.gamma
    if isinstance(penalty, jsr.MCP):
        return lam * t - t**2 / (2 * gamma), lam - t / gamma
    bent = (2 * gamma * lam * t - t**2 - lam**2) / (2 * (gamma - 1))
    return np.where(t <= lam, lam * t, bent), np.minimum(lam, (gamma * lam - t) / (gamma - 1))


class Oracle:
    """The arguments of a fit, and what they mean, in float64."""

    def __init__(self, X, y, penalty, **options):
        self.arguments, self.options = (X, y, penalty), options
        self.penalty, self.loss = penalty, options.get("loss", jsr.Squared())
        self.is_convex = not isinstance(penalty, jsr.MCP | jsr.SCAD)
        self.is_kinked = isinstance(self.loss, jsr.Absolute | jsr.Quantile | jsr.Hinge)
        centred, is_cox = options.get("intercept", X is not None), isinstance(self.loss, jsr.Cox)
        self.has_intercept, self.has_gap = centred and not is_cox, self.is_convex and not is_cox

        X, y = np.eye(len(y)) if X is None else np.asarray(X, float), np.asarray(y, float)
        (n, p), q = X.shape, 1 if is_cox else getattr(self.loss, "n_classes", y[0].size)
        share = np.asarray(options.get("sample_weight", np.ones(n)), float)
        rows, offset = share > 0, np.reshape(options.get("offset", np.zeros(n)), (n, -1))
        self.X, self.y, self.share = X[rows], y[rows], share[rows] / share.sum()
        self.offset = np.broadcast_to(offset[rows], (rows.sum(), q))
        spread = np.sqrt(self.share @ (self.X - centred * self.share @ self.X) ** 2)
        self.scale = (spread if options.get("standardize") else np.ones(p))[:, None]

        self.kept, excluded = np.ones(p, bool), np.zeros(p, bool)
        self.kept[options.get("unpenalized", [])] = False
        if not isinstance(penalty, jsr.FusedLasso | jsr.Slope):
            members = _members(penalty, p)
            excluded = np.isinf(_weights(penalty, 1.0, len(members))) @ members & self.kept
        self.kept &= ~excluded
        self.lower, self.upper = (
            np.where(excluded, 0, bound)[:, None] * np.ones(q)
            for bound in options.get("bounds", (-np.inf, np.inf))
        )

        self._coef, self._intercept = cp.Variable((p, q)), cp.Variable((1, q))
        self._mean = mean_loss(self.loss, self.y, self._eta(), self.share)
        self._scaled = cp.multiply(self.scale, self._coef)
        self._size = size(penalty if self.is_convex else jsr.Lasso(), self._scaled, self.kept)
        self._lam, self._solutions = cp.Parameter(nonneg=True), {}
        self._penalised = self._problem(self._mean + self._lam * self._size)
        self.null_objective = self.mean(*self._solve(self._problem(self._mean, self._coef == 0)))

    def fit(self, lam, **options):
        return jsr.fit(*self.arguments, lam=lam, **self.options, **options)

    def path(self, **options):
        return jsr.path(*self.arguments, **self.options, **options)

    def lambda_max(self):
        return jsr.lambda_max(*self.arguments, **self.options)

    def mean(self, coef, intercept):
        self._coef.value = self._matrix(coef)
        self._intercept.value = np.asarray(intercept, float).reshape(1, -1)
        return float(self._mean.value)

    def size(self, coef):
        """The penalty at lam = 1; the Lasso's in place of MCP or SCAD."""
        self._coef.value = self._matrix(coef)
        return float(self._size.value)

    def objective(self, coef, intercept, lam):
        if self.is_convex:
            return self.mean(coef, intercept) + lam * self.size(coef)
        magnitudes = np.abs(self.scale * self._matrix(coef))[self.kept]
        return self.mean(coef, intercept) + folded(self.penalty, magnitudes, lam)[0].sum()

    def solve(self, lam):
        """cvxpy's coefficients and intercept. They are feasible, so never beat the optimum."""
        if (lam := float(lam)) not in self._solutions:
            self._lam.value = lam
            self._solutions[lam] = self._solve(self._penalised)
        return self._solutions[lam]

    def solve_in_ball(self, radius):
        return self._solve(self._problem(self._mean, self._size <= radius))

    def solve_in_subspace(self, coef):
        basis = self.basis(coef)
        combination = basis @ cp.Variable(basis.shape[1]) if basis.size else 0
        return self._solve(self._problem(self._mean, cp.vec(self._scaled, "C") == combination))

    def basis(self, coef, tolerance=0.0):
        """Columns that span the active subspace, on the penalised scale.

        Values are 0 or tied if they are within ``tolerance`` of it, relative to the largest.
        """
        coef, eps = self._matrix(coef), np.finfo(coef.dtype).eps
        values, penalty, free = self.scale * coef, self.penalty, ~self.kept & (self.upper > 0)[:, 0]
        slight = tolerance * np.abs(values).max()
        blur = max(slight, 8 * eps * np.abs(values).max() * np.any(self.scale != 1))
        units, flat, kept = np.eye(values.size), values.ravel(), self.kept
        match penalty:
            case jsr.FusedLasso():
                links = _differences(penalty, kept)
                held = links[np.abs(np.diff(flat[kept])) <= blur]
                zeros = units[kept & (np.abs(flat) <= slight) & (penalty.l1_ratio > 0)]
                return linalg.null_space(np.vstack([held, zeros, 0 * flat]))
            case jsr.Slope():
                active = kept & (np.abs(flat) > slight)
                tied = np.abs(np.abs(flat[active, None]) - np.abs(flat)) <= blur
                clusters = np.unique(tied & active, axis=0) * np.sign(flat)
                return np.vstack([clusters, units[free]]).T
            case jsr.NuclearNorm():
                left, singular, right = np.linalg.svd(values * kept[:, None], full_matrices=False)
                active = singular > max(tolerance, 100 * eps) * singular[0]
                own = np.kron(left[:, active], right[active].T)
                return np.hstack([own, units[:, np.repeat(free, values.shape[1])]])
        inside = np.minimum(coef - self.lower, self.upper - coef) > slight + 2 * eps * np.abs(coef)
        return units[:, (inside & (np.abs(values) > slight)).ravel()]

    def df(self, coef, tolerance=0.0):
        dimension = self.basis(coef, tolerance).shape[1]
        if not isinstance(self.penalty, jsr.NuclearNorm):
            return dimension
        rows, q = self.kept.sum(), coef.shape[1]
        free = (len(coef) - rows) * q
        rank = round(np.sqrt(dimension - free))
        return rank * (rows + q - rank) + free

    def check(self, fits, tol=1e-4, *, converged=True, oracle=True):
        """Hold a fit or a path to all that it claims. ``converged=False`` lets it fall short."""
        if converged:
            assert np.all(fits.converged), (fits.status, fits.n_steps)
        for fit in entries(fits):
            coef, lam, eps = fit.coef, float(fit.lam), np.finfo(fit.coef.dtype).eps
            floor, rounded = 100 * eps * self.null_objective, coef.dtype.type
            columns = coef.reshape(len(coef), -1)
            assert np.all((columns >= rounded(self.lower)) & (columns <= rounded(self.upper)))
            assert self.has_intercept or not fit.intercept.any()
            if isinstance(self.loss, jsr.Multinomial):
                assert abs(fit.intercept.sum()) <= 100 * eps * (1 + np.abs(fit.intercept).max())

            actual = self.objective(coef, fit.intercept, lam)
            rounding = floor + 100 * eps * actual + eps * self._cancelled(columns)
            assert abs(fit.objective - actual) <= rounding, lam
            allowed = max(tol * actual, floor) * 1.001 if fit.converged else np.inf
            if self.has_gap and lam > 0:
                assert 0 <= fit.gap <= allowed, lam
                allowed = fit.gap + floor / 10
            elif not self.has_gap:
                assert np.isnan(fit.gap)
            if oracle:
                assert actual - self.objective(*self.solve(lam), lam) <= allowed, lam
            if oracle and not self.is_convex:
                assert self._descent(coef, fit.intercept, lam) <= allowed, lam

    def _cancelled(self, coef):
        """The size of the terms of a squared loss from a Gram matrix, however small their sum."""
        if not isinstance(self.loss, jsr.Squared) or not self.has_intercept:
            return 0.0
        return np.sum(self.share @ (self.X - self.share @ self.X) ** 2 @ coef**2)

    def _descent(self, coef, intercept, lam):
        """What a step of reweighting would gain, which is 0 at a stationary point."""
        magnitudes = np.abs(self.scale * self._matrix(coef))
        slopes = self.kept[:, None] * np.maximum(folded(self.penalty, magnitudes, lam)[1], 0)
        cost = self._mean + cp.sum(cp.multiply(slopes, cp.abs(self._scaled)))
        points = (coef, intercept), self._solve(self._problem(cost))
        before, after = (
            self.mean(*point) + np.sum(slopes * np.abs(self.scale * self._matrix(point[0])))
            for point in points
        )
        return before - after

    def _matrix(self, coef):
        return np.asarray(coef, float).reshape(self.lower.shape)

    def _eta(self):
        return self.X @ self._coef + np.ones((len(self.X), 1)) @ self._intercept + self.offset

    def _problem(self, cost, *constraints):
        constraints = [*constraints] if self.has_intercept else [*constraints, self._intercept == 0]
        if (pinned := self.lower == self.upper).any():
            constraints.append(self._coef[pinned] == 0)
        for side, bound in ((-1, self.lower), (1, self.upper)):
            if (places := np.isfinite(bound) & ~pinned).any():
                constraints.append(side * self._coef[places] <= side * bound[places])
        return cp.Problem(cp.Minimize(cost), constraints)

    def _solve(self, problem):
        accuracy = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], 1e-11)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            problem.solve(
                cp.CLARABEL, canon_backend="SCIPY", accept_unknown=True, max_step_fraction=0.9,
                **accuracy,
            )  # fmt: skip
        coef = np.clip(self._coef.value, self.lower, self.upper)
        return coef, self.has_intercept * self._intercept.value[0]


@dataclasses.dataclass
class Entry:
    """One fit in NumPy, since indexing a ``Fit`` compiles."""

    coef: np.ndarray
    intercept: np.ndarray
    lam: float
    objective: float
    gap: float
    df: int
    converged: bool


def entries(fits):
    fields = [np.asarray(getattr(fits, field.name)) for field in dataclasses.fields(Entry)]
    return [Entry(*one) for one in (zip(*fields, strict=True) if fits.lam.ndim else [fields])]
