# The other end of glmnet.py. Reads a case as raw doubles, then answers each tolerance (0 for the
# default) with the seconds taken and the paths.
suppressMessages(library(glmnet))
options(warn = -1)
glmnet.control(fdev = 0, devmax = 1)

arguments <- commandArgs(trailingOnly = TRUE)
choices <- setNames(as.list(arguments[1:4]), c("method", "family", "gaussian", "logistic"))
sizes <- setNames(as.integer(arguments[-(1:4)]),
                  c("cores", "n", "p", "replicates", "lams", "classes", "stored"))
input <- file("stdin", "rb")
output <- file("/dev/stdout", "wb", raw = TRUE)
receive <- function(count) readBin(input, "double", count)
send <- function(values) {
  writeBin(as.double(values), output)
  flush(output)
}

response <- function(replicate) {
  if (choices$family != "cox") return(receive(sizes["n"]))
  pairs <- matrix(receive(2 * sizes["n"]), 2)
  survival::Surv(pairs[1, ], pairs[2, ])
}

X <- if (sizes["stored"] == 0) matrix(receive(sizes["n"] * sizes["p"]), sizes["n"]) else {
  parts <- lapply(c(sizes["stored"], sizes["p"] + 1, sizes["stored"]), receive)
  Matrix::sparseMatrix(i = parts[[1]], p = parts[[2]], x = parts[[3]],
                       dims = unname(sizes[c("n", "p")]), index1 = FALSE)
}
Y <- lapply(seq_len(sizes["replicates"]), response)
lams <- receive(sizes["lams"])
folds <- receive(sizes["n"])

# cv.glmnet spreads its folds through foreach. This backend forks, and needs no further package.
foreach::setDoPar(function(loop, body, scope, cores) {
  steps <- as.list(iterators::iter(loop))
  parallel::mclapply(steps, function(step) eval(body, step, scope), mc.cores = cores)
}, data = sizes[["cores"]], info = function(cores, item) NULL)

fit <- function(X, y, tol) {
  control <- if (tol > 0) list(thresh = tol, maxit = 1e8) else list()
  if (choices$method == "glmnet") {
    return(glmnet(X, y, choices$family, lambda = lams, standardize = FALSE, control = control,
                  type.gaussian = choices$gaussian, type.logistic = choices$logistic))
  }
  cv.glmnet(X, y, lambda = lams, standardize = FALSE, type.gaussian = choices$gaussian,
            control = control, foldid = folds, parallel = sizes[["cores"]] > 1)$glmnet.fit
}

# A path that stops short is NaN from there on.
whole <- function(model) {
  path <- array(NaN, c(sizes["classes"], 1 + ncol(X), length(lams)))
  reached <- seq_along(model$lambda)
  path[, 1, reached] <- if (is.null(model$a0)) 0 else model$a0
  coefs <- if (is.list(model$beta)) model$beta else list(model$beta)
  for (class in seq_along(coefs)) path[class, -1, reached] <- as.matrix(coefs[[class]])
  path
}

for (warm_up in 1:2) fit(X[, 1:5], Y[[1]], 0)
send(0)
while (length(tol <- receive(1))) {
  start <- Sys.time()
  models <- lapply(Y, function(y) fit(X, y, tol))
  seconds <- as.double(Sys.time() - start, units = "secs")
  send(c(seconds, unlist(lapply(models, whole))))
}
