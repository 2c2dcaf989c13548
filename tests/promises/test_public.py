"""Nothing public, and no message, holds a protected value, an identifier, an order or a secret."""

import inspect
import re
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tomli_w

import offstat
from offstat.cli.main import main
from offstat.core.parallel import Pool
from offstat.release.steps import Swap
from offstat.workflow.examples import NAMES, Example

from .catalogue import SECRET, aimed, every, gives, has_input, kinds, ready, run, takes, target_of
from .markers import EXTREME, PLACE, markers_in, order_in, planted, records_in, text_in

pytestmark = pytest.mark.filterwarnings("ignore:The default load_merged_cells")

FORMATS = ["xlsx", "sav", "dta", "parquet"]
RECORDS = re.compile(r"data\.\w+|synthetic\.csv|copy_\d+\.csv")
EXPORTS = re.compile(r'"offstat:exports".*?"offstat:design"', re.DOTALL)
VARIANTS = {
    "recode": [
        {"column": "income", "width": 10_000, "top": None},
        {"column": "income", "width": None, "top": None, "top_quantile": 0.99, "tail": "mean"},
        {"column": "income", "width": None, "top": None, "top_quantile": 0.9, "by": "region"},
    ],
    "suppress": [{}, {"household": "household", "publish_households": True}],
    "pram": [{}, {"strata": "sex"}],
    "microaggregate": [{}, {"centre": "median"}],
    "replicate_weights": [{"replicates": 8}],
    "aggregate_areas": [{"p": 1}],
}
"""Options in place of the example's, where those publish more or are refused."""
JOB = {"data": "survey.sav", "keys": ["age", "marital"], "weight": "weight", "formats": FORMATS}
JOB |= {"keep": ["batch", "tenure"], "household": "household", "id": "person", "copies": 2}
JOBS = {
    "ladder": JOB | {"limits": {"correct": 0.02}},
    "households": JOB
    | {
        "amounts": ["income"],
        "publish_households": True,
        "pointers": ["spouse"],
        "pseudo_design": True,
        "strata": "stratum",
        "limits": {"correct": 0.5, "dropped": 0.2},
        "estimand": [{"by": ["marital"]}],
        "candidate": [
            {
                "name": "noise",
                "steps": [
                    {"step": "recode", "column": "age", "width": 20, "top": 60},
                    {"step": "suppress"},
                    {"step": "add_noise"},
                ],
            }
        ],
    },
}
THROUGH_PUBLISH = ("demo", "publish", "approve", "load_release")
"""The test of jobs publishes, approves and loads. A demo has no input."""
OFFERS = {
    "choose_release": {"release"},
    "check_output": {"safer", "requester_report"},
    "learn_network": {"sample", "publish"},
    "read_network": {"sample"},
}
"""The results' ways to something public. A network that is read has no records behind it."""


@pytest.fixture
def place(tmp_path):
    (tmp_path / PLACE).mkdir()
    return tmp_path / PLACE


def on_markers(call, **options):
    spared = [*call.options.get("margins", ())]
    first = planted(call.tables[0], spared)
    return run(replace(call, tables=(first, *call.tables[1:]), options=call.options | options))


def leaks(folder, capsys):
    """What a saved release and its description on the command line give away, by file."""
    release, found = offstat.load_release(folder), {}
    hiding = [x for x in release.mechanism if not isinstance(x, Swap)]  # a swap only moves levels
    protected = {name for x in hiding for name in (*x.changes, *getattr(x, "keys", ()))}
    in_records = {f"zqxfew_{name}" for name in release.data}
    in_records |= {f"zqxlone_{name}" for name in set(release.data) - protected}
    for path in folder.iterdir():
        has_records, text = RECORDS.fullmatch(path.name), text_in(path)
        found[path.name] = markers_in(text) - in_records
        if not has_records:  # the exports only map the records' levels to each format's codes
            found[path.name] |= markers_in(EXPORTS.sub("", text))
        if has_records and "batch" in (records := records_in(path)):
            found[path.name] |= order_in(records)
    assert main(["load-release", str(folder)]) == main(["load-release", str(folder), "--json"]) == 0
    found["printed"] = markers_in("".join(capsys.readouterr()))
    return {name: markers for name, markers in found.items() if markers}


