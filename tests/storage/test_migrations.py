from qapref.storage.migrations import list_legacy_outputs
from qapref.storage.output_manifest import OutputDirectory


def test_legacy_trace_outputs_are_recognised_by_their_headers(tmp_path):
    (tmp_path / "consensus.csv").write_text("recording,attribute,bin_i,bin_j,mark\n")
    (tmp_path / "hotspots.csv").write_text("recording,attribute,bin,start,end,mark,raters\n007,arousal,0,0,3,none,0\n")
    (tmp_path / "agreement.csv").write_text("attribute,bin,threshold,consensus,compared,ordered,equal\n")
    expected = {"consensus.csv", "hotspots.csv", "agreement.csv", "agreement.png", "007.arousal.png"}
    assert {path.name for path in list_legacy_outputs("traces", tmp_path)} == expected

    (tmp_path / "agreement.csv").write_text("the,user's,own\n")
    assert list_legacy_outputs("traces", tmp_path) == []


def test_a_legacy_search_is_backed_up_once_without_its_audio(tmp_path):
    (tmp_path / "top").mkdir()
    (tmp_path / "top/1.wav").touch()
    (tmp_path / ".qapref-rank.json").write_text('["top/1.wav"]')
    (tmp_path / "ranking.csv").write_text("edited")
    for text in ("first", "second"):
        with OutputDirectory(tmp_path, "rank").stage_files() as staging_directory:
            (staging_directory / "ranking.csv").write_text(text)
    files = {str(path.relative_to(tmp_path)): path.read_text() for path in tmp_path.rglob("[!.]*.*")}
    assert files == {"ranking.csv": "second", "before-upgrade/ranking.csv": "edited"}
