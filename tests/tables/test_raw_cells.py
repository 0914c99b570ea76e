import random

import pytest

from qapref.errors import QaprefError
from qapref.tables.reader import read_table


@pytest.mark.parametrize("separator", [",", "\t", "§"])
def test_text_without_quotes_is_split_as_the_parser_would(tmp_path, separator):
    def read_cells(text):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8", newline="")
        try:
            table = read_table(tmp_path / "t.csv", separator=separator, encoding="utf-8", header=0)
        except QaprefError as error:
            return str(error)
        return table.cells.to_dict(as_series=False), table.row_numbers.to_list()

    rng, tokens = random.Random(0), ["a", "1", "é", " ", "\\", "'", "\x0b", "\u2028", "\n", "\r\n", *separator * 3]
    for _ in range(150):
        text = "".join(rng.choices(tokens, k=rng.randrange(25)))
        assert read_cells(text) == read_cells(f'{text}\n""')  # a last row that is blank, and needs the parser
