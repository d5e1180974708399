# The counterpart of worker.py for R's packages.
args <- commandArgs(trailingOnly = TRUE)
contender <- args[1]
task <- args[2]
path <- function(name) file.path(args[3], name)
read <- function(name) readBin(path(name), "double", file.size(path(name)) / 8)

if (!requireNamespace(contender, quietly = TRUE)) quit(status = 3)
y <- read("y")
levels <- read("levels")
X <- matrix(read("X"), nrow = length(y), byrow = TRUE)

each_set <- function(size, fit) {
  function() sapply(seq(0, length(y) - size, size), function(i) fit(X[i + 1:size, ], y[i + 1:size]))
}
# For intervals, the second of `levels` is the number of rows in each set.
nid <- function(X, y) {
  fit <- quantreg::rq(y ~ X, tau = levels[1])
  errors <- tryCatch(summary(fit, se = "nid")$coefficients[, 2], error = \(e) NaN * coef(fit))
  coef(fit) + outer(errors, qt(c(0.025, 0.975), length(y) - length(errors)))
}
with_dummies <- function() {
  columns <- as(Matrix::sparse.model.matrix(~ X[, 1] + X[, 2] + factor(X[, 3])), "RsparseMatrix")
  loadNamespace("SparseM")
  design <- new("matrix.csr",
    ra = columns@x, ja = columns@j + 1L, ia = columns@p + 1L, dimension = dim(columns)
  )
  function() quantreg::rq.fit.sfn(design, y, tau = levels)$coefficients
}
formulas <- function() {
  folder <- dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE)))
  texts <- readLines(file.path(folder, "formulas.txt"))
  men <- data.frame(
    wage = y, education = X[, 1], experience = X[, 2], ethnicity = factor(X[, 3]),
    smsa = factor(X[, 4]), region = factor(X[, 5]), parttime = factor(X[, 6])
  )
  function() {
    sapply(texts, function(text) {
      fit <- quantreg::rq(as.formula(text), tau = levels, data = men, method = "fn")
      print(summary(fit, se = "nid"))
      coef(fit)[["education"]]
    })
  }
}
call <- switch(contender,
  conquer = switch(task,
    smoothed = function() conquer::conquer(X, y, tau = levels)$coeff,
    levels = function() conquer::conquer.process(X, y, tauSeq = levels)$coeff,
    bootstrap = function() {
      ends <- conquer::conquer(X, y, tau = levels, ci = "bootstrap", B = 500)$normCI
      (ends[, 2] - ends[, 1]) / 3.92
    },
    cv = function() conquer::conquer.cv.reg(X, y, lambdaSeq = rev(levels), kfolds = 5)$coeff.min,
    intervals = each_set(levels[2], function(X, y) {
      conquer::conquer(X, y, tau = levels[1], ci = "asymptotic")$asyCI
    })
  ),
  quantreg = switch(task,
    smoothed = ,
    exact = function() quantreg::rq.fit.pfn(cbind(1, X), y, tau = levels)$coefficients,
    levels = ,
    exact_levels = function() quantreg::rq.fit.pfnb(cbind(1, X), y, tau = levels)$coefficients,
    batch = ,
    exact_batch = each_set(200, function(X, y) {
      quantreg::rq.fit.br(cbind(1, X), y, tau = levels)$coefficients
    }),
    sparse = with_dummies(),
    formulas = formulas(),
    intervals = each_set(levels[2], nid)
  )
)

megabytes <- function(field) {
  as.numeric(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE))) / 1024
}
linux <- file.exists("/proc/self/clear_refs")
times <- c()
peak <- NaN
while (!length(times) || (sum(times[-1]) < 0.5 || length(times) < 4) && sum(times) < 10) {
  if (length(times) < 4) invisible(gc())
  if (linux) {
    cat("5", file = "/proc/self/clear_refs")
    before <- megabytes("VmRSS")
  }
  start <- Sys.time()
  answer <- suppressWarnings(call())
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  if (task == "intervals") break
  if (linux && length(times) == 1) peak <- megabytes("VmHWM") - before
}
warm <- median(if (length(times) > 1) times[-1] else times)
writeBin(c(times[1], warm, peak, as.vector(answer)), path("result"))
