"""``save`` and ``load``: equal results, the files of format 1, and files that are not sound."""

import dataclasses
import datetime
import json
import os
import stat
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import FRACTIONS, TALL, assert_close, lars, least_squares, regression

import jstructreg as jsr
from jstructreg.simulate import Study
from jstructreg.storage.parts import BUILT_IN

N, P = TALL
X, y = regression()
FRAME = pd.DataFrame(X, columns=[f"größe/{j}" for j in range(P)])
GROUPS = np.arange(P) % 3
FORMAT_1 = Path(__file__).parent / "data" / "format-1"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "result.npz"


@pytest.fixture
def reloaded(file):
    def there_and_back(result, **own):
        jsr.save(file, result)
        return jsr.load(file, **own)

    return there_and_back


def stored(name):
    return jsr.load(FORMAT_1 / f"{name}.npz")


def assert_equal(loaded, result):
    """In structure, with all that is static, and in each array's type and bits."""
    assert jax.tree.structure(loaded) == jax.tree.structure(result)
    for ours, theirs in zip(jax.tree.leaves(loaded), jax.tree.leaves(result), strict=True):
        np.testing.assert_array_equal(np.asarray(ours), np.asarray(theirs), strict=True)


def with_parts(**parts):
    """A fit that claims another penalty or loss, which saves compiling one for each."""
    fit = stored("fit")
    columns = fit._model.columns._replace(penalty=parts.get("penalty", fit.penalty))
    model = dataclasses.replace(fit._model, columns=columns, loss=parts.get("loss", fit.loss))
    return dataclasses.replace(fit, _model=model)


def test_a_loaded_path_is_equal_and_usable(reloaded):
    path = jsr.path(FRAME, y, lams=FRACTIONS)
    loaded = reloaded(path)
    assert_equal(loaded, path)
    assert_equal(loaded[2], path[2])
    assert isinstance(loaded.coef, jax.Array) and repr(loaded) == repr(path)
    assert repr(loaded.table()) == repr(path.table())
    np.testing.assert_array_equal(loaded.predict(FRAME.iloc[:, ::-1]), path.predict(FRAME))


class Scaled(jsr.Penalty):
    def __init__(self, factor):
        self.factor = factor

    def value(self, coef, lam=1.0):
        return jsr.Lasso().value(coef, lam * self.factor)

    def prox(self, point, step, lam=1.0):
        return jsr.Lasso().prox(point, step, lam * self.factor)


class Expectile(jsr.Loss):
    def value(self, y, eta):
        return jnp.where(y > eta, 0.9, 0.1) * (y - eta) ** 2


OPTIONS = {"standardize": True, "unpenalized": [1], "bounds": (-1, None), "offset": X[:, 3]}
RESULTS = {
    "options": lambda: jsr.fit(X, y, lam=0.1, sample_weight=np.arange(N), **OPTIONS),
    "signal": lambda: jsr.fit(None, y, jsr.FusedLasso(), lam=0.1),
    "classes": lambda: jsr.fit(
        X, np.arange(N) % 3, jsr.GroupLasso(), loss=jsr.Multinomial(3), lam=0.05
    ),
    "batch": lambda: jax.vmap(lambda w: jsr.path(X, y, jsr.GroupLasso(GROUPS, w), lams=FRACTIONS))(
        np.array([[1.0, 2.0, 3.0], [0.0, 1.0, 1.0]])
    ),
    "scaled": lambda: jsr.scaled_lasso(FRAME, y),
    "relaxed": lambda: jsr.cross_validate(FRAME, y, folds=3, lams=FRACTIONS, relax=[0.0, 1.0]),
    "criterion": lambda: jsr.information_criterion(X, y, lams=FRACTIONS),
    "stability": lambda: jsr.stability_selection(FRAME, y, key=jax.random.key(0), n_resamples=4),
    "exact": lambda: jsr.exact_path(FRAME, y, **OPTIONS),
    "exact batch": lambda: jax.vmap(lambda y: jsr.exact_path(X, y))(np.stack([y, y**2])),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS)
def test_any_result_loads_equal(reloaded, name):
    result = RESULTS[name]()
    loaded = reloaded(result)
    assert_equal(loaded, result)
    if isinstance(result, jsr.ExactPath):
        assert_equal(loaded.at(FRACTIONS), result.at(FRACTIONS))


