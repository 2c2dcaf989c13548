"""The public page in Chromium, driven through the DevTools protocol on a pipe."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest

import offstat

CHROMIUM = shutil.which("chromium")
FLAGS = """--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run
--disable-background-networking --disable-component-update --disable-sync"""
ODD = "</script><img src=x onerror=\"document.title='run'\">"
SHOWN = """[...document.querySelectorAll(".card")].map((card) =>
  [...card.querySelectorAll(".level")].map((row) => ({ ...row.dataset, text: row.innerText })))"""

pytestmark = pytest.mark.skipif(not CHROMIUM or os.name != "posix", reason="needs chromium")


class Browser:
    def __init__(self, process):
        self.process, self.session, self.events = process, {}, []

    def receive(self):
        text = bytearray()
        while (byte := self.process.stdout.read(1)) != b"\0":
            assert byte, "Chromium has stopped"
            text += byte
        self.events.append(message := json.loads(text))
        return message

    def call(self, method, **params):
        request = {"id": 1, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (message := self.receive()):
            pass
        return message["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, path):
        tab = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Page", "Runtime", "Network"):
            self.call(f"{domain}.enable")
        self.call("Page.setLifecycleEventsEnabled", enabled=True)
        loader = self.call("Page.navigate", url=path.as_uri())["loaderId"]
        while (loader, "load") not in [
            (x["loaderId"], x["name"]) for x in self.seen("Page.lifecycleEvent")
        ]:
            self.receive()

    def run(self, code):
        answer = self.call("Runtime.evaluate", expression=code, returnByValue=True)
        assert "exceptionDetails" not in answer
        return answer["result"].get("value")


@pytest.fixture
def browser(tmp_path):
    flags = [*FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", CHROMIUM, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Browser(process)
        process.terminate()


@pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")
def test_the_page_shows_what_its_network_answers(browser, survey, tmp_path):
    columns = ["age", "sex", "marital", "activity", "tenure", "health", "income"]
    survey["sex"] = np.where(survey["sex"] == "male", ODD, "female")
    network = offstat.learn_network(
        survey, columns=columns, weight="weight", cluster="household", seed=1
    )
    page = network.publish(tmp_path / "page.html", epsilon=20, title=ODD)
    browser.open(tmp_path / "page.html")

    def check(given):
        for node, rows in zip(page.nodes, browser.run(SHOWN), strict=True):
            others = {name: levels for name, levels in given.items() if name != node.name}
            expected = page.query(node.name, given=others)
            for column in ("estimate", "lower", "upper"):
                shown = [float(row[column]) for row in rows]
                assert shown == pytest.approx(expected[column].tolist(), abs=1e-7)
            for row, label, share in zip(rows, node.labels, expected["estimate"], strict=True):
                name, percent, _ = row["text"].strip().split("\n")
                assert name == label
                assert float(percent.rstrip("%")) == pytest.approx(100 * share, abs=0.51)

    given = {}
    check(given)
    for variable, level in [(0, 3), (2, 1), (0, 2), (1, 0), (6, 1)]:
        card = f'document.querySelectorAll(".card")[{variable}]'
        browser.run(f'{card}.querySelectorAll("input")[{level}].click()')
        given.setdefault(columns[variable], []).append(page.nodes[variable].levels[level])
        check(given)
    browser.run('document.querySelector("button").click()')
    check({})
    assert browser.run("document.title") == ODD
    assert not browser.seen("Runtime.exceptionThrown")
    requests = [x["request"]["url"] for x in browser.seen("Network.requestWillBeSent")]
    assert requests == [(tmp_path / "page.html").as_uri()]
