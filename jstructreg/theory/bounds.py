"""Bounds on a Rademacher complexity, and the bounds on risk that follow from one."""

import math
from typing import Any

import numpy as np
from scipy import special

from jstructreg.backend.arrays import module_of
from jstructreg.backend.rules import Rule, enforce, non_negative
from jstructreg.fitting.convert import as_array
from jstructreg.fitting.grid import require_count
from jstructreg.theory.complexity import Complexity


def contraction_bound(complexity: Any, lipschitz: Any) -> Any:
    """``2 * lipschitz * complexity``: from a class of predictors to that of their losses.

    It bounds the complexity of ``loss(y, f(x)) - loss(y, 0)`` (Ledoux and Talagrand). The squared
    loss is Lipschitz only on a bounded range, where the constant is the largest residual.

    >>> print(contraction_bound(0.125, lipschitz=1.0))
    0.25
    """
    return 2 * _size("lipschitz", lipschitz) * _complexity(complexity)


def deviation_bound(
    complexity: Any,
    *,
    delta: Any = None,
    n: int | None = None,
    loss_range: Any = None,
    population: bool = False,
) -> Any:
    """A bound on the largest difference between true and empirical risk over a class.

    ``complexity`` is that of the class of **losses**. The bound on the expectation is twice it.

    Args:
        delta: For a bound that holds with probability ``1 - delta``, on a sample of ``n`` rows,
            when all losses lie in an interval of length ``loss_range``. It adds
            ``3 * loss_range * sqrt(log(2 / delta) / (2 * n))``.
        population: If the complexity is the population's, or bounds that of every sample, the
            term is only ``loss_range * sqrt(log(1 / delta) / (2 * n))``.

    >>> print(f"{deviation_bound(0.05, delta=0.05, n=10_000, loss_range=1.0):.3f}")
    0.141
    """
    expected = 2 * _complexity(complexity)
    if delta is None and n is None and loss_range is None:
        return expected
    if delta is None or n is None or loss_range is None:
        raise ValueError("a bound of high probability needs all of delta, n and loss_range")
    require_count("n", n)
    enforce([delta_rule(delta := as_array("delta", delta))])
    factor, events = (1, 1) if population else (3, 2)
    tail = (module_of(delta).log(events / delta) / (2 * n)) ** 0.5
    return expected + factor * _size("loss_range", loss_range) * tail


def regret_bound(
    complexity: Any,
    approximation_error: Any = 0.0,
    *,
    delta: Any = None,
    n: int | None = None,
    loss_range: Any = None,
    population: bool = False,
) -> Any:
    """A bound on the empirical minimiser's risk, less the least possible risk.

    It is the approximation error plus twice ``deviation_bound``, whose arguments it takes: in
    expectation, plus four times the complexity of the class of losses.

    >>> print(regret_bound(0.125, approximation_error=0.25))
    0.75
    """
    deviation = deviation_bound(
        complexity, delta=delta, n=n, loss_range=loss_range, population=population
    )
    return _size("approximation_error", approximation_error) + 2 * deviation


def massart_bound(n: int, n_functions: int, *, magnitude: Any = 1.0) -> Any:
    """``magnitude * sqrt(2 * log(2 * n_functions) / n)`` bounds a finite class's complexity.

    No function's root mean square on the n rows may exceed ``magnitude``, which caps the bound.

    >>> print(f"{massart_bound(100, 50):.3f}")
    0.303
    """
    require_count("n", n)
    require_count("n_functions", n_functions)
    return _size("magnitude", magnitude) * _massart(n, math.log(n_functions))


def sauer_bound(n: int, dimension: int) -> int:
    """The most labellings of n points by a class of this VC dimension: ``sum of C(n, k)`` up to it.

    >>> sauer_bound(4, 3)
    15
    """
    total = term = 1
    for k in range(_largest_subset(n, dimension)):
        total += (term := term * (int(n) - k) // (k + 1))
    return total


def vc_bound(n: int, dimension: int) -> float:
    """A bound on the complexity, on any n rows, of classifiers of this VC dimension.

    It is Massart's bound on Sauer's count, and holds for their 0/1 losses too. Linear classifiers
    have dimension p, or p + 1 with an intercept.

    >>> print(f"{vc_bound(10_000, 5):.3f}")
    0.092
    """
    k = np.arange(_largest_subset(n, dimension) + 1.0)
    return _massart(n, special.logsumexp(-special.betaln(n - k + 1, k + 1)) - math.log(n + 1))


def delta_rule(delta: Any) -> Rule:
    return Rule("delta", delta, lambda x: (x > 0) & (x < 1), "be a probability between 0 and 1")


def _massart(n: int, log_count: float) -> float:
    return min(math.sqrt(2 * (math.log(2) + log_count) / n), 1.0)


def _largest_subset(n: int, dimension: int) -> int:
    require_count("n", n)
    require_count("dimension", dimension, least=0)
    return min(n, dimension)


def _complexity(given: Any) -> Any:
    value = as_array("complexity", given.value if isinstance(given, Complexity) else given)
    enforce([Rule("complexity", value, lambda x: x >= 0, "be at least 0")])
    return value


def _size(name: str, given: Any) -> Any:
    enforce([non_negative(name, value := as_array(name, given))])
    return value
