import io
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread
from support.browser import serve_directory
from support.study_runner import TINY_STUDY, run_study
from support.synthetic_results import CLIP_SECONDS, write_synthetic_results

from qapref.report.html_report import write_report

SCRIPT = "<script>window.ran=1</script>"
SPECIAL_CHARACTER_NAMES = ["a_b & 5% $x^$ {#}", SCRIPT, "=1+1", "[é] 愤怒 \\input"]
METHODS = [
    {"name": SPECIAL_CHARACTER_NAMES[0], "loss": "ranknet", "labels": {"rule": "qa", "consensus": [0.6, 1]}},
    {"name": SPECIAL_CHARACTER_NAMES[1], "loss": "ranknet", "labels": "mean"},
    {"name": SPECIAL_CHARACTER_NAMES[2], "loss": "ccc"},
    {"name": SPECIAL_CHARACTER_NAMES[3], "loss": "ridge"},
]


@pytest.fixture(scope="module")
def special_names_report(tmp_path_factory):
    """The directory of a report on recorded audio with special characters in every name. It replaces a 0.1 report."""
    study, paths = write_synthetic_results(
        tmp_path_factory.mktemp("a directory #1"),
        corpora=[{"name": "<b>=1+1 & $", "path": "ratings.csv"}],
        attributes=["$\\frac$ <i>", "=2+2"],
        clip_name="=1+1 <script>{}",
        unusable=[3, 4],
        speakers=100,
        methods=METHODS,
    )
    stale_files = ("figures/sweep gone.pdf", "figures/tau.svg", "tables/sweep gone.csv", "tables/tau.tex")
    for name in stale_files:
        (paths.study_directory / name).parent.mkdir(exist_ok=True)
        (paths.study_directory / name).touch()
    paths.report.write_text("".join(f'<a href="{name.replace(" ", "%20")}">' for name in stale_files))
    write_report(study, paths)
    return paths.study_directory


@pytest.fixture(scope="module")
def synthetic_report(tmp_path_factory):
    study, paths = write_synthetic_results(
        tmp_path_factory.mktemp("synthetic"), attributes=["arousal"], traces=True, speakers=12
    )
    write_report(study, paths)
    return paths.study_directory


def read_report_html(directory):
    return (directory / "report.html").read_text(encoding="utf-8")


def test_the_files_are_exactly_those_that_the_page_links_in_both_formats(special_names_report):
    element_ids = re.findall(r'<figure id="(figure|table)-(.*?)"', read_report_html(special_names_report))
    suffixes = {"figure": ("pdf", "svg"), "table": ("csv", "tex")}
    expected = {f"{kind}s/{name}.{suffix}" for kind, name in element_ids for suffix in suffixes[kind]}
    assert {str(file.relative_to(special_names_report)) for file in special_names_report.glob("[ft]*s/*")} == expected
    assert len(element_ids) == len(set(element_ids)) > 20
    assert all(b"/Type3" not in file.read_bytes() for file in special_names_report.glob("figures/*.pdf"))


def test_names_stay_text_in_the_page_the_figures_and_the_spreadsheets(special_names_report):
    assert read_report_html(special_names_report).count("<script") == 1  # the player's
    assert "$\\frac$ &lt;i&gt;" in (special_names_report / "figures" / "tau.svg").read_text(encoding="utf-8")
    for file in special_names_report.glob("tables/*.csv"):
        cells = pl.read_csv(file, has_header=False, infer_schema=False, glob=False).unpivot()["value"]
        assert not cells.str.starts_with("=").any(), file.name
    assert (
        "'=1+1 <script>00003" in pl.read_csv(special_names_report / "tables" / "left-out-clips.csv", glob=False)["Clip"]
    )


def test_recorded_audio_is_linked_and_never_embedded(special_names_report):
    html = read_report_html(special_names_report)
    assert "data:audio" not in html
    assert html.count('src="../../../a%20%231%20recording.wav#t=1.000"') == 2 * 2 * 5
    assert "ynthetic data" not in html


def test_synthetic_data_is_embedded_and_labelled_in_every_file(synthetic_report):
    assert read_report_html(synthetic_report).count("data:audio") == 2 * 5
    for file in (
        *synthetic_report.glob("tables/*"),
        *synthetic_report.glob("figures/*.svg"),
        synthetic_report / "report.html",
    ):
        assert "Synthetic data" in file.read_text(encoding="utf-8"), file.name


