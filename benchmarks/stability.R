# Time a loop of glmnet over 100 halves of the rows: on one core, then on CORES.
# Usage: Rscript stability.R CORES FOLDER FAMILY
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[2])
doubles <- lapply(c(X = "X", y = "y", lambdas = "lambdas"),
                  function(name) readBin(name, "double", file.size(name) / 8))
n <- length(doubles$y)
X <- matrix(doubles$X, nrow = n, byrow = TRUE)

selected <- function(number) {
  half <- sample(n, n %/% 2)
  glmnet(X[half, ], doubles$y[half], family = arguments[3], lambda = doubles$lambdas)$beta != 0
}

for (cores in c(1, as.integer(arguments[1]))) {
  loop <- function() Reduce("+", parallel::mclapply(1:100, selected, mc.cores = cores))
  cat(min(replicate(3, system.time(loop())[["elapsed"]])), "\n")
}
