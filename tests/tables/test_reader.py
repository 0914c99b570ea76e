import csv
import io

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from qapref.errors import QaprefError
from qapref.schema_inference.study_template import draft_study_file
from qapref.tables import raw_cells
from qapref.tables.reader import read_table

CSV_TEXT = "file,rater,arousal\nsys a/1.wav,007,3.5\nMüller.wav,7,-1\n"
EXPECTED_ROWS = [("sys a/1.wav", "007", 3.5), ("Müller.wav", "7", -1)]


def read_ratings(path):
    """Return the rows of the table at `path`, and their row numbers."""
    table = read_table(path, expected_columns=["file", "rater"])
    assert table.cells.columns == ["file", "rater", "arousal"]
    rows = zip(
        table.get_column_as_text("file"), table.get_column_as_text("rater"), table.parse_numbers("arousal"), strict=True
    )
    return list(rows), list(table.row_numbers)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("text", "expected_row_numbers"),
    [
        (CSV_TEXT.replace("\n", "\r\n"), [2, 3]),
        (CSV_TEXT.replace("\n", "\r"), [2, 3]),
        (CSV_TEXT.replace(",", "\t"), [2, 3]),
        (CSV_TEXT.replace(",", " , "), [2, 3]),
        (CSV_TEXT.replace("007", ' "007"'), [2, 3]),
        (CSV_TEXT.replace("\n", ",,\n"), [2, 3]),
        ("sep=;\n" + CSV_TEXT.replace(",", ";").replace("3.5", "3,5"), [3, 4]),
        ("Ratings, second round\nBy,me,today\n\n" + CSV_TEXT.replace("3.5\n", "3.5\n,,\n# a remark\n"), [5, 8]),
        (CSV_TEXT.replace("3.5\n", "3.5\nfile,rater,arousal\n"), [2, 4]),
    ],
)
def test_text_dialects_and_encodings_give_the_same_rows(tmp_path, text, expected_row_numbers, encoding):
    path = tmp_path / "r[1].csv"
    path.write_bytes(text.encode(encoding))
    assert read_ratings(path) == (EXPECTED_ROWS, expected_row_numbers)


def test_workbooks_and_parquet_files_are_read(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "r.xlsx") as workbook:
        workbook.add_worksheet("Empty")
        workbook.add_worksheet("Notes").write(0, 0, "Read me")
        sheet = workbook.add_worksheet("Ratings")
        for row_index, row in enumerate([("file", "rater", "arousal"), EXPECTED_ROWS[0], ("Müller.wav", 7, -1)], 2):
            sheet.write_row(row_index, 1, row)
    assert read_ratings(tmp_path / "r.xlsx") == (EXPECTED_ROWS, [4, 5])
    with pytest.raises(QaprefError, match="no sheet 'Rating'"):
        read_table(tmp_path / "r.xlsx", sheet="Rating")
    pl.DataFrame({"id": [7.0, None], "x": pl.Series([4.9, float("nan")], dtype=pl.Float32)}).write_parquet(
        tmp_path / "r.parquet"
    )
    table = read_table(tmp_path / "r.parquet")
    assert (table.get_column_as_text("id").to_list(), table.parse_numbers("x").to_list()) == (["7", None], [4.9, None])


@given(
    st.lists(st.text('a",;\n\\é', max_size=4).map(lambda text: f"x{text}x"), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
)
def test_cells_written_by_the_csv_module_round_trip(tmp_path_factory, cells, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(
        [("file", "n"), *((cell, index) for index, cell in enumerate(cells))]
    )
    path = tmp_path_factory.mktemp("csv") / "r.csv"
    path.write_bytes(text.getvalue().encode())
    assert read_table(path, expected_columns=["file"]).get_column_as_text("file").to_list() == cells


def test_quotes_inside_a_cell_do_not_merge_rows(tmp_path):
    (tmp_path / "r.csv").write_text('file,note\na,5" tall\nb,\nc,6" tall\n')
    assert read_table(tmp_path / "r.csv").cells.rows() == [("a", '5" tall'), ("b", None), ("c", '6" tall')]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("r.csv", b"", "is empty"),
        ("r.csv", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("r.csv", bytes(range(256)), "not a text file"),
        ("r.csv", b'file,x\na,1\n"b,2\nc,3\n', "row 3: a quotation mark"),
        ("r.csv", b"file,x\n" + b"a,1\n" * 99 + b"b,3,5\n", "row 101: '5' lies beyond"),
        ("r.csv", b"file,x,x\na,1,2\n", "two columns are headed 'x'"),
        ("r.csv", b'file,x\na,"1,234"\n', "row 2: .*decimals or thousands"),
        ("r.csv", b"file,x\n" + b"a,1\n" * 99 + b"b\0,1\n", "line 101 holds a NUL"),
        ("r.xlsx", b"file,x\n", "not a readable workbook"),
        ("r.parquet", b"file,x\n", "not a readable Parquet"),
    ],
)
def test_an_unreadable_table_raises_with_its_reason(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(QaprefError, match=message):
        read_table(tmp_path / name, expected_columns=["file"]).parse_numbers("x")


def test_too_many_rows_are_rejected_before_parsing(tmp_path):
    (tmp_path / "r.csv").write_bytes(b"x\n" + b"1\n" * (raw_cells.MAX_ROWS + 1))
    with pytest.raises(QaprefError, match="over the limit of 10,000,000"):
        read_table(tmp_path / "r.csv")


def test_cyrillic_text_is_not_decoded_as_windows_1252(tmp_path):
    (tmp_path / "r.csv").write_bytes(
        ("file,rater,arousal\n" + "a.wav,Анна Иванова,1\nb.wav,Борис,5\n" * 9).encode("cp1251")
    )
    with pytest.raises(QaprefError, match="give its `encoding`"):
        read_table(tmp_path / "r.csv")
    assert "2 raters: Анна Иванова, Борис" in draft_study_file(tmp_path / "r.csv")[0]


def test_a_cell_beyond_the_size_limit_is_reported(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "r.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["file", "arousal"])
        sheet.write_blank("XFD1048575", None, workbook.add_format({"bold": True}))
    assert read_table(tmp_path / "r.xlsx").cells.columns == ["file", "arousal"]
    with xlsxwriter.Workbook(tmp_path / "r.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["file", "arousal"])
        sheet.write("XFD1048576", "x")
    with pytest.raises(QaprefError, match="reaches to cell XFD1048576"):
        read_table(tmp_path / "r.xlsx")


@pytest.mark.parametrize("text", ['[{"audio": "a.wav", "rating": 3}]', '[\n  {\n    "id": 1\n  }\n]', '{"a": 1}\n'])
def test_json_is_reported_as_json(tmp_path, text):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(QaprefError, match="is JSON"):
        read_table(tmp_path / "r.json")


@pytest.mark.parametrize(
    ("name", "encoding", "declared_encoding"),
    [
        ("Muñoz", "cp1252", None),
        ("Müller", "cp1252", None),
        ("Анна Иванова", "cp1251", "cp1251"),
        ("Łukasz", "cp1250", "cp1250"),
        ("田中", "sjis", "sjis"),
    ],
)
def test_declared_and_detected_encodings_are_decoded(tmp_path, name, encoding, declared_encoding):
    (tmp_path / "r.csv").write_bytes(("file,rater\n" + f"a.wav,{name}\n" * 20).encode(encoding))
    assert read_table(tmp_path / "r.csv", encoding=declared_encoding).get_column_as_text("rater")[0] == name
    with pytest.raises(QaprefError, match="line 2 is not utf-8"):
        read_table(tmp_path / "r.csv", encoding="utf-8")