@pytest.mark.slow
def test_refit_and_init_take_a_loaded_fit(reloaded):
    penalty = jsr.SparseGroupLasso(list("abc") * 4, weights=[0, 1, 2])
    fit = jsr.fit(FRAME, y, penalty, lam=0.3, standardize=True)
    loaded = reloaded(fit)
    assert_equal(jsr.refit(FRAME, y, loaded), jsr.refit(FRAME, y, fit))
    again = jsr.fit(FRAME, y, loaded.penalty, lam=0.3, standardize=True, init=loaded)
    assert again.n_steps < fit.n_steps


@pytest.mark.slow
def test_far_columns_keep_their_predictions(reloaded, x64_off):
    far = X + 1.7e9
    path = jsr.path(far, y + 1e6, lams=FRACTIONS)
    assert_equal(reloaded(path), path)
    assert_close(reloaded(path).predict(far) - 1e6, jsr.path(X, y, lams=FRACTIONS).predict(X), 0.02)


@pytest.mark.slow
def test_a_fit_with_classes_of_your_own(reloaded):
    fit = jsr.fit(X, y, Scaled(2.0), loss=Expectile(), lam=0.05)
    assert_equal(reloaded(fit, penalty=Scaled(1.0), loss=Expectile()), fit)


def test_your_own_class_must_be_given(file):
    penalty = jsr.backend.pytrees.as_pytree(Scaled(2.0), ())
    jsr.save(file, with_parts(penalty=penalty))
    assert jsr.load(file, penalty=Scaled(1.0)).penalty.factor == 2
    for wrong in (None, jsr.Lasso(), Scaled):
        with pytest.raises(ValueError, match=r"pass an instance.*penalty=Scaled\(...\)"):
            jsr.load(file, penalty=wrong)
    with pytest.raises(ValueError, match="holds 1 floats or arrays.*has 0"):
        jsr.load(file, penalty=Scaled(1))
    with pytest.raises(ValueError, match="built-in loss Squared"):
        jsr.load(file, penalty=Scaled(1.0), loss=Expectile())


WEIGHTS, HALF = np.linspace(2, 1, P), np.array(0.5)
PARTS = [
    jsr.Lasso(np.where(GROUPS, GROUPS - 1, np.inf)),
    jsr.Ridge(WEIGHTS),
    jsr.ElasticNet(HALF, WEIGHTS),
    jsr.GroupLasso(None, WEIGHTS),
    jsr.SparseGroupLasso(GROUPS, HALF, WEIGHTS[:3]),
    jsr.FusedLasso(HALF, WEIGHTS[1:]),
    jsr.Slope(WEIGHTS, HALF),
    jsr.NuclearNorm(),
    jsr.MCP(9 * HALF),
    jsr.SCAD(9 * HALF),
    jsr.Squared(),
    jsr.Absolute(),
    jsr.Quantile(HALF),
    jsr.Huber(HALF),
    jsr.Logistic(),
    jsr.Hinge(),
    jsr.Poisson(),
    jsr.Multinomial(np.int64(4)),
    jsr.Cox("breslow"),
]


@pytest.mark.parametrize("part", PARTS, ids=lambda part: type(part).__name__)
def test_each_penalty_and_loss(reloaded, part):
    role = "penalty" if isinstance(part, jsr.Penalty) else "loss"
    assert_equal(getattr(reloaded(with_parts(**{role: part})), role), part)


def test_the_format_knows_every_built_in_and_all_its_arguments():
    public = {*jsr.penalties.__all__, *jsr.losses.__all__} - {"Penalty", "Loss"}
    assert set(BUILT_IN) == public == {type(part).__name__ for part in PARTS}
    for kind, names in BUILT_IN.values():
        assert names == tuple(field.name for field in dataclasses.fields(kind))


LABELS = {
    "text": ["z", "é/\n", "10"],
    "integers": [10, 9, 2**70],
    "floats": [0.1, -np.inf, 1e-300],
    "booleans": [True, False, True],
    "bytes": [b"\xff", b"a", b""],
    "dates": [datetime.date(2020, month, 1) for month in (3, 1, 2)],
    "times": [datetime.datetime(2020, 1, 1, hour) for hour in (3, 1, 2)],
    "NumPy's scalars": list(np.array([3, 1, 2], "int16")),
    "array of text": np.array(["b", "c", "a"]),
    "array of dates": np.array(["2021", "2019", "2020"], "datetime64[ns]"),
    "categorical": pd.Categorical(["b", "c", "a"]),
    "tuples": pd.Series([(2, "a"), (1, "b"), (1, "a")]),
}


