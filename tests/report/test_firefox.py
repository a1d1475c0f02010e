"""The first screen, audio, saving and printing in Firefox, driven over WebDriver BiDi."""

import base64
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from commands import wait_until
from pages import SCREENS, plot_texts
from websockets.sync.client import connect

FIREFOX = shutil.which("firefox-esr")
pytestmark = pytest.mark.skipif(
    not (FIREFOX and shutil.which("pdftotext")), reason="needs firefox-esr and pdftotext"
)


class Tab:
    def __init__(self, socket, downloads):
        self.socket, self.downloads = socket, downloads
        self.send("session.new", capabilities={})
        self.context = self.send("browsingContext.getTree")["contexts"][0]["context"]

    def send(self, method, **params):
        self.socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        reply = json.loads(self.socket.recv(timeout=300))
        assert reply["type"] == "success", reply
        return reply["result"]

    def visit(self, path, width=1366, height=657):
        own = {"context": self.context}
        self.send("browsingContext.navigate", url=path.as_uri(), wait="complete", **own)
        self.send("browsingContext.setViewport", viewport={"width": width, "height": height}, **own)

    def evaluate(self, expression):
        options = {
            "target": {"context": self.context},
            "awaitPromise": True,
            "userActivation": True,
        }
        outcome = self.send("script.evaluate", expression=expression, **options)
        assert outcome["type"] == "success", outcome
        return outcome["result"].get("value")


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    profile, downloads = tmp_path_factory.mktemp("profile"), tmp_path_factory.mktemp("downloads")
    preferences = {
        "browser.download.folderList": 2,
        "browser.download.dir": str(downloads),
        "browser.download.viewableInternally.enabledTypes": "",
        "network.dns.disabled": True,  # Firefox's own services stay out of the test
        "network.proxy.type": 0,
    }
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(v)});" for name, v in preferences.items())
    (profile / "user.js").write_text("\n".join(lines))
    command = [FIREFOX, "--headless", "--no-remote", "--profile", profile]
    firefox = subprocess.Popen([*command, "--remote-debugging-port", "0"])
    try:
        address = profile / "WebDriverBiDiServer.json"
        wait_until(lambda: address.exists() and address.stat().st_size)
        url = "ws://127.0.0.1:{ws_port}/session".format(**json.loads(address.read_text()))
        with connect(url, max_size=None, proxy=None, open_timeout=300) as socket:
            yield Tab(socket, downloads)
    finally:
        firefox.terminate()
        firefox.wait()


@pytest.mark.parametrize("screen", SCREENS)
def test_the_summary_is_on_the_first_screen(tab, one_run_page, several_runs_page, screen):
    for page in (one_run_page, several_runs_page):
        tab.visit(page, *screen)
        first = "document.querySelector('#summary tbody tr, #summary li')"
        bottom = tab.evaluate(f"{first}.getBoundingClientRect().bottom")
        assert 100 < bottom <= screen[1]
        assert tab.evaluate("document.documentElement.scrollWidth") <= screen[0]


def test_a_clip_decodes(tab, one_run_page):
    tab.visit(one_run_page)
    duration = tab.evaluate("""new Promise((done, fail) => {
        document.querySelector('.playlist summary').click();
        const player = document.querySelector('audio');
        player.oncanplaythrough = () => done(player.duration);
        player.onerror = () => fail(player.error.message);
        player.preload = 'auto';
        player.load();
    })""")
    assert duration == pytest.approx(0.2, abs=0.15)


def test_a_plot_is_saved(tab, one_run_page):
    tab.visit(one_run_page)
    tab.evaluate("document.querySelector('a[download^=gender][download$=svg]').click()")
    saved = Path(tab.downloads, "gender-female-and-male.svg")
    wait_until(lambda: saved.exists() and saved.read_bytes().endswith(b"</svg>\n"))
    assert "Gender: female and male" in plot_texts(saved.read_bytes())


def test_folded_parts_are_printed(tab, one_run_page, printed_facts):
    tab.visit(one_run_page)
    pdf = base64.b64decode(tab.send("browsingContext.print", context=tab.context)["data"])
    paper = subprocess.run(["pdftotext", "-", "-"], input=pdf, capture_output=True).stdout
    assert [fact for fact in printed_facts if fact not in " ".join(paper.decode().split())] == []
