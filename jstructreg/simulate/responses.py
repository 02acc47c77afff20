"""How y is drawn from the linear predictor eta: with additive noise, or as in a GLM."""

import abc
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jstructreg.simulate.checks import number, positive
from jstructreg.simulate.draws import normal


class Response(abc.ABC):
    """The law of y given eta. Its float attributes are data to the compiled study."""

    has_intercept: ClassVar[bool] = True
    """False if fits cannot tell a shift of eta, so that errors must not count it."""

    @abc.abstractmethod
    def draw(self, key: Array, eta: Array, sigma: Any) -> Array:
        """y from eta, (n,) or (n, q). ``sigma`` is ``None`` unless this is a ``Noise``."""

    def identified(self, error: Array) -> Array:
        """An error in coefficients, (..., q), less any part that leaves the law of y as it is."""
        return error

    def check(self, coef_shape: tuple[int, ...]) -> None:  # noqa: B027
        """Raise if the coefficients cannot have this shape."""

    def __repr__(self) -> str:
        numbers = (f"{name}={value}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(numbers)})"


class Noise(Response):
    """``y = eta + sigma * noise``, with independent entries."""

    @abc.abstractmethod
    def sample(self, key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
        """The noise at ``sigma = 1``."""

    @property
    def variance(self) -> float:
        """At ``sigma = 1``."""
        return 1.0

    def draw(self, key: Array, eta: Array, sigma: Any) -> Array:
        return eta + sigma * self.sample(key, eta.shape, eta.dtype)


class Gaussian(Noise):
    """N(0, 1) noise."""

    def sample(self, key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
        return normal(key, shape, dtype)


class StudentT(Noise):
    """Student's t noise, of variance ``df / (df - 2)`` if df > 2. ``df=1`` is Cauchy's."""

    def __init__(self, df: float) -> None:
        self.df = positive("df", df)

    def sample(self, key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
        return jax.random.t(key, jnp.float32(self.df), shape, jnp.float32).astype(dtype)

    @property
    def variance(self) -> float:
        return self.df / (self.df - 2) if self.df > 2 else np.inf


class Laplace(Noise):
    """Noise of density ``exp(-abs(x)) / 2``, and of variance 2."""

    def sample(self, key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
        return jax.random.laplace(key, shape, jnp.float32).astype(dtype)

    @property
    def variance(self) -> float:
        return 2.0


class Contaminated(Noise):
    """N(0, 1) noise, of which a random ``share`` is ``scale`` times as large: outliers."""

    def __init__(self, share: float = 0.1, scale: float = 10.0) -> None:
        self.share = number("share", share, lambda x: (x >= 0) & (x <= 1), "be in [0, 1]")
        self.scale = positive("scale", scale)

    def sample(self, key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
        size_key, place_key = jax.random.split(key)
        outlier = jax.random.uniform(place_key, shape, jnp.float32) < self.share
        return normal(size_key, shape, dtype) * jnp.where(outlier, self.scale, 1)

    @property
    def variance(self) -> float:
        return 1 + self.share * (self.scale**2 - 1)


class Bernoulli(Response):
    """1 with probability ``sigmoid(eta)``, and else 0: for ``Logistic`` and ``Hinge``."""

    def draw(self, key: Array, eta: Array, sigma: Any) -> Array:
        return (jax.random.logistic(key, eta.shape, jnp.float32) < eta).astype(eta.dtype)


class Counts(Response):
    """Poisson counts of mean ``exp(eta)``: for ``Poisson``. Means past 2**30 give NaN."""

    def draw(self, key: Array, eta: Array, sigma: Any) -> Array:
        mean = jnp.exp(eta)
        counts = jax.random.poisson(key, jnp.minimum(mean, 2.0**30), dtype="int32")
        return jnp.where(mean <= 2.0**30, counts.astype(eta.dtype), jnp.nan)


class Categorical(Response):
    """A class from 0 to k - 1, with probabilities ``softmax(eta)``: for ``Multinomial(k)``."""

    def draw(self, key: Array, eta: Array, sigma: Any) -> Array:
        scores = eta + jax.random.gumbel(key, eta.shape, jnp.float32)
        return jnp.argmax(scores, axis=1).astype(eta.dtype)

    def identified(self, error: Array) -> Array:
        return error - jnp.mean(error, axis=-1, keepdims=True)

    def check(self, coef_shape: tuple[int, ...]) -> None:
        if len(coef_shape) != 2 or coef_shape[1] < 2:
            raise ValueError(f"Categorical needs coef of shape (p, classes), not {coef_shape}")


class Survival(Response):
    """(time, event) for ``Cox``, with hazard ``exp(eta)``.

    Censoring is independent of X, and takes the share ``censored`` of the rows with eta = 0.
    """

    has_intercept = False

    def __init__(self, censored: float = 0.25) -> None:
        self.censored = number("censored", censored, lambda x: (x >= 0) & (x < 1), "be in [0, 1)")

    def draw(self, key: Array, eta: Array, sigma: Any) -> Array:
        waits = jax.random.exponential(key, (2, len(eta)), jnp.float32).astype(eta.dtype)
        end = jnp.where(self.censored > 0, waits[1] * (1 - self.censored) / self.censored, jnp.inf)
        death = waits[0] * jnp.exp(-eta)
        return jnp.stack([jnp.minimum(death, end), death <= end], axis=1)

    def check(self, coef_shape: tuple[int, ...]) -> None:
        if len(coef_shape) != 1:
            raise ValueError(f"Survival needs coef of shape (p,), not {coef_shape}")