@pytest.mark.parametrize("kind", LABELS)
def test_group_labels(reloaded, kind):
    penalty = jsr.GroupLasso(LABELS[kind])
    assert reloaded(with_parts(penalty=penalty)).penalty == penalty


def test_other_labels_keep_their_order(reloaded):
    intervals = pd.cut([100, 2, 10, 2], [0, 2, 10, 100])
    with pytest.warns(UserWarning, match="Interval.*sorted order"):
        loaded = reloaded(with_parts(penalty=jsr.GroupLasso(intervals)))
    assert list(loaded.penalty.groups) == [2, 0, 1, 0]


def test_float64_is_kept_with_x64_off(file):
    fit = stored("fit")
    expected = np.asarray(fit.coef)
    with jax.enable_x64(False):
        with pytest.warns(UserWarning, match="float64, but x64 is off"):
            loaded = stored("fit")
        np.testing.assert_array_equal(loaded.coef, expected, strict=True)
        assert_close(loaded.predict(X), X @ expected + loaded.intercept, 1e-5)
        jsr.save(file, loaded)
    assert_equal(jsr.load(file), fit)


# The files of format 1 were written once, from the data above. They must never be written again.


def test_format_1_fit():
    fit = stored("fit")
    assert_close(fit.coef, lars(X, y, [0.1])[0])
    assert_close(fit.predict(FRAME.iloc[:, ::-1]), y.mean() + (X - X.mean(0)) @ fit.coef)
    assert (fit.lam, fit.df, fit.converged) == (0.1, np.count_nonzero(fit.coef), True)
    assert (fit.penalty, fit.loss, fit.feature_names) == (jsr.Lasso(), jsr.Squared(), (*FRAME,))


@pytest.mark.slow
def test_format_1_refit():
    fit = stored("fit")
    assert_close(jsr.refit(FRAME, y, fit).coef, least_squares(X, y, np.asarray(fit.coef) != 0)[0])


def test_format_1_batch_with_options():
    """Two paths under Huber's loss, in float32, on X + 1.7e9."""
    fits = stored("batch")
    fit = fits[1, 3]
    assert fits.coef.shape == (2, 4, P) and fits.coef.dtype == "float32"
    assert list(fit.penalty.groups) == list("cab") * 4 and fit.loss.delta == 2
    assert fit.penalty.weights.tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="offset"):
        fit.predict(X)
    residual = np.abs(y - fit.predict(X + 1.7e9, offset=X[:, 3]))
    loss = np.where(residual < 2, residual**2 / 2, 2 * (residual - 1))
    charged = np.where(np.arange(P) == 1, 0, fit.coef).reshape(4, 3)
    penalty = np.linalg.norm(charged, axis=0) @ [3, 1, 2]
    assert_close(fit.objective, np.average(loss, weights=np.arange(N)) + 0.02 * penalty, 1e-4)


def test_format_1_scaled():
    fit = stored("scaled")
    assert_close(fit.sigma, np.sqrt(np.mean((y - fit.predict(X)) ** 2)))


def test_format_1_exact_path():
    path = stored("exact_path")
    assert len(path.knots) == path.n_knots and path.knots[-1] == 0
    assert_close(path.coef, lars(X, y, path.knots))
    fits = path.at(FRACTIONS)
    assert_close(fits.coef, lars(X, y, FRACTIONS))
    assert_close(fits.intercept, y.mean() - fits.coef @ X.mean(0))
    assert fits.converged.all() and fits.feature_names == (*FRAME,)


def test_format_1_selection():
    """Two folds, of the even and of the odd rows."""
    selection, errors = stored("selection"), []
    for train, test in [(slice(i, None, 2), slice(1 - i, None, 2)) for i in (0, 1)]:
        eta = y[train].mean() + lars(X[train], y[train], FRACTIONS) @ (X[test] - X[train].mean(0)).T
        errors.append(np.mean((y[test] - eta) ** 2, axis=1) / 2)
    assert_close(selection.score, np.mean(errors, axis=0))
    assert_close(selection.score_se, np.abs(errors[0] - errors[1]) / 2)
    assert_close(selection.path.coef, lars(X, y, FRACTIONS))
    assert_equal(selection.best, selection.path[int(np.argmin(selection.score))])
    assert selection.one_se.lam >= selection.best.lam and selection.relax is None


def test_format_1_stability():
    found = stored("stability")
    assert_close(found.lams, FRACTIONS)
    assert_close(found.frequency * 8, np.round(found.frequency * 8))
    np.testing.assert_array_equal(found.selected, found.frequency.max(axis=0) >= 0.75)
    assert found.table()["feature"][0] == "größe/0"


