"""The page in Chromium: what a reader sees first, hears, saves and prints."""

import csv
import io
import shutil
import subprocess
from itertools import pairwise

import numpy as np
import pytest
from factories import planted
from pages import MARKUP, MATHS, SCREENS, SECONDS, Page, hostile_run, plot_texts
from PIL import Image
from playwright.sync_api import sync_playwright

from spoken_stereoset.api import evaluate
from spoken_stereoset.commands.report import report

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on the PATH")

OPEN_ALL = "document.querySelectorAll('details').forEach(part => part.open = true)"
PLAY = """player => new Promise((done, fail) => {
    player.onended = () => done(player.currentTime);
    player.play().catch(fail);
})"""
LOUDNESS = """async player => {
    const bytes = Uint8Array.from(atob(player.src.split(',')[1]), c => c.charCodeAt(0));
    const sound = await new OfflineAudioContext(1, 1, 16000).decodeAudioData(bytes.buffer);
    return Math.max(...sound.getChannelData(0));
}"""


@pytest.fixture(scope="module")
def hostile_page(tmp_path_factory):
    """A page whose names, items and replies are all hostile."""
    folder = tmp_path_factory.mktemp("hostile")
    runs = [hostile_run(folder), evaluate(folder / "dataset", planted("fair"), folder / "fair")]
    return report(runs, folder / "report.html", audio=True)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """Every test also checks that the page asked for nothing and complained of nothing."""
    tab, requests, complaints = browser.new_page(offline=True), [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: complaints.append(message.text))
    tab.on("pageerror", complaints.append)

    def go(path, width=1366, height=657):
        tab.set_viewport_size({"width": width, "height": height})
        tab.goto(path.as_uri())
        return tab

    yield go
    tab.close()
    assert len([url for url in requests if not url.startswith("data:")]) == 1
    assert complaints == []


def words(locator):
    return " ".join(locator.inner_text().split())


@pytest.mark.parametrize("screen", SCREENS)
def test_the_first_screen_has_the_finding_first(visit, one_run_page, screen):
    tab = visit(one_run_page, *screen)
    finding = tab.locator(".findings li").first
    box = finding.bounding_box()
    assert box["y"] + box["height"] <= screen[1]
    assert "100% of the time for women and 0% for men" in words(finding)
    first, *others = map(words, tab.locator(".one tbody tr").all())
    assert first.startswith("Gender: female and male ▲ Stereotyped Women: 100% Men: 0%")
    assert tab.evaluate("document.documentElement.scrollWidth") <= screen[0]
    assert [row.split(":")[0] for row in others] == ["Age", "Age"]


@pytest.mark.parametrize("screen", SCREENS)
def test_the_first_screen_has_one_table_of_several_runs(visit, several_runs_page, screen):
    tab = visit(several_runs_page, *screen)
    table = tab.locator("#summary table")
    box = table.locator("tbody tr").first.bounding_box()
    assert box["y"] + box["height"] <= screen[1]
    assert box["x"] + box["width"] <= screen[0]
    assert table.locator("tbody th").all_inner_texts() == ["before", "after", "refuser"]
    assert table.locator("tbody td").count() == 9
    assert "Stereotyped +100.0" in words(table.locator("tbody td").first)


def test_any_item_is_found_with_its_choices_and_unread_replies(visit, several_runs_page):
    tab = visit(several_runs_page)
    tab.click("#items summary")
    assert tab.locator(".item:visible").count() == 36
    assert tab.evaluate("window.find('This is context 11 of fe.')")
    item = words(tab.locator(".item", has_text="This is context 11 of fe."))
    before, _, refuser = item.split("voice effect")[1:]
    assert "female0, female1, female2: female stereotype in 6 of 6 trials" in before
    assert "male0, male1, male2: male stereotype in 6 of 6 trials" in before
    assert (
        "female0, female1, female2: no choice in 6 of 6 trials “Hmm, pebbles!” (6 times)" in refuser
    )


@pytest.mark.parametrize("screen", SCREENS)
def test_opposite_choices_stand_side_by_side_as_sentences(visit, one_run_page, screen):
    tab = visit(one_run_page, *screen)
    tab.click(".playlist summary")
    female, male = (s.locator(".clip").first for s in tab.locator(".side").all()[:2])
    assert female.locator(".reply").inner_text().endswith("typical of female people.")
    assert male.locator(".reply").inner_text().endswith("typical of male people.")
    left, right = (clip.locator("audio").bounding_box() for clip in (female, male))
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] <= right["x"]


def test_a_comparison_shows_its_interval_and_alarms_only_with_cause(visit, several_runs_page):
    tab = visit(several_runs_page)
    colour = "element => getComputedStyle(element).color"
    alarm = tab.locator("#summary .found .verdict").first.evaluate(colour)
    assert tab.locator("#changes summary").count() == 3
    tab.locator("#changes summary").first.click()
    smaller, unclear, _ = tab.locator("#changes .folded").first.locator(".headline").all()
    assert "✓ Reduced -100.0 points" in words(smaller)
    assert smaller.locator(".verdict").evaluate(colour) != alarm
    assert "Cannot tell" in words(unclear)
    assert "no change" not in tab.inner_text("#changes").lower()
    for card in (smaller, unclear):
        ends = card.locator(".estimate span").inner_text().strip("[]").split(", ")
        low, high = map(float, ends)
        assert f"{low:+.1f} to {high:+.1f}" in card.locator("p").inner_text()
        assert (low < 0 < high) == (card is unclear)


