from support.corpus_factories import ingest_text


def test_urls_name_files(tmp_path):
    (tmp_path / "wav").mkdir()
    for name in ("my a", "b"):
        (tmp_path / f"wav/{name}.wav").touch()
    names = ["https://x.org/c/my%20a.wav?sig=1", "https://x.org/c/my%20a.wav?sig=2", "/data/upload/1/0a1b2c3d-b.wav"]
    names += ["https://x.org/File.php?F=1", "https://x.org/File.php?F=2"]
    clips = ingest_text(
        tmp_path, " | ".join(["file,arousal", *(f"{name},1" for name in names)]), audio=tmp_path / "wav"
    ).clips
    assert clips.height == 4 and {f"{tmp_path}/wav/my a.wav", f"{tmp_path}/wav/b.wav"} < set(clips["audio"])
