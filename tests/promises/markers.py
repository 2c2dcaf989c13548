"""Planting values that must not become public, and searching every kind of file for them."""

import html
import re
import sqlite3
import zipfile
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.parquet
import pyreadstat

import offstat

from .catalogue import SECRET

PLACE = "zqxplace"
"""The name of the folder that input and output lie in."""
EXTREME, FIRST_ID = 98_765_432.1, 7_310_000_000
NUMBERS = re.compile(r"\d+(?:\.\d+)?(?:e[+-]?\d{1,2})?"), re.compile(r"\d{1,3}(?:,\d{3})+")
RARE_IN = ("region", "marital", "education", "health", "tenure")
WORDS = re.compile(
    rf"zqx(?:(?:lone|few|absent)_(?:{'|'.join(RARE_IN)})|label|title|column|unused|note|index|text)"
    rf"|{PLACE}|{SECRET}"
)


def planted(frame, spared=()):
    """The records as a labelled table, with markers and with `batch`, which tells their order.

    In each column of `RARE_IN`, one person alone is "zqxlone_NAME", and five are "zqxfew_NAME".
    """
    frame, rows, labels = frame.reset_index(drop=True), np.arange(len(frame)), {}
    alone = iter(rows[::7] if "household" not in frame else rows[frame["household_size"] == 1][::2])
    for name in frame.columns.difference([*spared, "weight", "geometry"]):
        if name in ("person", "household", "spouse"):
            frame[name] += FIRST_ID * (frame[name] > 0)
        elif frame[name].dtype == float:
            frame.loc[next(alone), name] = EXTREME
        elif name in RARE_IN:
            lone, few, absent = (f"zqx{kind}_{name}" for kind in ("lone", "few", "absent"))
            frame.loc[[next(alone) for _ in range(6)], name] = [lone, *[few] * 5]
            frame[name] = pd.Categorical(frame[name], [*sorted(set(frame[name])), absent])
            labels[name] = dict.fromkeys([lone, few, absent], "zqxlabel")
    frame = frame.assign(
        batch=10 * rows // rows.size,
        zqxcolumn="zqxunused",
        note=[f"zqxnote about the person in row {row}" for row in rows],
    )
    table = offstat.Table.of(frame.set_axis([f"zqxindex{row}" for row in rows]))
    codebook = {x: replace(v, labels=labels.get(x, {})) for x, v in table.codebook.items()}
    codebook["note"] = replace(codebook["note"], label="zqxtitle")
    return replace(table, codebook=codebook)


def records_in(path):
    """A data file, read by another library than ours."""
    match path.suffix:
        case ".sav":
            return pyreadstat.read_sav(path, user_missing=True)[0]
        case ".dta":
            return pd.read_stata(path, convert_categoricals=False)
        case ".xlsx":
            return pd.read_excel(path, engine="calamine")
        case ".parquet":
            return pd.read_parquet(path)
    return pd.read_csv(path)


def text_in(path):
    """A file's name and bytes, and whatever its format packs or encodes."""
    parts = [path.name, html.unescape(path.read_bytes().decode("latin-1"))]
    match path.suffix:
        case ".xlsx":
            with zipfile.ZipFile(path) as book:
                parts += [book.read(part).decode() for part in book.namelist()]
        case ".gpkg":
            with closing(sqlite3.connect(path)) as layers:
                parts += layers.iterdump()
        case ".sav" | ".dta" | ".parquet":
            parts += [str(column.unique().tolist()) for _, column in records_in(path).items()]
    if path.suffix == ".parquet":
        table = pyarrow.parquet.read_table(path).unify_dictionaries()
        parts += [str(getattr(x.chunk(0), "dictionary", "")) for x in table.columns]
    return "\n".join(parts)


def markers_in(text):
    """The planted words, and "extreme" or "identifier" for a number, however it is rounded."""
    found = set(WORDS.findall(text.lower()))
    spellings = {x for pattern in NUMBERS for x in pattern.findall(text)}
    numbers = np.array([float(x.replace(",", "")) for x in spellings])
    if any(np.isclose(numbers, x, rtol=1e-5).any() for x in (EXTREME, EXTREME**2)):
        found.add("extreme")
    if np.isin(numbers, FIRST_ID + np.arange(1, 10_000)).any():
        found.add("identifier")
    return found


def order_in(records):
    """What follows the input's order: the rows, their neighbours, or a column of numbers."""
    if "household" in records:
        records = records.drop_duplicates("household")
    numbers = records.select_dtypes("number").assign(rows=np.arange(len(records)))
    ranks = numbers.loc[:, numbers.nunique() > 1].rank()
    follows = ranks.drop(columns="batch").corrwith(ranks["batch"]).abs()
    follows["neighbours"] = (records["batch"].diff() == 0).mean() - 0.1
    return set(follows.index[follows > 0.2])