def test_a_study_with_one_method_one_seed_and_nothing_to_rank_still_gets_a_report(tmp_path):
    settings = {"methods": ["ridge"], "seeds": 1, "report": {"clips": 0}}
    study, paths = write_synthetic_results(
        tmp_path, attributes=["arousal"], speakers=4, clips=24, agree_on=4, **settings
    )
    write_report(study, paths)
    assert "No method has a defined τ" in read_report_html(paths.study_directory)


@pytest.mark.slow
def test_the_workflow_ends_in_a_report_that_shows_a_swept_value_without_pairs(tmp_path):
    sweep = {"name": "net", "loss": "ranknet", "labels": {"rule": "mean", "margin": [0, 50]}}
    run_study(tmp_path, TINY_STUDY | {"methods": [sweep]})
    directory = tmp_path / "results" / "studies" / "study"
    assert "no pair" in (directory / "figures" / "sweep-net-margin.svg").read_text(encoding="utf-8")
    assert "<b>net-margin=0</b> reaches a Kendall" in read_report_html(directory)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def open_report(browser, file, width=1200):
    """Open `file` with all <details> expanded, and return the page and the lists of its errors and request URLs."""
    page, errors, requests = browser.new_page(viewport={"width": width, "height": 800}), [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    return page, errors, requests


@pytest.mark.slow
@pytest.mark.parametrize("width", [360, 1200])
def test_in_a_browser_the_page_is_offline_free_of_errors_and_shows_names_as_text(browser, special_names_report, width):
    page, errors, requests = open_report(browser, special_names_report / "report.html", width)
    text = page.inner_text("body")
    assert all(name in text for name in (*SPECIAL_CHARACTER_NAMES, "=1+1 <script>00003", "<b>=1+1 & $"))
    assert page.evaluate("window.ran") is None
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert (errors, requests) == ([], [(special_names_report / "report.html").as_uri()])


@pytest.mark.slow
def test_a_segment_plays_its_interval_every_time(browser, special_names_report):
    page, errors, _ = open_report(browser, special_names_report / "report.html")
    play_script = """async clip => {
        await clip.play();
        await new Promise(done => clip.onpause = done);
        return [clip.played.start(0), clip.played.end(clip.played.length - 1)];
    }"""
    for _ in range(2):
        assert page.locator("audio").first.evaluate(play_script) == pytest.approx([1, 1 + CLIP_SECONDS], abs=0.25)
    assert not errors


@pytest.mark.slow
def test_embedded_audio_plays_when_the_page_is_sent_alone(browser, synthetic_report, tmp_path):
    page, errors, _ = open_report(browser, Path(shutil.copy(synthetic_report / "report.html", tmp_path)))
    seconds = page.locator("audio").first.evaluate("async clip => { await clip.play(); return clip.duration; }")
    assert seconds == pytest.approx(CLIP_SECONDS, abs=0.15)
    assert not errors


@pytest.mark.slow
def test_twenty_methods_and_eight_attributes_stay_readable(browser, tmp_path):
    sweep = {"name": "ranknet", "loss": "ranknet", "learning_rate": [step / 10_000 for step in range(1, 19)]}
    attributes = [f"attribute {number}" for number in range(8)]
    study, paths = write_synthetic_results(
        tmp_path, attributes=attributes, methods=["ranknet-avg", "regression", sweep], seeds=2
    )
    write_report(study, paths)
    assert (paths.study_directory / "report.html").stat().st_size < 2_000_000
    page, *_ = open_report(browser, paths.study_directory / "report.html", 360)
    find_illegible_text_script = """texts => texts.filter(text => {
        const box = text.getBoundingClientRect(), panel = text.ownerSVGElement.getBoundingClientRect();
        const pixels = parseFloat(getComputedStyle(text).fontSize) * text.ownerSVGElement.getScreenCTM().a;
        return pixels < 8 || box.left < panel.left - 4 || box.right > panel.right + 4 || box.bottom > panel.bottom + 4;
    }).map(text => text.textContent)"""
    assert page.locator("svg text").evaluate_all(find_illegible_text_script) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.set_viewport_size({"width": 1200, "height": 800})
    overflow_widths = page.locator(".beside .scroll").evaluate_all(
        "boxes => boxes.map(box => box.scrollWidth - box.clientWidth)"
    )
    assert overflow_widths == [0, 0]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_table_and_figure_compiles_in_latex(special_names_report, tmp_path):
    body = [
        rf"\input{{{file.name}}}\clearpage"
        for file in shutil.copytree(special_names_report / "tables", tmp_path, dirs_exist_ok=True).glob("*.tex")
    ]
    body += [
        rf"\includegraphics[width=\linewidth]{{{Path(shutil.copy(file, tmp_path)).name}}}\par"
        for file in special_names_report.glob("figures/*.pdf")
    ]
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text("\n".join([preamble, *body, r"\end{document}"]))
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout[-2000:]
    assert ", continued" in (tmp_path / "tau-by-speaker.tex").read_text(encoding="utf-8")
    latex = "".join(file.read_text(encoding="utf-8") for file in tmp_path.glob("*.tex"))
    assert {character for character in latex if not character.isascii()} == set(
        "愤怒"
    )  # none of our own lacks a command
    assert r"a\_b \& 5\% \$x" in (tmp_path / "tau.tex").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def default_report_path(tmp_path_factory):
    study, paths = write_synthetic_results(
        tmp_path_factory.mktemp("plain"), corpora=[{"name": "mine", "path": "r.csv"}], speakers=60
    )
    write_report(study, paths)
    return paths.report


@pytest.mark.slow
def test_the_page_is_short_and_explains_its_names(browser, default_report_path):
    page = browser.new_page(viewport={"width": 1200, "height": 800})
    page.goto(default_report_path.as_uri())
    assert page.evaluate("document.documentElement.scrollHeight") < 4500
    text = page.text_content("body")
    assert text[: text.index("QA")].endswith("Qualitative agreement (")
    latex = "".join(file.read_text(encoding="utf-8") for file in default_report_path.parent.glob("tables/*.tex"))
    assert not re.search(r"(Figure|Table) \d of 201", text + latex)


@pytest.mark.slow
def test_on_a_phone_a_verdict_shows_with_its_label_and_the_navigation_stays(browser, default_report_path):
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto(default_report_path.as_uri())
    boxes = [cell.bounding_box() for cell in page.locator("#table-verdicts td").all()]
    assert all(0 <= box["x"] < box["x"] + box["width"] <= 390 for box in boxes)
    page.locator("#table-tau .scroll").evaluate("box => box.scrollLeft = 999")
    assert page.locator("#table-tau td").first.bounding_box()["x"] >= 0
    page.get_by_role("link", name="Data").click()
    assert page.locator("#table-split").is_visible() and page.evaluate("scrollY") > 2000
    assert page.locator("nav").bounding_box()["y"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "forced"), [("dark", False), ("dark", True), ("light", True)])
