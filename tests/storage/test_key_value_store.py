import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from qapref.storage.key_value_store import KeyValueStore

COLUMNS = {"square": pl.Int64}
NUMBERS = st.lists(st.integers(0, 12), max_size=6)


def make_rows(numbers):
    return [{"key": str(number), "square": number**2} for number in numbers]


@given(st.lists(st.tuples(NUMBERS, NUMBERS), max_size=4))
def test_the_store_behaves_as_a_dictionary_with_other_writers(tmp_path_factory, steps):
    directory, stored_numbers = tmp_path_factory.mktemp("store"), set()
    store = KeyValueStore(directory, COLUMNS)
    for added_numbers, requested_numbers in steps:
        KeyValueStore(directory, COLUMNS).add(make_rows(added_numbers))
        stored_numbers |= set(added_numbers)
        assert store.read(map(str, requested_numbers)).sort("square").to_dicts() == make_rows(
            sorted(stored_numbers & set(requested_numbers))
        )
        assert store.find_missing_keys(map(str, requested_numbers)) == [
            str(number) for number in dict.fromkeys(requested_numbers) if number not in stored_numbers
        ]


def test_a_corrupt_file_yields_no_rows(tmp_path):
    KeyValueStore(tmp_path, COLUMNS).add(make_rows(range(50)))
    [path] = tmp_path.iterdir()
    content = path.read_bytes()
    for byte_offset in range(0, len(content), 7):
        path.write_bytes(content[:byte_offset] + bytes([content[byte_offset] ^ 16]) + content[byte_offset + 1 :])
        store = KeyValueStore(tmp_path, COLUMNS)
        assert store.read(map(str, range(50))).is_empty()
        assert store.find_missing_keys(["7"]) == ["7"]


def test_replace_removes_the_other_keys(tmp_path):
    store = KeyValueStore(tmp_path, COLUMNS)
    store.add(make_rows([1, 2]))
    store.replace(store.read(["2"]))
    assert store.find_missing_keys(["1", "2"]) == ["1"]
