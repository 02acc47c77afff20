"""Who races in each suite, and the targets. ``cases.SUITES`` holds the problems."""

import dataclasses
from collections.abc import Callable

from benchmarks.case import Case
from benchmarks.environment import CORES
from benchmarks.layers import Layers
from benchmarks.losses import Cox, Hinge, Huber, Logistic, Multinomial, Poisson, Quantile
from benchmarks.penalties import MCP, Fused, Groups, Nuclear, Slope
from benchmarks.protocol import Contestant, Ladder
from benchmarks.relative import Relative
from benchmarks.studies import Studies
from benchmarks.versus import Lane, Versus

DECADES = tuple(float(f"1e-{k}") for k in range(1, 21))
BY_CHANGE = Ladder(DECADES, start=1e-7, gain=1)  # for those that stop when an update is small
BY_OPTIMALITY = Ladder(DECADES[:12], start=1e-3, gain=2.5)


def gram_is_cheap(case: Case) -> bool:
    n, p = case.X.shape
    return p <= max(n, 1000)


def alone(case: Case) -> bool:
    return not case.is_batch


def has(*kinds: type) -> Callable[[Case], bool]:
    """Whether a case's loss or penalty is of one of these kinds."""
    return lambda case: isinstance(case.loss, kinds) or isinstance(case.penalty, kinds)


def is_group_lasso(case: Case) -> bool:
    return isinstance(case.penalty, Groups) and not case.penalty.l1_ratio


def is_sparse_group_lasso(case: Case) -> bool:
    return isinstance(case.penalty, Groups) and not is_group_lasso(case)


def is_signal(case: Case) -> bool:
    return case.X is None


def only(suits: Callable[[Case], bool], *peers: Contestant) -> list[Contestant]:
    """The peers, each kept to those of its cases that pass ``suits``."""
    return [
        dataclasses.replace(peer, suits=lambda case, own=peer.suits: suits(case) and own(case))
        for peer in peers
    ]


def with_gram(peer: Contestant) -> Contestant:
    return peer.variant("Gram", options={"gram": True}, suits=gram_is_cheap)


def threaded(peer: Contestant) -> Contestant:
    return peer.variant("all cores", options={"cores": CORES}, suits=alone)


def ours(function: str) -> Contestant:
    return Contestant(f"jsr.{function}", f"ours:{function}", BY_OPTIMALITY._replace(start=0.1))


PATH = ours("path")
FISTA = PATH.variant('solver="fista"', options={"solver": "fista"}, ladder=BY_OPTIMALITY)
FLOAT32 = PATH.variant("float32", options={"dtype": "float32"})
SHARDED = PATH.variant("a CPU device for each core", options={"devices": CORES})

ADELIE = Contestant("adelie", "peers.adelie:path", BY_CHANGE)
GLMNET = Contestant("glmnet", "peers.glmnet:path", BY_CHANGE)
LARS = Contestant("lars_path", "peers.sklearn:lars")
DESCENT = Contestant("lasso_path", "peers.sklearn:descent", BY_OPTIMALITY)
CELER = Contestant("celer", "peers.celer:path", BY_OPTIMALITY)
SKGLM = Contestant("skglm", "peers.skglm:path", BY_OPTIMALITY)
CV_GLMNET = Contestant("cv.glmnet", "peers.glmnet:cross_validate", BY_CHANGE)
LASSO_CV = Contestant("LassoCV", "peers.sklearn:cross_validate", BY_OPTIMALITY)

PACKAGES = (ADELIE, GLMNET, LARS, DESCENT, CELER, SKGLM)
LASSO_PEERS = (
    *map(with_gram, (LARS, DESCENT, GLMNET, ADELIE)),
    threaded(ADELIE),
    *PACKAGES,
)

