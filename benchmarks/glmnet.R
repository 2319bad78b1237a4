# Time cv.glmnet on one job. Usage: Rscript glmnet.R CORES DIRECTORY, as for contestants.py.
suppressMessages({library(glmnet); library(jsonlite)})
arguments <- commandArgs(trailingOnly = TRUE)
cores <- as.integer(arguments[1])
setwd(arguments[2])
if (cores > 1) suppressMessages({library(doMC); registerDoMC(cores)})
long_call_seconds <- 2  # glmnet has no start-up cost, so a first call this long is not repeated

job <- fromJSON("job.json")
if (job$tight) glmnet.control(thresh = 1e-9)
read_doubles <- function(name) readBin(name, "double", file.size(name) / 8)
y <- read_doubles("y")
X <- if (job$sparse) {
  Matrix::sparseMatrix(i = read_doubles("rows"), p = read_doubles("starts"), x = read_doubles("X"),
                       dims = c(length(y), job$p), index1 = FALSE)
} else {
  matrix(read_doubles("X"), nrow = length(y), byrow = TRUE)
}
lambdas <- read_doubles("lambdas")
folds <- read_doubles("folds") + 1

resident_megabytes <- function(field) {
  if (!file.exists("/proc/self/status")) return(NA)
  as.numeric(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE))) / 1000
}

cross_validate <- function(l1_ratio) {
  # Covariance updates are the quicker kind on tall data, but the default only below p = 500.
  cv.glmnet(X, y, family = job$family, alpha = l1_ratio, lambda = lambdas, foldid = folds,
            standardize = FALSE, parallel = cores > 1, relax = job$relax,
            lower.limits = if (job$nonnegative) 0 else -Inf,
            type.gaussian = if (nrow(X) > 5 * ncol(X)) "covariance" else "naive")
}

before <- resident_megabytes("VmRSS")
seconds <- c()
cat("ready\n", file = "progress", append = TRUE)
while (length(seconds) == 0 ||
       (!job$single_call && seconds[1] < long_call_seconds &&
        sum(seconds[-1]) < job$repeat_seconds)) {
  start <- Sys.time()
  fits <- lapply(job$l1_ratios, cross_validate)
  seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
  cat(tail(seconds, 1), "\n", file = "progress", append = TRUE)
}
best <- which.min(sapply(fits, function(fit) min(fit$cvm)))
result <- list(seconds = I(seconds), megabytes = I(resident_megabytes("VmHWM") - before),
               l1_ratio = job$l1_ratios[best])
path <- fits[[best]]$glmnet.fit
classes <- if (job$family == "multinomial") coef(path) else list(coef(path))
rows <- lapply(classes, function(own) rbind(path$lambda, as.matrix(own)))
writeBin(as.vector(do.call(rbind, rows)), "fits")
write_json(result, "result.json", auto_unbox = TRUE, digits = NA, na = "null")
