"""`demo`: the main job, on a generated survey."""

import tempfile
from pathlib import Path

from offstat.core.parallel import Pool
from offstat.core.progress import announce
from offstat.core.secrecy import Secret
from offstat.io.files import PathLike
from offstat.io.writing import write_table
from offstat.workflow.choice import Choice
from offstat.workflow.generating import generate_survey
from offstat.workflow.publishing import Run, run_job

JOB = """\
data = "survey.csv"
keys = ["age", "sex", "region", "marital", "education"]
amounts = ["income"]
weight = "weight"
strata = "stratum"
household = "household"
keep = ["tenure"]
sensitive = ["health"]

[limits]
correct = 0.01
claims = 0.001
"""


def demo(
    *, out: PathLike = "demo", records: int = 10_000, seed: int | None = 1, force: bool = False
) -> Choice:
    """Run the main job on a generated household survey.

    The survey and its job file are left in `out/confidential`, to experiment with.

    Parameters
    ----------
    out
        The folder to write.
    records
        The size of the survey.
    seed
        Which survey to generate.
    force
        Replace the folder of an earlier run.
    """
    announce("Generating a survey")
    with tempfile.TemporaryDirectory() as folder:
        data, job = Path(folder, "survey.csv"), Path(folder, "job.toml")
        write_table(generate_survey(records=records, seed=seed), data)
        job.write_text(JOB, encoding="utf-8")
        extras = {data.name: data.read_text(encoding="utf-8")}
        return run_job(job, Run(Path(out), Secret.of(None), Pool(), force, extras=extras))
