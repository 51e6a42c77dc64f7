# glmnet's paths. path_peers.py describes the arguments.
suppressMessages(library(glmnet))
glmnet.control(fdev = 0, devmax = 1)
given <- commandArgs(trailingOnly = TRUE)
listed <- function(text) as.numeric(strsplit(text, ",")[[1]])
part <- function(name) {
  path <- file.path(given[2], name)
  readBin(path, "double", file.size(path) / 8)
}
y <- part("y")
folds <- part("folds")
X <- matrix(part("X"), length(y), byrow = TRUE)
is_squared <- given[3] == "squared"
cat(0, "\n")
for (tol in listed(given[6])) {
  start <- Sys.time()
  for (fold in listed(given[5])) {
    held <- folds == fold
    fit <- glmnet(
      if (fold) X[!held, ] else X, y[!held],
      family = if (is_squared) "gaussian" else "binomial", alpha = listed(given[4]),
      lambda = part("alphas"), standardize = FALSE, thresh = tol, maxit = 1e7
    )
    if (fold) {
      eta <- predict(fit, X[held, ])
      colSums(if (is_squared) (eta - y[held])^2 else log1p(exp(eta)) - y[held] * eta)
    }
  }
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  writeBin(as.vector(coef(fit)), file.path(given[2], sprintf("%s-%.0e", given[1], tol)))
  cat(seconds, "\n")
}