SORTEDL1 = Contestant("sortedl1", "peers.sortedl1:path", BY_OPTIMALITY._replace(gain=2))
STRUCTURED_PEERS = (
    *only(has(Logistic, Poisson, Multinomial, Cox), GLMNET),
    *only(has(Logistic), GLMNET.variant("modified Newton", options={"newton": "modified.Newton"})),
    *only(is_group_lasso, with_gram(ADELIE)),
    *only(
        lambda case: is_group_lasso(case) or has(Logistic, Poisson, Cox)(case),
        ADELIE,
        threaded(ADELIE),
    ),
    *only(has(Slope), SORTEDL1, SORTEDL1.variant("permuted", options={"sweep": "permuted"})),
    *only(is_sparse_group_lasso, SKGLM.variant("groups", entry="peers.skglm:sparse_group")),
    *only(has(MCP), SKGLM.variant("MCP", entry="peers.skglm:mcp")),
)

CVXPY = Contestant("cvxpy", "peers.cvxpy:path", Ladder(DECADES[:12], 1e-5, gain=1.5), bar=10)
CLARABEL, OSQP, SCS = (
    CVXPY.variant(name, options={"solver": name.upper()}) for name in ("Clarabel", "OSQP", "SCS")
)
PROX_TV = [
    Contestant(f"prox-tv ({method})", "peers.prox_tv:path", options={"method": method}, bar=1 / 5)
    for method in ("hybridtautstring", "condat", "condattautstring", "dp", "kolmogorov")
]
HIGHS = [
    Contestant(f"HiGHS ({name})", "peers.sklearn:highs", options={"solver": solver})
    for name, solver in (("simplex", "highs-ds"), ("interior point", "highs-ipm"))
]
LIBLINEAR = Contestant("liblinear", "peers.sklearn:liblinear", BY_OPTIMALITY, {"order": "C"})
OTHER_PEERS = (
    *only(lambda case: has(Fused)(case) and not is_signal(case), CLARABEL, OSQP),
    *only(has(Nuclear), SCS),
    *only(is_signal, *PROX_TV),
    *only(has(Hinge), LIBLINEAR),
    *only(has(Quantile), *HIGHS),
    *only(has(Huber), SKGLM.variant("Huber", entry="peers.skglm:huber")),
)

SUITES: dict[str, Versus | Relative | Studies | Layers] = {
    "batches": Versus(
        lanes=[Lane(PATH, (6, 3)), Lane(FISTA, (2, 1), ("everyday",)), Lane(SHARDED)],
        peers=[peer for peer in LASSO_PEERS if peer.suits is not alone],
        defaults=[PATH, FLOAT32, *PACKAGES],
    ),
    "single": Versus(
        lanes=[Lane(PATH, (2, 1))],
        peers=LASSO_PEERS,
        defaults=[PATH, FLOAT32, *PACKAGES],
        first_call=3.0,
    ),
    "cv": Versus(
        lanes=[Lane(ours("cross_validate"), (4, 2))],
        peers=[
            CV_GLMNET,
            with_gram(CV_GLMNET),
            threaded(CV_GLMNET),
            LASSO_CV,
            with_gram(LASSO_CV),
            threaded(LASSO_CV),
        ],
        sample=2,
    ),
    "selection": Relative(
        baseline=Contestant("jsr.path", "ours:default_path"),
        targets=[
            (ours("information_criterion"), 1.5),
            (ours("linselect"), 3),
            (ours("gauss_lasso"), 3),
            (ours("scaled_lasso"), 1),
            (ours("adaptive_lasso"), 1),
        ],
    ),
    "sparse": Versus(
        lanes=[Lane(PATH, (1, 1))],
        peers=[GLMNET, with_gram(GLMNET), DESCENT.variant("sparse", entry="peers.sklearn:sparse")],
        longest_call=15.0,
    ),
    "gradients": Relative(
        baseline=Contestant("the fit", "ours:gradient"),
        targets=[
            (Contestant(f"gradient for {name}", "ours:gradient", options={"by": by}), 2)
            for by, name in enumerate(["X", "y", "lam"])
        ],
    ),
    "structured": Versus(lanes=[Lane(PATH, (2, 1))], peers=STRUCTURED_PEERS, longest_call=15.0),
    "others": Versus(lanes=[Lane(PATH, (2, 1))], peers=OTHER_PEERS, longest_call=15.0),
    "studies": Studies(peers=[CV_GLMNET, with_gram(LASSO_CV), with_gram(CV_GLMNET), LASSO_CV]),
    "layers": Layers(),
}
