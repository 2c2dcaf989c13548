# Times one call in survey, laeken, sdcMicro or base R, and prints JSON: peers.R FILE TASK [NUMBER]
arguments <- commandArgs(TRUE)
p <- read.csv(arguments[1], na.strings = "", stringsAsFactors = TRUE)
design <- function() svydesign(~db030, strata = ~db040, weights = ~rb050, data = p)
indicator <- function(f, ...) f("eqIncome", "rb050", breakdown = "db040", data = p, ...)
bootstrap <- function(f) {
  indicator(f, design = "db040", cluster = "db030", var = "bootstrap", bootType = "naive", R = 100)
}
factors <- function(count = as.integer(arguments[3]), x = as.matrix(p)) {
  fit <- if (nrow(x) == ncol(x)) factanal(covmat = x, factors = count) else
    factanal(x, count, scores = "Bartlett")
  fit$criteria[["objective"]]
}
tasks <- list(
  survey = list(
    svytotal = function() svyby(~eqIncome, ~db040, design(), svytotal),
    svymean = function() svyby(~eqIncome, ~db040, design(), svymean),
    svyratio = function() svyby(~eqIncome, ~db040, design(), svyratio, denominator = ~hsize),
    svyquantile = function() svyby(~eqIncome, ~db040, design(), svyquantile, 0.5),
    svyglm = function() svyglm(eqIncome ~ age + rb090 + db040, design()),
    svytable = function() svytable(~ db040 + rb090, design()),
    calibrate = function() {
      totals <- 1.01 * colSums(model.matrix(~ db040 + rb090, p) * p$rb050)
      calibrate(design(), ~ db040 + rb090, totals, calfun = "raking", aggregate.stage = 1)
    },
    as.svrepdesign = function() as.svrepdesign(design(), "subbootstrap", replicates = 256)
  ),
  laeken = list(
    bootstrap_gini = function() bootstrap(gini),
    bootstrap_arpr = function() bootstrap(arpr),
    gini = function() indicator(gini)
  ),
  sdcMicro = list(
    pram = function() pram(p, variables = "db040"),
    globalRecode = function() globalRecode(p$age, breaks = seq(-5, 100, 5)),
    addNoise = function() addNoise(p["eqIncome"], variables = "eqIncome", noise = 10)
  ),
  stats = list(factanal = factors)
)
package <- names(Filter(function(own) arguments[2] %in% names(own), tasks))
suppressMessages(library(package, character.only = TRUE))
task <- tasks[[package]][[arguments[2]]]
cpu <- function(repeats) sum(system.time(for (i in 1:repeats) answer <<- task())[1:2]) / repeats
seconds <- cpu(1)
if (seconds < 1) seconds <- min(seconds + 0.001, cpu(ceiling(0.2 / (seconds + 0.002))))
cat(jsonlite::toJSON(list(
  tool = paste(if (package == "stats") "R" else package, packageVersion(package)),
  seconds = seconds, answer = if (is.numeric(answer) && length(answer) == 1) answer else NA
), auto_unbox = TRUE, digits = NA))
