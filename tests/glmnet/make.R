# Write results.json: small problems, with glmnet's paths and CV curves at a tight tolerance.
# Usage: Rscript make.R, in this folder.
suppressMessages({library(glmnet); library(jsonlite)})
glmnet.control(fdev = 0, devmax = 1, thresh = 1e-20, maxit = 1e7, epsnr = 1e-14, mxitnr = 1000)
set.seed(1)
n <- 100
X <- round(matrix(rnorm(n * 6), n) + 0.5 * rnorm(n) + rep(0:5 / 2, each = n), 2)
X[runif(n * 6) < rep(c(0.2, 0.7), each = n)] <- 0
signal <- drop(scale(X[, 1:4] %*% c(1, -1, 0.5, -0.3)))
weights <- round(runif(n, 0.5, 2), 1)
exposure <- round(runif(n, 0.5, 3), 1)
folds <- rep(1:4, length.out = n)
responses <- list(
  gaussian = round(signal + rnorm(n), 2),
  binomial = rbinom(n, 1, plogis(signal)),
  poisson = rpois(n, exposure * exp(signal - 1)),
  multinomial = findInterval(signal + rnorm(n), c(-0.5, 1))
)
lambdas <- 0.3 * 0.5^(0:7)

run <- function(family, alpha = 1, lower = -Inf, upper = Inf, relax = FALSE) {
  offset <- if (family == "poisson") log(exposure)
  result <- do.call(cv.glmnet, list(
    X, responses[[family]], family = family, alpha = alpha, lambda = lambdas, foldid = folds,
    weights = weights, offset = offset, lower.limits = lower, upper.limits = upper, relax = relax
  ))
  table <- function(own) unname(t(as.matrix(own)))
  path <- coef(result$glmnet.fit)
  case <- list(family = family, l1_ratio = alpha, mean = result$cvm, se = result$cvsd,
               path = if (is.list(path)) unname(lapply(path, table)) else table(path))
  if (is.finite(lower)) case$lower <- lower
  if (is.finite(upper)) case$upper <- upper
  if (relax) {
    case$blends <- unname(lapply(result$relaxed$statlist, function(own) own$cvm))
    case$refits <- table(coef(result$glmnet.fit, gamma = 0))
  }
  case
}

cases <- list(
  run("poisson"), run("poisson", 0.5, upper = 0.3), run("poisson", 0),
  run("multinomial"), run("multinomial", 0.5), run("multinomial", 0),
  run("gaussian", lower = 0), run("gaussian", lower = -0.2, upper = 0.3),
  run("binomial", 0.5, lower = 0), run("binomial", 0, lower = -0.2),
  run("gaussian", relax = TRUE), run("binomial", relax = TRUE), run("poisson", relax = TRUE)
)
data <- list(X = X, y = responses, weights = weights, exposure = exposure, folds = folds)
write_json(c(data, list(glmnet = as.character(packageVersion("glmnet")), lambdas = lambdas, cases = cases)),
           "results.json", auto_unbox = TRUE, digits = 12)