def saved(release, folder):
    columns = ["batch"] if "batch" in release.data else []
    ready(release).save(folder, columns=columns, formats=FORMATS, secret=SECRET)
    return folder


@pytest.mark.parametrize(
    ("name", "options"),
    [
        pytest.param(name, options, id=f"{name}-{number}")
        for name in NAMES
        if gives(name, offstat.Release) and name not in THROUGH_PUBLISH
        for number, options in enumerate(VARIANTS.get(name, [{}]))
    ],
)
def test_a_release_holds_no_marker(name, options, baseline, place, capsys):
    release = on_markers(baseline.call, **options)
    assert leaks(saved(release, place / "public"), capsys) == {}


@pytest.mark.parametrize("job", JOBS)
def test_a_job_publishes_no_marker(job, place, capsys):
    offstat.write_table(
        planted(offstat.generate_survey(records=2000, seed=0)), place / "survey.sav"
    )
    assert markers_in(text_in(offstat.init(place / "survey.sav", out=place / "job.toml"))) == {
        "zqxcolumn",  # it lists the columns and their titles, for the office
        "zqxtitle",
    }
    (place / "job.toml").write_text(tomli_w.dumps(JOBS[job]))
    offstat.publish(place / "job.toml", out=place / "out", draft=True, secret=SECRET, workers=1)
    assert "batch" in offstat.approve(place / "out").data
    assert leaks(place / "out" / "public", capsys) == {}
    assert SECRET in markers_in(text_in(place / "out" / "confidential" / "secret.txt"))


def test_a_chosen_release_holds_no_marker(baseline_of, place, capsys):
    release = on_markers(baseline_of("choose_release").call, keep=["batch"]).release
    assert leaks(saved(release, place / "public"), capsys) == {}


def test_what_a_requester_gets_holds_no_marker(baseline_of, place, capsys):
    check = on_markers(baseline_of("check_output").call, id="person")
    check.requester_report(place / "requester.html")
    assert markers_in(text_in(place / "requester.html")) == set()
    release = check.safer(store=place / "store", secret=SECRET)
    release.save(place / "public", formats=FORMATS, secret=SECRET)
    assert leaks(place / "public", capsys) == {}


@pytest.mark.parametrize("graph", ["private", "learnt"])
def test_a_public_network_holds_no_marker(graph, baseline_of, place, capsys):
    network = on_markers(baseline_of("learn_network").call)
    public = network.publish(place / "page.html", epsilon=1, graph=graph)
    public.write_bif(place / "network.bif")
    assert [markers_in(text_in(path)) for path in place.iterdir()] == [set(), set()]
    release = (public if graph == "private" else network).sample(2000, secret=SECRET)
    assert not markers_in(release.data.to_csv())
    assert leaks(saved(release, place / "public"), capsys) == {}


@every(lambda name: gives(name, offstat.Result), but=THROUGH_PUBLISH)
def test_a_result_is_confidential_but_for_the_offers_tested_here(name, baseline):
    kind, offers = kinds(name)[0], set()
    for member, value in inspect.getmembers(kind):
        function = getattr(value, "fget", value)
        if inspect.isfunction(function) and not member.startswith("_"):
            gives_release = "Release" in str(function.__annotations__.get("return"))
            is_for_others = re.search("publi|_report", member)
            offers |= {member} if gives_release or is_for_others else set()
    assert offers == OFFERS.get(name, set())


def test_every_public_function_has_an_example():
    functions = {x for x in offstat.__all__ if inspect.isfunction(getattr(offstat, x))}
    assert functions - set(NAMES) == {"warm_up"}  # which only runs the examples


