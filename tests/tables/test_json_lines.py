import pytest

from qapref.errors import QaprefError
from qapref.tables.reader import read_table


@pytest.mark.parametrize("name", ["r.jsonl", "manifest.json"])
def test_each_line_is_a_row_of_text_with_its_line_number(tmp_path, name):
    lines = [
        '{"file": "007", "rating": 4.0}',
        "",
        '{"rating": "n/a", "file": 7, "answer": {"q": true}}',
        '{"file": " a\u2028b ", "rating": null}',
    ]
    (tmp_path / name).write_text("\r\n".join(lines), encoding="utf-8-sig")
    table = read_table(tmp_path / name)
    assert table.cells.rows() == [("007", "4", None), ("7", "n/a", '{"q":true}'), ("a\u2028b", None, None)]
    assert table.row_numbers.to_list() == [1, 3, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"a": 1}\n{"a": ', "line 2 is not valid JSON"), ('{"a": 1}\n[1]', "line 2 is not a JSON object"), ("", "empty")],
)
def test_an_invalid_line_is_located(tmp_path, text, message):
    (tmp_path / "r.jsonl").write_text(text)
    with pytest.raises(QaprefError, match=message):
        read_table(tmp_path / "r.jsonl")
