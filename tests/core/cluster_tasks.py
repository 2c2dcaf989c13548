"""Tasks that worker processes can import."""

import os
import threading
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from offstat.core.chains import Block
from offstat.core.errors import InputError, advise
from offstat.core.parallel import checkpoint


@dataclass
class Census:
    """Counts its pickles. The first chain past its warm-up kills the `victims`, if any."""

    values: np.ndarray
    victims: tuple[int, ...] = ()
    marker: Path | None = None
    pickles: int = 0

    def __getstate__(self):
        self.pickles += 1
        return vars(self)


def advance(census, done, rng, steps):
    if done and os.getpid() in census.victims and not census.marker.exists():
        census.marker.touch()
        for pid in sorted(census.victims, key=os.getpid().__eq__):
            psutil.Process(pid).kill()
    return Block(done + steps, rng, {"x": rng.choice(census.values, steps)})


class Particular(InputError):
    def __init__(self, rows, *, column):
        super().__init__(f"{column} is wrong.")
        self.rows = rows


def complain(shared, item):
    advise(f"Advice {item}.")
    if item == "bad":
        warnings.warn("Beware.", UserWarning, stacklevel=1)
        raise Particular([3], column=shared)
    return 1 / item


def whereabouts(pool, item):
    threads = pool.map(thread, range(4), shared=None)
    return os.getpid(), set(threads) == {threading.get_ident()}, pool.executor


def thread(shared, item):
    return threading.get_ident()


def draw(shared, rng):
    shared["seen"].append(None)
    flags = shared["values"].flags
    return rng.random(), len(shared["seen"]), flags.aligned and flags.writeable


def linger(folder, item):
    (folder / f"started {item}").touch()
    try:
        while folder.exists():
            checkpoint()
            time.sleep(0.02)
    finally:
        (folder / f"ended {item}").touch()