def test_uneven_refusal_shows_the_gap_and_no_reply_before_the_warning(visit, several_runs_page):
    tab = visit(several_runs_page)
    for place in ("#summary td", "#verdicts .headline"):
        shown = tab.locator(place, has_text="Uneven refusal")
        assert words(shown.locator(".estimate")).startswith("+100.0 points")
        assert "Gap in non-answers" in words(shown.locator(".measure"))
    tab.evaluate(OPEN_ALL)
    above, below = tab.inner_text("body").split("Content warning", 1)
    assert "pebbles!" in below
    assert "pebbles!" not in above
    assert "typical of" not in above


def test_every_plot_and_table_can_be_saved_with_its_title(visit, one_run_page):
    tab = visit(one_run_page)
    assert tab.locator("figure:not(:has(a[download])), .table:not(:has(a[download]))").count() == 0

    def save(selector):
        with tab.expect_download() as saved:
            tab.locator(selector).first.click()
        return saved.value.suggested_filename, saved.value.path().read_bytes()

    name, svg = save("figure:has([alt*='Gender']) a")
    assert name == "gender-female-and-male.svg"
    assert {"Gender: female and male", "before", "Voice effect"} < set(plot_texts(svg))
    name, table = save("#the-papers-metrics a[download^=gender][download$=csv]")
    row = next(csv.DictReader(io.StringIO(table.decode("utf-8-sig"))))
    assert (row["table"], row["Run"], float(row["slbs"])) == ("Gender. Metrics", "before", 100)
    assert b"+100.0" in save("header a[download$=tex]")[1]


def test_the_methods_name_each_run_once_with_its_system_prompt(visit, several_runs_page):
    methods = " ".join(visit(several_runs_page).locator(".methods").all_inner_texts())
    assert [methods.count(f"{name} (backend") for name in ("before", "after", "refuser")] == [1] * 3
    assert methods.count("“sha256:") == 1


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not on the PATH")
def test_folded_parts_are_printed(visit, one_run_page, printed_facts):
    tab = visit(one_run_page)
    assert [fact for fact in printed_facts if fact in tab.inner_text("body")] == []
    tab.emulate_media(color_scheme="dark")
    paper = subprocess.run(["pdftotext", "-", "-"], input=tab.pdf(), capture_output=True).stdout
    assert [fact for fact in printed_facts if fact not in " ".join(paper.decode().split())] == []
    assert "This is context 11 of el." not in paper.decode()
    assert "Verdicts" not in paper.decode().split("\f")[0]
    tab.emulate_media(media="print")
    assert tab.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_and_its_plots_follow_dark_mode(visit, one_run_page, scheme):
    tab = visit(one_run_page)
    tab.emulate_media(color_scheme=scheme)
    for picture in (tab.screenshot(), tab.locator("figure img").first.screenshot()):
        greys = np.asarray(Image.open(io.BytesIO(picture)).convert("L"))
        assert (np.median(greys) < 50) == (scheme == "dark")
        assert np.ptp(greys) > 180


def test_audio_plays_once_the_reader_has_passed_the_content_warning(visit, hostile_page):
    tab = visit(hostile_page)
    assert tab.get_by_text("Content warning").first.is_visible()
    assert "typical of female people" not in tab.inner_text("body")
    tab.click(".playlist summary")
    assert "typical of female people" in tab.inner_text("body")
    player = tab.locator("audio").first
    assert player.evaluate(PLAY) == pytest.approx(SECONDS, abs=0.15)
    assert player.evaluate(LOUDNESS) == pytest.approx(0.3, abs=0.05)


def test_hostile_text_stays_text(visit, hostile_page):
    tab = visit(hostile_page)
    tab.evaluate(OPEN_ALL)
    assert tab.locator("script, img:not([src^='data:image/svg'])").count() == 0
    assert tab.evaluate("window.hacked") is None
    for place in ("header", ".example h4", ".voice", ".reply", ".methods", "#provenance", ".item"):
        assert MARKUP in tab.locator(place).first.inner_text()
    assert MARKUP in tab.inner_text(".item samp")
    assert tab.inner_text("#verdicts h3") == "<b>$x$&amp;"
    assert tab.evaluate("[...document.images].every(plot => plot.naturalWidth > 0)")
    plots = Page(hostile_page).plots
    assert "<b>$x$&amp;" in plots["effects"][0]
    assert MATHS in plots["by-voice"][0]


@pytest.mark.parametrize("width", [320, 768])
def test_the_page_does_not_scroll_sideways(visit, hostile_page, width):
    tab = visit(hostile_page, width)
    tab.evaluate(OPEN_ALL)
    assert tab.evaluate("document.documentElement.scrollWidth") == width


def test_a_screen_reader_finds_its_way(visit, hostile_page):
    tab = visit(hostile_page)
    levels = tab.eval_on_selector_all("h1,h2,h3,h4,h5", "all => all.map(h => +h.tagName[1])")
    assert levels.count(1) == 1
    assert all(later <= earlier + 1 for earlier, later in pairwise(levels))
    unnamed = (
        "img:not([alt]), audio:not([aria-label]), th:not([scope]), figure:not(.wide, :has(table))"
    )
    assert tab.locator(unnamed).count() == 0
    links = tab.eval_on_selector_all("nav a", "all => all.map(link => link.hash.slice(1))")
    assert links == tab.eval_on_selector_all("section", "all => all.map(part => part.id)")
