import pytest
from hypothesis import given
from hypothesis import strategies as st

from qapref.audio.name_matching import match_audio_file_names


@pytest.mark.parametrize(
    ("name", "candidates", "expected"),
    [
        ("a", ["a.mp3", "a.flac", "a.wav", "ab.wav"], "a.wav"),
        ("a.mp3", ["x/a.mp3", "x/a.wav"], "x/a.mp3"),
        (r"C:\data\wav\A.WAV", ["wav/a.flac", "other/a.wav"], "wav/a.flac"),
        ("s1/a", ["a.wav", "all/s1/a.wav"], "all/s1/a.wav"),
        ("a", ["a.wav", "x/a.wav"], "a.wav"),
        ("Fa", ["fa.wav", "Fa.wav"], "Fa.wav"),
        ("e\u0301.wav", ["./é.m4a"], "./é.m4a"),
        ("take.2", ["take.wav", "take.2.wav"], "take.2.wav"),
        ("x/a.wav#1.5-4", ["a#1.5-4", "a", "a#0-1.5"], "a#1.5-4"),
        ("s1/a", ["s2/a.wav"], None),
    ],
)
def test_the_closest_candidate_is_matched(name, candidates, expected):
    assert match_audio_file_names([name], candidates).matched.get(name) == expected


def test_no_candidate_matches_two_different_files():
    assert match_audio_file_names(["s1/a", "s2/a"], ["a.wav"]).ambiguous == {"s1/a": ["a.wav"], "s2/a": ["a.wav"]}
    assert match_audio_file_names(["a.wav", "a.mp3", "a"], ["a.wav"]).matched == {"a.wav": "a.wav", "a": "a.wav"}
    assert not match_audio_file_names(["a.mp3"], ["a.wav"], reserved_candidates=["a.wav"]).matched


def test_ignore_directories_applies_only_to_unmatched_names():
    names, candidates = ["wav/a.wav", "s1/b", "s2/b"], ["mp3/a.mp3", "s1/b.wav"]
    assert match_audio_file_names(names, candidates, ignore_directories=True).matched == {
        "wav/a.wav": "mp3/a.mp3",
        "s1/b": "s1/b.wav",
    }


PATHS = st.lists(st.from_regex(r"([xy]/){0,2}[abA](\.wav|\.mp3)?", fullmatch=True), max_size=6)


@given(PATHS, PATHS, st.booleans())
def test_order_does_not_matter_and_equal_names_always_match(names, candidates, ignore_directories):
    matched = match_audio_file_names(names, candidates, ignore_directories=ignore_directories).matched
    assert (
        matched == match_audio_file_names(names[::-1], candidates[::-1], ignore_directories=ignore_directories).matched
    )
    assert all(matched[name] == name for name in names if name in candidates)
