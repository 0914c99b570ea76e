import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qapref.report.elements import Number, Table
from qapref.report.table_export import convert_to_dataframe, convert_to_latex, escape_latex


def test_csv_keeps_all_digits_and_gives_deviations_markers_and_notes_their_own_columns():
    rows = [["a", Number(0.123456, sd=0.01, markers="*†")], ["b", Number(None, missing_text="no pair")]]
    assert convert_to_dataframe(Table("t", "", ["Method", "Method"], rows), "Synthetic data").rows() == [
        ("a", 0.123456, 0.01, "*†", None, "Synthetic data"),
        ("b", None, None, None, "no pair", "Synthetic data"),
    ]


def test_a_long_table_is_complete_in_csv_and_truncated_with_a_note_in_latex():
    table = Table("clips", "Clips.", ["Clip"], [[f"clip {index}"] for index in range(2000)])
    latex = convert_to_latex(table, "")
    assert len(convert_to_dataframe(table, "")) == 2000
    assert "the first 500 of 2,000 rows" in latex and "clip 499" in latex and "clip 500" not in latex


@given(st.text(st.one_of(st.sampled_from("&%$#_{}\\~^\n"), st.characters(max_codepoint=127))))
def test_no_special_character_reaches_latex_unescaped(text):
    commands = r"\{\\text[a-z]+\}|\\ensuremath\{[<>]\}|\\text[a-z]+\{(\\char34)?\}|\\[&%$#_{}]|\{[][*]?\}"
    remainder = re.sub(commands, "", escape_latex(text))
    assert not set(remainder) & set("&%$#_{}\\~^\n")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_any_character_compiles_without_packages(tmp_path):
    lines = (escape_latex(chr(code)) + r"\par" for code in range(32, 0x2800))
    text = "\n".join([r"\documentclass{article}\begin{document}", *lines, r"\end{document}"])
    (tmp_path / "paper.tex").write_text(text, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout[-1000:]
