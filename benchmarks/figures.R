# Times one figure by region on the EU-SILC file, in laeken or survey: figures.R FILE TASK
suppressMessages({library(survey); library(laeken)})
arguments <- commandArgs(TRUE)
p <- read.csv(arguments[1], na.strings = "", stringsAsFactors = TRUE)
design <- function() svydesign(~db030, strata = ~db040, weights = ~rb050, data = p)
indicator <- function(f, ...) f("eqIncome", "rb050", breakdown = "db040", data = p, ...)
bootstrap <- function(f) indicator(f, design = "db040", cluster = "db030", var = "bootstrap", bootType = "naive", R = 100)
tasks <- list(
  total = function() svyby(~eqIncome, ~db040, design(), svytotal),
  quantile = function() svyby(~eqIncome, ~db040, design(), svyquantile, 0.5),
  gini = function() bootstrap(gini),
  poverty_rate = function() bootstrap(arpr),
  gini_alone = function() indicator(gini),
  calibrate = function() {
    totals <- 1.01 * colSums(model.matrix(~ db040 + rb090, p) * p$rb050)
    calibrate(design(), ~ db040 + rb090, totals, calfun = "raking", aggregate.stage = 1)
  }
)
seconds <- min(replicate(2, sum(system.time(tasks[[arguments[2]]]())[1:2])))
cat(sprintf('{"cpu_seconds": %f}\n', seconds))
