"""Every public name, where it lives, and for a command, its line in `offstat --help`.

This file imports nothing, which keeps `import offstat` and the help quick.
"""

COMMANDS = {
    "demo": ("workflow.demo", "Run the main job on a generated survey."),
    "init": ("workflow.starter", "Write a commented job file for a data file."),
    "publish": ("workflow.publishing", "Measure, protect, choose and write a release."),
    "approve": ("workflow.approving", "Release a reviewed draft, byte for byte."),
    "audit_release": ("workflow.audit.auditing", "Test a public file as an intruder would."),
    "tabulate": ("analyse.tabulation", "Estimate shares, allowing for a release's protection."),
    "mean": ("analyse.figures", "Estimate means, allowing for a release's protection."),
    "total": ("analyse.figures", "Estimate totals, or the population."),
    "ratio": ("analyse.figures", "Estimate the ratio of two totals."),
    "quantile": ("analyse.figures", "Estimate medians and other quantiles."),
    "poverty_rate": ("analyse.figures", "Estimate the share below the poverty line."),
    "gini": ("analyse.figures", "Estimate the Gini coefficient."),
    "regress": ("analyse.regression", "Fit a linear or logistic regression to a release."),
    "complete": ("analyse.completion", "Draw completed copies of a release, for R or Stata."),
    "assess_risk": ("protect.risk.assess", "Estimate the re-identification risk."),
    "key_frequencies": ("protect.frequencies", "Count each record's matches; add l-diversity."),
    "special_uniques": ("protect.suda", "Score records that stand out on few keys (SUDA)."),
    "recode": ("protect.recoding", "Band numbers, merge categories, or code the tails."),
    "suppress": ("protect.suppression.suppress", "Blank key values to reach k-anonymity."),
    "synthesize": ("protect.synthesis.synthesize", "Redraw the keys of rare records, in copies."),
    "pram": ("protect.randomising", "Randomise a category by a published matrix."),
    "round_amounts": ("protect.masking", "Round amounts to a base or to significant digits."),
    "add_noise": ("protect.masking", "Multiply amounts by random factors."),
    "microaggregate": (
        "protect.microaggregation.microaggregate",
        "Replace numbers by group means.",
    ),
    "calibrate": ("protect.calibrating", "Rake the weight to known totals."),
    "pseudo_design": ("protect.designing", "Replace strata and clusters by mixed ones."),
    "replicate_weights": ("protect.designing", "Replace strata and clusters by replicates."),
    "drop_households": ("protect.households", "Leave out very large households, and reweight."),
    "swap_households": ("protect.households", "Swap households with rare rosters between areas."),
    "check_output": ("protect.outputs.checking", "Test whether outputs give the data away."),
    "factor_analysis": ("models.factors.analysis", "Fit factors, and score the records."),
    "interval_mean": ("analyse.intervals.mean", "Estimate a mean from answers given as ranges."),
    "cluster_series": ("series.clusters.cluster", "Group time series by their dynamics."),
    "choose_release": ("workflow.choosing", "Pick the most useful of the safe candidates."),
    "load_release": ("release.release", "Check a saved release and describe it."),
    "link_records": ("combine.linkage.link", "Link two files that share no identifier."),
    "deduplicate": ("combine.linkage.deduplicate", "Find the records that are one person."),
    "generate_people": ("combine.linkage.people", "Generate two registers with typing errors."),
    "generate_survey": ("workflow.survey", "Generate a household survey of any size."),
}

OTHERS = {
    "read_table": "io.files",
    "write_table": "io.writing",
    "Table": "io.table",
    "Variable": "io.codebook",
    "Blank": "io.codebook",
    "Release": "release.release",
    "Result": "results.result",
    "Posterior": "results.posterior",
    "Sampling": "core.chains",
    "OffstatError": "core.errors",
    "InputError": "core.errors",
    "UnsafeError": "core.errors",
    "ConvergenceError": "core.errors",
    "OffstatWarning": "core.errors",
}

MODULES = {name: module for name, (module, _) in COMMANDS.items()} | OTHERS