def test_the_search_finds_a_leak_in_every_format(place, capsys, monkeypatch):
    table = planted(offstat.generate_survey(records=800, seed=0))
    monkeypatch.setattr("offstat.release.release.arranged", lambda x, *_: (x, np.arange(len(x))))
    monkeypatch.setattr("offstat.release.package.LEAST_HOLDERS", 0)
    release = offstat.recode(table, column="age", width=10)
    exact = ["batch", "person", "income", "note", "health"]
    release.save(place / "public", exact=exact, formats=FORMATS)
    found = leaks(place / "public", capsys)
    for kind in ["csv", *FORMATS]:
        assert found[f"data.{kind}"] >= {"identifier", "extreme", "zqxnote", "rows", "neighbours"}
        assert ("zqxlabel" in found[f"data.{kind}"]) == (kind != "csv")
    assert found["datapackage.json"] & found["report.html"] >= {"zqxlabel", "zqxlone_health"}
    assert markers_in(f"<text>98,765,432</text> {place}") == {"extreme", PLACE}


class Accepted(BaseException):
    """The checks are over, and the long work would start."""


def faulty(frame, name):
    """The frame with each kind of fault in one column, beside a marker."""
    is_number = frame[name].dtype.kind in "iuf"
    faults = [["zqxtext"], [-EXTREME, EXTREME], [EXTREME, np.inf, np.nan]]
    for values in faults if is_number else [["zqxtext", "ZQXTEXT", "zqxtext", None]]:
        column = frame[name].astype(object if isinstance(values[0], str) else float)
        column.iloc[3 : 3 + len(values)] = values
        yield frame.assign(**{name: column}).rename(index="zqxindex{}".format)


def bad_inputs(given, options, place):
    """Files that cannot be read, and the input with faults in each column that is used."""
    (place / "damaged.csv").write_bytes(b'a,b\nzqxtext,"98765432.1\n1,2,zqxtext\xff')
    (place / "empty").mkdir(exist_ok=True)
    yield from (place / name for name in ("absent/absent.csv", "damaged.csv", "empty"))
    frame = given.data if isinstance(given, offstat.Release) else given
    if isinstance(frame, pd.DataFrame):
        words = set(re.findall(r"\w+", repr(options)))
        for name in [x for x in frame if x in words] or [x for x in frame if x != "geometry"][:2]:
            yield from faulty(frame, name)


@pytest.fixture
def messages(monkeypatch):
    """The errors and the advice that some calls give before their long work."""
    real = Pool.map

    def reading_only(pool, function, *arguments, **options):
        if not function.__module__.startswith("offstat.io"):
            raise Accepted
        return real(pool, function, *arguments, **options)

    def of(calls):
        errors = []
        with monkeypatch.context() as patch, warnings.catch_warnings(record=True) as advice:
            patch.setattr(Pool, "map", reading_only)
            warnings.simplefilter("always", offstat.OffstatWarning)
            for call in calls:
                try:
                    run(call)
                except offstat.OffstatError as error:
                    errors.append(str(error))
                except Accepted:
                    continue
        assert errors
        return errors + [str(x.message) for x in advice]

    return of


@every(has_input)
def test_a_message_about_bad_input_quotes_no_value_and_no_path(name, baseline, place, messages):
    call, writes = replace(baseline.call, obstacle=None), takes(name, "force")
    call = aimed(call, place / target_of(call).name) if writes else call
    calls = (
        replace(call, tables=(*call.tables[:number], bad, *call.tables[number + 1 :]))
        for number, given in enumerate(call.tables[: 1 if writes else None])
        for bad in bad_inputs(given, call.options, place)
    )
    assert list(filter(markers_in, messages(calls))) == []


def test_a_message_about_a_jobs_data_quotes_no_value_and_no_path(place, messages):
    survey, job = offstat.generate_survey(records=300, seed=0), place / "job.toml"
    job.write_text(tomli_w.dumps(JOBS["households"] | {"data": "survey.csv"}))

    def calls():
        for name in ("age", "marital", "income", "weight", "household", "person", "spouse"):
            for frame in faulty(survey, name):
                frame.to_csv(place / "survey.csv", index=False)
                yield Example((job,), {"out": place / "out"}, "publish")

    said = messages(calls())
    assert len(said) >= 10
    assert list(filter(markers_in, said)) == []
