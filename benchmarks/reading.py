"""Time `read_table` beside pandas' reading of the same CSV as text, and see how it grows.

Each figure comes from a fresh process. pandas is timed with and without pyarrow, which changes
how it holds text.
"""

import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
from run import in_new_process, timed

ROWS = 1_000_000


def write_files(folder):
    import pandas as pd

    import offstat

    rng = np.random.default_rng(4)
    days = pd.Timestamp("1930-01-01") + pd.to_timedelta(rng.integers(0, 30_000, ROWS), "D")
    frames = {
        "survey, 19 columns": offstat.generate_survey(records=ROWS, seed=4),
        "small codes, 7 columns": {f"k{i}": rng.integers(0, 10 * i + 2, ROWS) for i in range(7)},
        "amounts, 5 columns": {f"x{i}": rng.lognormal(9, 1, ROWS).round(2) for i in range(5)},
        "identifiers and dates, 3 columns": {
            "id": [f"P{x:017}" for x in rng.permutation(ROWS)],
            "name": [f"name {x}" for x in rng.integers(0, 50_000, ROWS)],
            "born": days.strftime("%d.%m.%Y"),
        },
    }
    for name, frame in frames.items():
        pd.DataFrame(frame).to_csv(folder / f"{name}.csv", index=False)
    header, rows = (folder / "survey, 19 columns.csv").read_text().split("\n", 1)
    (folder / "survey, ten times the rows.csv").write_text(f"{header}\n{rows * 10}")


def measure(path, reader, storage):
    """The best of three times, and the megabytes that reading added."""
    import pandas as pd

    import offstat

    pd.options.mode.string_storage = storage
    read = offstat.read_table
    if reader == "pandas":

        def read(path):
            return pd.read_csv(path, dtype=str, keep_default_na=False)

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = [timed(lambda: read(path))[0]]
    added = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    seconds += [timed(lambda: read(path))[0] for _ in range(2)]
    return min(seconds), added / (2**20 if sys.platform == "darwin" else 2**10)


def main():
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(write_files, Path(folder))
        for path in sorted(Path(folder).iterdir()):
            for storage in ("pyarrow", "python"):
                (ours, memory), (theirs, peer_memory) = (
                    in_new_process(measure, path, reader, storage) for reader in ("us", "pandas")
                )
                print(
                    f"{path.stem}, {storage} text: {ours:.2f} s and {memory:,.0f} MB; pandas "
                    f"{theirs:.2f} s and {peer_memory:,.0f} MB; ratio {ours / theirs:.2f}"
                )


if __name__ == "__main__":
    main()