def test_format_1_study(reloaded, x64_off):
    for study in (stored("study"), reloaded(stored("study"))):
        assert isinstance(study, Study) and study.failed == {"lasso/cv": 0, "array": 1}
        assert study.replicates.tolist() == [4, 5, 6] and study.key.tolist() == [0, 7]
        assert study.average("lasso/cv").mean == np.mean([0.1, 0.2, 0.6])
        expected = np.array([[1, 2], [3, np.nan], [5, 6]], "float32")
        np.testing.assert_array_equal(study.metrics["array"]["header"], expected, strict=True)


def contents(path):
    with np.load(path) as arrays:
        return dict(arrays)


@pytest.mark.parametrize("old", sorted(FORMAT_1.glob("*.npz")), ids=lambda path: path.stem)
def test_save_still_writes_format_1(file, old):
    jsr.save(file, jsr.load(old))
    np.testing.assert_equal(contents(file), contents(old))


def test_the_file_is_exactly_the_path_with_ordinary_permissions(tmp_path):
    (tmp_path / "plain").touch()
    jsr.save(str(tmp_path / "fit.v1"), stored("fit"))
    assert sorted(os.listdir(tmp_path)) == ["fit.v1", "plain"]
    assert (tmp_path / "fit.v1").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_saving_again_keeps_permissions_and_links(tmp_path, file):
    file.touch(0o600)
    (tmp_path / "latest").symlink_to(file)
    jsr.save(tmp_path / "latest", stored("fit"))
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 and (tmp_path / "latest").is_symlink()
    assert jsr.load(file).lam == 0.1


@pytest.mark.parametrize("failure", [OSError("disk full"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file(tmp_path, file, monkeypatch, failure):
    def fail(_):
        raise failure

    file.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        jsr.save(file, stored("fit"))
    assert file.read_bytes() == b"old" and os.listdir(tmp_path) == [file.name]


def test_what_cannot_be_saved(tmp_path, file):
    fit = stored("fit")
    with pytest.raises(TypeError, match="first argument must be the file's path"):
        jsr.save(fit, file)
    with pytest.raises(TypeError, match="must be one of Fit.*not dict"):
        jsr.save(file, {"fit": fit})
    with pytest.raises(TypeError, match="traced"):
        jax.jit(lambda fit: jsr.save(file, fit))(fit)
    with pytest.raises(FileNotFoundError, match="no folder"):
        jsr.save(tmp_path / "absent" / "fit.npz", fit)
    with pytest.raises(OSError, match="not an ordinary file"):
        jsr.save(tmp_path, fit)
    with pytest.raises(FileNotFoundError):
        jsr.load(file)


def test_damage_is_refused_or_harmless(file):
    whole, fit = (FORMAT_1 / "fit.npz").read_bytes(), stored("fit")
    for length in (0, 3, 100, len(whole) // 2, len(whole) - 1):
        file.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="result.npz is damaged"):
            jsr.load(file)
    for place in range(0, len(whole), 11):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            loaded = jsr.load(file)
        except ValueError as error:
            assert "is damaged" in str(error)
        else:  # such as a date in the archive's index
            assert_equal(loaded, fit)


def header_with(old, new):
    text = contents(FORMAT_1 / "fit.npz")["header"].tobytes().decode()
    assert old in text and json.loads(text)
    return np.frombuffer(text.replace(old, new).encode(), "uint8")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: {"format_version": 2, "header": None}, "version 2.*newer.*upgrade"),
        (lambda: {"format_version": 0}, "damaged"),
        (lambda: {"format_version": None, "header": None}, "not written by jsr.save"),
        (lambda: {"gap": None}, "damaged.*gap"),
        (lambda: {"coef": np.zeros(3)}, "damaged.*coef"),
        (lambda: {"coef": np.zeros(P, object)}, "damaged.*pickle"),
        (lambda: {"header": header_with('"is_path"', '"path"')}, "damaged.*is_path"),
        (lambda: {"header": header_with("Lasso", "os.path")}, "'os.path'.*newer"),
    ],
)
def test_newer_foreign_and_altered_files(file, change, message):
    arrays = contents(FORMAT_1 / "fit.npz") | change()
    np.savez(file, **{name: array for name, array in arrays.items() if array is not None})
    with pytest.raises(ValueError, match=message):
        jsr.load(file)
