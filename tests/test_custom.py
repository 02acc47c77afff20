"""A user's own penalty needs only ``value`` and ``prox``, and a loss only ``value``."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, sampled
from oracle import LOSSES, Oracle, entries, sample

import jstructreg as jsr
from jstructreg.backend.pytrees import as_pytree


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Euclidean(jsr.Penalty):
    """The group Lasso with one group."""

    weight: float = 2.0

    def value(self, coef, lam=1.0):
        return lam * self.weight * jnp.linalg.norm(coef)

    def prox(self, point, step, lam=1.0):
        length, threshold = jnp.linalg.norm(point), step * lam * self.weight
        return jnp.where(length > threshold, 1 - threshold / length, 0) * point


class PlainLasso(jsr.Penalty):
    """No pytree, and no dataclass."""

    def __init__(self, weight=2.0):
        self.weight = weight

    def value(self, coef, lam=1.0):
        return lam * self.weight * jnp.sum(jnp.abs(coef))

    def prox(self, point, step, lam=1.0):
        return jnp.sign(point) * jnp.maximum(jnp.abs(point) - step * lam * self.weight, 0)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OwnHuber(jsr.Loss):
    delta: float = 0.5

    def value(self, y, eta):
        miss = jnp.abs(y - eta)
        return jnp.where(
            miss < self.delta, (y - eta) ** 2 / 2, self.delta * (miss - self.delta / 2)
        )


class PlainLogistic(jsr.Loss):
    def value(self, y, eta):
        return jnp.logaddexp(0, eta) - y * eta


PENALTIES = {
    "euclidean": (Euclidean(), jsr.GroupLasso(np.zeros(12), 2.0)),
    "plain": (PlainLasso(), jsr.Lasso(2.0)),
}


def assert_solves(oracle, fits):
    assert fits.converged.all()
    for fit in entries(fits):
        actual = oracle.objective(fit.coef, fit.intercept, fit.lam)
        excess = actual - oracle.objective(*oracle.solve(fit.lam), fit.lam)
        assert_close(fit.objective, actual)
        assert excess <= np.fmin(1e-4 * actual, fit.gap + 1e-12)


@pytest.mark.parametrize(
    ("name", "loss"),
    sampled(
        [("plain", "squared"), ("euclidean", "logistic"), ("plain", "absolute")],
        fast=[("plain", "squared")],
    ),
)
def test_a_penalty(name, loss):
    (own, twin), data = PENALTIES[name], sample(loss)
    options = {"loss": LOSSES[loss], "standardize": True, "unpenalized": [1]}
    oracle, fits = Oracle(*data, twin, **options), jsr.path(*data, own, n_lams=5, **options)
    assert_solves(oracle, fits)
    top = float(fits.lam[0])
    assert fits.df[0] == 1 and (oracle.is_kinked or oracle.size(oracle.solve(0.99 * top)[0]) > 1e-5)


@pytest.mark.parametrize(
    ("own", "name"),
    [(PlainLogistic(), "logistic"), pytest.param(OwnHuber(), "huber", marks=pytest.mark.slow)],
    ids=["plain", "pytree"],
)
def test_a_loss(own, name):
    X, y = sample(name)
    fits = jsr.path(X, y, loss=own, n_lams=5)
    assert_solves(Oracle(X, y, jsr.Lasso(), loss=LOSSES[name]), fits)
    assert np.isnan(fits.gap).all() and fits.df[0] == 0 < fits.df[1]


@pytest.mark.slow
def test_a_plain_penalty_is_read_again_after_it_changes():
    (X, y), penalty = sample("squared"), PlainLasso()
    for penalty.weight in (2.0, 0.5):
        assert_solves(Oracle(X, y, jsr.Lasso(penalty.weight)), jsr.fit(X, y, penalty, lam=0.1))


@pytest.mark.slow
def test_both_under_vmap_over_their_numbers():
    (X, y), numbers = sample("huber"), np.array([0.5, 2.0])
    fits = jax.vmap(lambda x: jsr.fit(X, y, Euclidean(x), loss=OwnHuber(x), lam=0.1))(numbers)
    for fit, x in zip(fits, numbers, strict=True):
        assert_solves(Oracle(X, y, jsr.GroupLasso(np.zeros(12), x), loss=jsr.Huber(x)), fit)


@pytest.mark.slow
def test_a_penalty_as_a_constraint():
    own, twin = PENALTIES["euclidean"]
    X, y = sample("squared")
    fit = jsr.fit_constrained(X, y, own, radius=2.0, tol=1e-8)
    assert_close(fit.coef, Oracle(X, y, twin).solve_in_ball(2.0)[0][:, 0], 1e-4)


def test_no_two_classes_have_equal_trees():
    """JAX's caches go by this equality, so a fit could otherwise run another class's program."""

    class Own(jsr.Loss):
        def value(self, y, eta):
            return (y - eta) ** 4

    class Other(Own):
        pass

    parts = [
        *(kind() for kind in (jsr.Squared, jsr.Absolute, jsr.Logistic, jsr.Hinge, jsr.Poisson)),
        *(kind() for kind in (jsr.Lasso, jsr.Ridge, jsr.MCP, jsr.SCAD, jsr.NuclearNorm)),
        *(kind() for kind in (jsr.ElasticNet, jsr.FusedLasso, jsr.Slope)),
        *(kind(0.5) for kind in (jsr.Huber, jsr.Quantile)),
        *(as_pytree(kind(), ()) for kind in (Own, Other)),
    ]
    trees = list(map(jax.tree.structure, parts))
    assert [trees.count(tree) for tree in trees] == [1] * len(trees)
