"""Wide tables and long names, in a browser with a wide font and in pdfLaTeX."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from support.browser import open_chromium_page
from support.synthetic_results import write_synthetic_results

from qapref.report.html_report import write_report

pytestmark = pytest.mark.slow

LONG_NAMES = ["whisper_small_layers_9_to_12_ranknet_soft_labels_warm_start", "RankNetOnWav2Vec2LargeRobustEmbeddings"]
FIND_HIDDEN_CELLS = """cells => cells.filter(cell => {
    const box = cell.getBoundingClientRect(), frame = cell.closest(".scroll").getBoundingClientRect();
    return box.left < frame.left - 1 || box.right > frame.right + 1;
}).map(cell => cell.textContent)"""


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    methods = [{"name": name, "loss": "ranknet", "hidden": 8 + index} for index, name in enumerate(LONG_NAMES)]
    study, paths = write_synthetic_results(
        tmp_path_factory.mktemp("wide"),
        attributes=["arousal", "valence", "dominance", "naturalness", "engagement"],
        methods=[*methods, "ranknet-avg", "rankmargin-qa", "regression", "ridge"],
        noise={LONG_NAMES[0]: 0.4, LONG_NAMES[1]: 0.5},
        clip_name="recordings/2024/session_with_a_long_directory_name/clip{}.wav",
        unusable=[1, 2],
        seeds=2,
    )
    write_report(study, paths)
    return paths.study_directory


@pytest.fixture(scope="module")
def page(report_directory):
    with open_chromium_page() as page:
        page.goto((report_directory / "report.html").as_uri())
        page.add_style_tag(content="body { font-family: 'DejaVu Sans', Verdana }")
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        yield page


@pytest.mark.parametrize("width", [360, 820, 900, 1280])
def test_long_method_names_keep_the_verdict_visible(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert LONG_NAMES[0] in page.locator("#table-verdicts").inner_text()
    assert page.locator("#table-verdicts td").evaluate_all(FIND_HIDDEN_CELLS) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(
    ("table", "row_name"), [("correlations", "ridge"), ("local-tau", LONG_NAMES[0]), ("tau-by-gender", "female")]
)
def test_a_scrolled_table_keeps_its_row_names_on_a_phone(page, table, row_name):
    page.set_viewport_size({"width": 360, "height": 800})
    frame = page.locator(f"#table-{table} .scroll")
    assert frame.evaluate("frame => { frame.scrollLeft = 9999; return frame.scrollLeft; }") > 0
    for text in (row_name, "valence"):
        cells = frame.get_by_text(text, exact=True)
        assert cells.count() and cells.evaluate_all(FIND_HIDDEN_CELLS) == []
    assert frame.locator("td").first.bounding_box()["width"] < 180


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftohtml")), reason="needs pdflatex and poppler")
@pytest.mark.parametrize("options", ["10pt", "12pt", "twocolumn"])
def test_latex_tables_stay_legible_and_within_the_margins(report_directory, tmp_path, options):
    tables = sorted(shutil.copytree(report_directory / "tables", tmp_path, dirs_exist_ok=True).glob("*.tex"))
    preamble = rf"\documentclass[{options}]{{article}}\usepackage{{booktabs,graphicx,longtable}}\begin{{document}}"
    body = [rf"\input{{{file.name}}}\clearpage" for file in tables]
    (tmp_path / "paper.tex").write_text("\n".join([preamble, r"\sloppy", *body, r"\end{document}"]))
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout[-2000:]
    assert re.findall(r"(?:Overfull|Float too large).*", process.stdout) == []
    subprocess.run(["pdftohtml", "-xml", "-zoom", "1", "-q", "paper.pdf"], cwd=tmp_path, check=True)
    document = ElementTree.parse(tmp_path / "paper.xml")
    font_sizes = {font.get("id"): int(font.get("size")) for font in document.iter("fontspec")}
    digit_sizes = {
        font_sizes[element.get("font")] for element in document.iter("text") if re.search(r"\d", element.text or "")
    }
    assert min(digit_sizes) >= 7
