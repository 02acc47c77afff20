# The other end of glmnet.py. Reads a case as raw doubles, then answers each tolerance (0 for the
# default) with the seconds taken and the paths.
suppressMessages(library(glmnet))
options(warn = -1)
glmnet.control(fdev = 0, devmax = 1)

arguments <- commandArgs(trailingOnly = TRUE)
sizes <- setNames(as.integer(arguments[-(1:2)]), c("cores", "n", "p", "replicates", "lams"))
input <- file("stdin", "rb")
output <- file("/dev/stdout", "wb", raw = TRUE)
receive <- function(count) readBin(input, "double", count)
send <- function(values) {
  writeBin(as.double(values), output)
  flush(output)
}

X <- matrix(receive(sizes["n"] * sizes["p"]), sizes["n"])
Y <- matrix(receive(sizes["n"] * sizes["replicates"]), sizes["n"])
lams <- receive(sizes["lams"])
folds <- receive(sizes["n"])

# cv.glmnet spreads its folds through foreach. This backend forks, and needs no further package.
foreach::setDoPar(function(loop, body, scope, cores) {
  steps <- as.list(iterators::iter(loop))
  parallel::mclapply(steps, function(step) eval(body, step, scope), mc.cores = cores)
}, data = sizes[["cores"]], info = function(cores, item) NULL)

fit <- function(X, y, tol) {
  control <- if (tol > 0) list(thresh = tol, maxit = 1e8) else list()
  if (arguments[1] == "glmnet") {
    return(glmnet(X, y, lambda = lams, standardize = FALSE, type.gaussian = arguments[2],
                  control = control))
  }
  cv.glmnet(X, y, lambda = lams, standardize = FALSE, type.gaussian = arguments[2],
            control = control, foldid = folds, parallel = sizes[["cores"]] > 1)$glmnet.fit
}

# A path that stops short is NaN from there on.
whole <- function(model) {
  path <- matrix(NaN, 1 + ncol(X), length(lams))
  path[, seq_along(model$a0)] <- rbind(model$a0, as.matrix(model$beta))
  path
}

for (warm_up in 1:2) fit(X[, 1:5], Y[, 1], 0)
send(0)
while (length(tol <- receive(1))) {
  start <- Sys.time()
  models <- lapply(seq_len(ncol(Y)), function(r) fit(X, Y[, r], tol))
  seconds <- as.double(Sys.time() - start, units = "secs")
  send(c(seconds, unlist(lapply(models, whole))))
}