def test_in_a_dark_theme_text_has_contrast_also_in_figures(browser, default_report_path, scheme, forced):
    page = browser.new_page(color_scheme=scheme)
    page.context.new_cdp_session(page).send("Emulation.setAutoDarkModeOverride", {"enabled": forced})
    page.goto(default_report_path.as_uri())
    texts = (
        "#figure-tau text:text-is('arousal')",
        "#figure-tau text:text-is('0.4')",
        "#table-verdicts td",
        ".headline",
    )
    for selector in texts:
        pixels = imread(io.BytesIO(page.locator(selector).first.screenshot()))[..., :3].mean(axis=2)
        assert np.ptp(pixels) > 0.5, selector
        assert scheme == "light" or np.median(pixels) < 0.4, selector


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_on_a4_the_verdicts_are_complete_and_collapsed_tables_are_printed(browser, default_report_path, tmp_path):
    page = browser.new_page()
    page.goto(default_report_path.as_uri())
    collapsed_count = page.locator("details:not([open])").count()
    page.pdf(path=tmp_path / "report.pdf", format="A4")
    printed = subprocess.run(["pdftotext", "-raw", tmp_path / "report.pdf", "-"], capture_output=True, text=True).stdout
    assert page.locator("details:not([open])").count() == collapsed_count > 5
    expected = page.locator("figcaption b, #table-verdicts td, #table-tau-by-speaker td").all_text_contents()
    assert [text for text in expected if "".join(text.split()) not in "".join(printed.split())] == []

    page, *_ = open_report(browser, default_report_path, 688)  # A4 less its margins
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 688


@pytest.mark.slow
def test_over_http_a_player_has_a_name_and_reports_a_load_error(browser, default_report_path):
    with serve_directory(default_report_path.parent) as base_url:
        page = browser.new_page()
        page.goto(f"{base_url}/report.html")
        clip = page.locator(".clips li").first
        assert clip.locator("audio").get_attribute("aria-label") == clip.locator("code").inner_text()
        clip.locator("audio").evaluate("clip => { clip.play().catch(() => {}); }")
        clip.get_by_text("Cannot be played").wait_for(timeout=10_000)
