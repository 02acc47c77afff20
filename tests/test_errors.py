"""A plain call refuses bad input at once, naming the argument, the place and the remedy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TALL, regression

import jstructreg as jsr

N, P = TALL
X, y = regression()
ENTRY_POINTS = {
    "fit": lambda **given: jsr.fit(**{"lam": 0.1} | given),
    "path": jsr.path,
    "lambda_max": jsr.lambda_max,
    "exact_path": jsr.exact_path,
}


def spoilt(array, place, value):
    """A copy that is bad at this place, and again at its very end."""
    array = np.array(array, float)
    array[place] = array.flat[-1] = value
    return array


BAD_VALUES = [
    ({"X": spoilt(X, (3, 2), np.nan)}, r"X\[3, 2\] is nan.*finite"),
    ({"X": jnp.asarray(spoilt(X, (0, 5), -np.inf))}, r"X\[0, 5\] is -inf"),
    ({"y": spoilt(y, 4, np.nan)}, r"y\[4\] is nan"),
    ({"y": spoilt(y, 4, np.inf)}, r"y\[4\] is inf"),
    ({"y": np.ma.masked_array(y, np.arange(N) == 6)}, r"y\[6\] is nan"),
    ({"y": spoilt(y, 4, np.nan), "sample_weight": np.arange(N) != 4}, r"y\[39\] is nan"),
    ({"y": y * 1e200}, "rescale"),
    ({"sample_weight": spoilt(np.ones(N), 2, -1)}, r"sample_weight\[2\] is -1"),
    ({"sample_weight": spoilt(np.ones(N), 2, np.nan)}, r"sample_weight\[2\] is nan"),
    ({"sample_weight": spoilt(np.ones(N), 2, np.inf)}, r"sample_weight\[2\] is inf"),
    ({"sample_weight": np.zeros(N)}, "sample_weight must not be all 0"),
    ({"offset": spoilt(y, 1, np.nan)}, r"offset\[1\] is nan"),
    ({"penalty": jsr.Lasso(spoilt(np.ones(P), 3, -2))}, r"weights\[3\] is -2"),
    ({"penalty": jsr.Lasso(spoilt(np.ones(P), 3, np.nan))}, r"weights\[3\] is nan"),
    ({"penalty": jsr.ElasticNet(1.5)}, r"l1_ratio is 1.5.*\[0, 1\]"),
    ({"penalty": jsr.ElasticNet(np.full(P, 0.5))}, "l1_ratio must be one number"),
    ({"bounds": (0.1, 1)}, r"bounds\[0\] is 0.1"),
    ({"bounds": (-1, spoilt(np.ones(P), 4, -0.5))}, r"bounds\[1\]\[4\] is -0.5"),
    ({"bounds": (np.nan, 1)}, r"bounds\[0\] is nan"),
    ({"unpenalized": [0, P]}, r"unpenalized\[1\] is 12"),
    ({"unpenalized": ["age"]}, "'age'.*data frame"),
    ({"unpenalized": np.arange(P) % 2}, "make it boolean"),
]
BAD_SHAPES = [
    ({"X": X[:, 0]}, r"X must be \(rows, columns\)"),
    ({"X": X[:0], "y": y[:0]}, "X has no rows"),
    ({"X": X[:, :0]}, "X has no columns"),
    ({"X": [[1, 2], [3]], "y": [1, 2]}, "X must be a rectangular"),
    ({"y": y[1:]}, r"y must be \(40,\).*\(39,\)"),
    ({"y": y[:, None, None]}, "y must be"),
    ({"y": 1.0}, "y must be"),
    ({"sample_weight": np.ones(N - 1)}, r"sample_weight must be \(40,\).*\(39,\)"),
    ({"sample_weight": np.ones((N, 1))}, "sample_weight must be"),
    ({"offset": y[:, None]}, "offset must be"),
    ({"penalty": jsr.Lasso(np.ones(P + 1))}, r"weights must be \(12,\)"),
    ({"unpenalized": [True, False]}, r"unpenalized.*\(12,\)"),
    ({"bounds": (0, 1, 2)}, "bounds must be a pair"),
    ({"bounds": np.array(0.0)}, "bounds must be a pair"),
    ({"bounds": (np.zeros(3), None)}, r"bounds\[0\] must be"),
]
BAD_TYPES = [
    ({"X": X.astype(str)}, "X must hold real numbers"),
    ({"X": X + 0j}, "X must hold real numbers"),
    ({"y": ["a"] * N}, "y must hold real numbers"),
    ({"y": None}, "y must hold real numbers"),
    ({"penalty": jsr.Lasso}, r"instance such as jsr.Lasso\(\)"),
    ({"penalty": 0.1}, "penalty must be"),
    ({"penalty": jsr.ElasticNet("half")}, "l1_ratio must hold real numbers"),
    ({"penalty": jsr.Lasso("adaptive")}, "weights must hold real numbers"),
    ({"intercept": "no"}, "intercept must be True or False"),
    ({"standardize": None}, "standardize must be True or False"),
    ({"unpenalized": [0.5]}, "unpenalized must be"),
]


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize(
    ("error", "change", "message"),
    [
        pytest.param(error, *case, id=case[1])
        for error, cases in [(ValueError, BAD_VALUES + BAD_SHAPES), (TypeError, BAD_TYPES)]
        for case in cases
    ],
)
def test_arguments_that_all_share(entry, error, change, message):
    with pytest.raises(error, match=message):
        ENTRY_POINTS[entry](**{"X": X, "y": y} | change)


@pytest.mark.parametrize(
    ("entry", "error", "change", "message"),
    [
        ("fit", ValueError, {"lam": -0.1}, "lam is -0.1.*at least 0"),
        ("fit", ValueError, {"lam": np.nan}, "lam is nan"),
        ("fit", ValueError, {"lam": np.inf}, "lam is inf"),
        ("fit", ValueError, {"lam": [0.1, 0.2]}, "jsr.path"),
        ("fit", TypeError, {"lam": None}, "lam"),
        ("fit", ValueError, {"init": np.zeros(3)}, r"init must be \(12,\)"),
        ("fit", ValueError, {"init": spoilt(np.ones(P), 2, np.nan)}, r"init\[2\] is nan"),
        ("fit", ValueError, {"tol": -1}, "tol is -1"),
        ("fit", ValueError, {"max_steps": 0}, "max_steps must be at least 1"),
        ("fit", TypeError, {"max_steps": 2.5}, "max_steps must be a whole number"),
        ("fit", ValueError, {"solver": "lars"}, "'auto', 'fista' or 'exact'"),
        ("fit", ValueError, {"solver": "exact", "penalty": jsr.ElasticNet()}, "use 'auto'"),
        ("fit", TypeError, {"loss": "squared"}, "loss must be"),
        ("path", ValueError, {"solver": "exact", "penalty": jsr.Ridge(), "bounds": (0, 1)}, "bou"),
        ("path", ValueError, {"lams": [1, -1, -2]}, r"lams\[1\] is -1"),
        ("path", ValueError, {"lams": [1, np.nan]}, r"lams\[1\] is nan"),
        ("path", ValueError, {"lams": []}, "lams must be"),
        ("path", ValueError, {"lams": 0.1}, "lams must be"),
        ("path", ValueError, {"n_lams": 0}, "n_lams must be at least 1"),
        ("path", TypeError, {"n_lams": 10.0}, "n_lams must be a whole number"),
        ("path", ValueError, {"lam_min_ratio": 0}, "lam_min_ratio is 0"),
        ("path", ValueError, {"lam_min_ratio": 2}, "lam_min_ratio is 2"),
        ("exact_path", ValueError, {"penalty": jsr.Ridge()}, "use jsr.path"),
        ("exact_path", ValueError, {"y": y[:, None]}, "jax.vmap"),
        ("exact_path", ValueError, {"max_knots": 0}, "max_knots must be at least 1"),
    ],
)
def test_arguments_of_one_function(entry, error, change, message):
    with pytest.raises(error, match=message):
        ENTRY_POINTS[entry](**{"X": X, "y": y} | change)


def test_a_bad_value_of_X_is_found_in_a_row_of_no_weight():
    with pytest.raises(ValueError, match=r"X\[39, 11\] is nan"):
        jsr.lambda_max(spoilt(X, (-1, -1), np.nan), y, sample_weight=np.arange(N) < N - 1)


def test_a_number_too_large_for_float32_is_not_called_infinite(x64_off):
    with pytest.raises(ValueError, match="float32.*x64"):
        jsr.lambda_max(spoilt(X, (3, 2), 1e60), y)


def test_shapes_and_concrete_values_are_checked_under_jit_too():
    with pytest.raises(ValueError, match="y must be"):
        jax.jit(lambda y: jsr.fit(X, y, lam=0.1))(y[1:])
    with pytest.raises(ValueError, match="lam is -1"):
        jax.jit(lambda y: jsr.fit(X, y, lam=-1))(y)


@pytest.mark.parametrize(("lams", "message"), [([1, -1], r"lams\[1\] is -1"), ([[1]], "lams must")])
def test_lams_of_an_exact_path(lams, message):
    with pytest.raises(ValueError, match=message):
        jsr.exact_path(X, y).at(lams)
