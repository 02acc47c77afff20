"""Pose a task for the solvers: X as a design, the loss as a model, the penalty as a term."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jstructreg.backend.sparse import Compressed
from jstructreg.design import Centring, Design, Identity, SparseDesign, shares
from jstructreg.fitting.task import Columns, Response, Rows, Settings
from jstructreg.penalties import Penalty
from jstructreg.solvers.general import General
from jstructreg.solvers.least_squares import LeastSquares
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.term import Term


def pose_design(rows: Rows, settings: Settings, *, gram: bool, store: bool) -> Any:
    if settings.identity:
        return Identity(shares(rows.sample_weight, rows.X))
    kind = SparseDesign if isinstance(rows.X, Compressed) else Design
    return kind.of(*rows, intercept=settings.intercept, gram=gram, store=store)


def pose_least_squares(
    design: Any, response: Response, valid: Array, settings: Settings
) -> tuple[Any, Array, Array]:
    """The model, the part of the intercept that it has removed, and whether all is still valid."""
    y = response.counted(design.share).T
    y = y if response.offset is None else y - response.offset.T
    columns = jnp.atleast_2d(y).T
    centring = Centring.of(columns, design.share, settings.intercept)
    valid &= _squares_in_range(1 / centring.gain)
    centred = centring._replace(gain=jnp.ones_like(centring.gain))(columns, design.share)
    centred = jnp.where(valid, centred, 0).T.reshape(y.shape)
    return LeastSquares.of(design, centred), centring.mean.reshape(y.shape[:-1]), valid


def pose_any_loss(
    design: Any, response: Response, valid: Array, settings: Settings, plan: Plan
) -> tuple[Any, Array, Array]:
    """The same for any loss. A bad problem gets an offset of NaN, which ends every loop at once."""
    loss, y = response.loss, jnp.asarray(response.counted(design.share))
    zeros = jnp.zeros((len(y), *loss.responses(y.shape)), y.dtype)
    if (shape := jax.eval_shape(loss.value, y, zeros).shape) != (len(y),):
        raise ValueError(f"a loss's value must give one number a row, ({len(y)},), not {shape}")
    offset = zeros if response.offset is None else (zeros.T + response.offset.T).T
    intercept = settings.intercept and loss.has_intercept
    centre, spread = zeros[0], jnp.array(jnp.inf, y.dtype)
    if loss.location:
        centre, spread = _bulk(y - offset, design.share, intercept)
        y, offset = y - offset - centre, zeros
    sizes = () if plan.slots else plan.sizes
    model = General.of(design, loss, y, jnp.where(valid, offset, jnp.nan), intercept, sizes, spread)
    size = model.base.scales.residual
    valid &= jnp.isfinite(model.origin.loss) & _squares_in_range(jnp.where(size == 0, 1, size))
    return model, centre, valid


def _bulk(y: Array, share: Array, intercept: bool) -> tuple[Array, Array]:
    """A centre and a spread that outliers do not move, from a sample of rows; 0 and inf if none."""
    sample = jnp.where(share > 0, y.T, jnp.nan).T[:: len(y) // 512 + 1]
    centre = jnp.nan_to_num(jnp.nanmedian(sample, axis=0)) * intercept
    spread = 2 * jnp.nanquantile(jnp.abs(sample - centre), 0.75)
    return centre, jnp.where(spread > 0, spread, jnp.inf)


def pose_term(design: Any, columns: Columns, settings: Settings, shape: tuple[int, ...]) -> Term:
    scale = design.scale
    penalty = jax.tree.map(jnp.asarray, columns.penalty)
    free = None
    if settings.has_free:
        free = jnp.broadcast_to(penalty.column_weights() == 0, scale.shape)
        free = free if columns.unpenalized is None else free | columns.unpenalized
    penalty = penalty.on(len(scale), columns.unpenalized, scale.dtype)
    zeros = jnp.zeros(shape, scale.dtype)
    if not penalty.has_dual:  # so it is a user's own
        _check_shapes(penalty, zeros)
    flat = penalty.subspace(zeros) if settings.has_flat else None
    bounds = jax.tree.map(lambda bound: bound * scale, columns.bounds)
    term = Term(
        penalty, jnp.ones_like(scale) if settings.standardize else scale, free, bounds, flat
    )
    return term._replace(pooled=term.balanced()[1].pooled)


def _check_shapes(penalty: Penalty, coef: Array) -> None:
    value, moved = jax.eval_shape(lambda: (penalty.value(coef), penalty.prox(coef, 1.0)))
    if value.shape or moved.shape != coef.shape:
        raise ValueError(
            f"for a coef of shape {coef.shape}, a penalty's value must be one number and its prox "
            f"of that shape, but theirs are {value.shape} and {moved.shape}"
        )


def _squares_in_range(norm: Array) -> Array:
    """Whether the objective, and its rounding error, neither overflow nor underflow."""
    largest, info = jnp.max(norm), jnp.finfo(norm.dtype)
    return (largest > (info.tiny / info.eps) ** 0.5) & (largest < info.max**0.45)
