import shutil
import unicodedata

import numpy as np
import polars as pl
import pytest
import soundfile
from support.browser import measure_played_interval, open_chromium_page, serve_directory, start_audio_capture
from support.synthetic_media import encode_media
from support.synthetic_rankers import STORED_RANKER, make_phrase, make_recording, run_search

from qapref.annotation.batch_export import write_annotation_batch
from qapref.audio.loading import SAMPLE_RATE
from qapref.config.retrieval import SearchSettings
from qapref.ranker.inference import Ranker
from qapref.retrieval.hotspots import build_recordings_with_timelines
from qapref.retrieval.page_data import VisibleRecording
from qapref.retrieval.result_export import write_search_results
from qapref.retrieval.results_page import _build_recording_page_entry
from qapref.retrieval.search import SearchResult

SPECIAL_FILE_NAME = unicodedata.normalize("NFD", 'talk #1, "ä" <img src=x onerror=alert(1)> 100%.wav')
PLAYER = "document.querySelector('#dock audio')"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("page")
    talk = make_recording(50, {2 + 6 * index: make_phrase(3 if index == 4 else -1, seed=index) for index in range(8)})
    soundfile.write(directory / SPECIAL_FILE_NAME, talk, SAMPLE_RATE)
    soundfile.write(directory / "other.aiff", talk[: 14 * SAMPLE_RATE], SAMPLE_RATE)
    return directory / "out" / "ranking.html", run_search(
        sorted(directory.iterdir()), directory / "out", directory / "cache"
    )


@pytest.fixture(scope="module")
def podcast(tmp_path_factory):
    """Return the directory of a ten-minute MP3 whose bit rate varies widely, and its waveform."""
    directory = tmp_path_factory.mktemp("podcast")
    phrases = {200 + 6 * index: make_phrase(3 if index in (50, 51) else -1, 2, index) for index in range(60)}
    waveform = make_recording(600, phrases)
    waveform[: 100 * SAMPLE_RATE] = 0
    encode_media(directory / "long.mp3", waveform, SAMPLE_RATE, "mp3", quality=4)
    return directory, waveform


@pytest.fixture
def page(results):
    with open_chromium_page() as tab:
        tab.goto(results[0].as_uri())
        yield tab


def make_search_result(scores, file_count):
    """Return a search result of absent files, with one segment for each row of `scores`."""
    index = np.arange(len(scores))
    segments = pl.DataFrame({"file": index % file_count, "start": index * 1.0, "end": index + 0.5, "scores": scores})
    segments = segments.with_columns(
        file=pl.format("/absent/interview {}.wav", "file"),
        track=1,
        whole=False,
        outline=pl.struct(seconds=float(len(scores)), cut_short=False, joined=False, timed_until=np.inf),
        fingerprint=pl.lit("0"),
        signature=pl.lit(None, pl.Binary),
        gain=0.0,
        level=-25.0,
        noise=-55.0,
        treble=-10.0,
    )
    return SearchResult(segments, pl.DataFrame(schema={"file": pl.String, "reason": pl.String}))


@pytest.fixture(scope="module")
def builtin_page_url(tmp_path_factory):
    """A page with the eight attributes of `builtin`, and more rows and recordings than it shows at first."""
    output_directory, ranker = tmp_path_factory.mktemp("builtin"), Ranker.load("builtin")
    scores = np.random.default_rng(0).normal(size=(96, len(ranker.attributes))).astype(np.float32)
    write_search_results(ranker, make_search_result(scores, file_count=12), SearchSettings(), output_directory)
    return (output_directory / "ranking.html").as_uri()


@pytest.fixture
def builtin_page(builtin_page_url):
    with open_chromium_page() as tab:
        tab.goto(builtin_page_url)
        yield tab


def get_checked_ranks(page):
    return sorted(map(int, page.locator("#ranking tr:has(:checked) td:nth-child(2)").all_inner_texts()))


def get_expanded_states(page):
    return page.locator("#recordings details").evaluate_all("panels => panels.map(panel => panel.open)")


def leave_and_go_back(page):
    page.goto("about:blank")
    page.go_back()
    page.evaluate("new Promise(resolve => setTimeout(resolve))")  # Chromium restores inputs after the load event


def get_listed_ranks(page):
    return [int(text) for text in page.locator("#ranking tbody td:nth-child(2)").all_inner_texts()]


def wait_for_played_interval(page):
    page.wait_for_function(f"{PLAYER}.played.length && {PLAYER}.paused")
    return page.evaluate(f"[{PLAYER}.played.start(0), {PLAYER}.played.end({PLAYER}.played.length - 1)]")


@pytest.mark.slow
def test_the_page_sorts_filters_and_plays_the_selected_interval(page, results):
    ranking = results[1]
    assert get_listed_ranks(page) == ranking["rank"].to_list()
    page.get_by_role("button", name="valence").click()
    assert get_listed_ranks(page) == ranking.sort("valence", descending=True)["rank"].to_list()
    page.get_by_role("button", name="valence").click()
    page.fill("#file-name", 'TALK #1, "Ä ')
    page.fill("#max-percentile", "90")
    expected = ranking.filter(pl.col("file").str.ends_with(SPECIAL_FILE_NAME), pl.col("arousal") <= 90).sort("valence")
    assert get_listed_ranks(page) == expected["rank"].to_list()
    assert page.locator("#ranking .file").first.inner_text() == SPECIAL_FILE_NAME
    page.locator("#ranking tbody button").first.click()
    assert wait_for_played_interval(page) == pytest.approx(expected.select("start", "end").row(0), abs=0.25)


@pytest.mark.slow
def test_a_hotspot_plays_from_the_timeline_and_an_aiff_file_from_its_excerpt(page, results):
    ranking = results[1]
    _, _, start, end = ranking.row(0)[:4]
    canvas = page.locator("canvas").first
    duration = ranking["end"].max()
    canvas.click(position={"x": canvas.bounding_box()["width"] * (start + 1) / duration, "y": 10})
    assert wait_for_played_interval(page) == pytest.approx([start, end], abs=0.25)

    page.fill("#file-name", "aiff")
    page.locator("#ranking tbody button").first.click()
    _, _, start, end = ranking.filter(pl.col("file").str.ends_with("aiff")).row(0)[:4]
    assert wait_for_played_interval(page) == pytest.approx([0, end - start], abs=0.05)


@pytest.mark.slow
def test_rows_hotspots_and_bars_play_the_source_audio(podcast, tmp_path):
    directory, waveform = podcast
    ranking = run_search([directory / "long.mp3"], directory / "out", directory / "cache")
    hotspot = pl.read_csv(directory / "out" / "hotspots.csv").filter(attribute="arousal").top_k(1, by="score")
    assert hotspot["end"][0] - hotspot["start"][0] > 6
    moved = shutil.copy(directory / "out" / "ranking.html", tmp_path)
    with open_chromium_page() as tab, serve_directory(directory) as server:

        def assert_plays(press, row):
            assert measure_played_interval(tab, press, waveform, SAMPLE_RATE) == pytest.approx(
                row.select("start", "end").row(0), abs=0.05
            )

        for url in (f"file://{moved}", f"{server}/out/ranking.html"):
            tab.goto(url)
            start_audio_capture(tab)
            tab.locator("th", has_text="Rank").click()
            assert_plays(tab.get_by_label("Play rank 60").click, ranking.filter(rank=60))
        assert_plays(tab.get_by_label("Hotspots of arousal").get_by_role("button").first.click, hotspot)
        canvas, bar = tab.locator("canvas").first, ranking.sort("start")[20]
        x = canvas.bounding_box()["width"] * (bar["start"][0] + 1.5) / ranking["end"].max()
        assert_plays(lambda: canvas.click(position={"x": x, "y": 10}), bar)
        marker = tab.locator(".playback-marker").first.bounding_box()
        assert marker["x"] < canvas.bounding_box()["x"] + x < marker["x"] + marker["width"]


@pytest.mark.slow
def test_over_the_excerpt_limit_the_page_warns_of_inexact_playback(podcast, tmp_path, monkeypatch):
    monkeypatch.setattr("qapref.retrieval.preview_audio.MAX_EXCERPT_BYTES", 100_000)
    run_search([podcast[0] / "long.mp3"], tmp_path, podcast[0] / "cache")
    assert 80_000 < sum(path.stat().st_size for path in tmp_path.glob("listen/*")) <= 100_000
    with open_chromium_page() as tab:
        tab.goto((tmp_path / "ranking.html").as_uri())
        assert "segments without one" in tab.inner_text("body")
        for rank, is_rough in [(1, False), (20, True)]:
            tab.get_by_label(f"Play rank {rank}", exact=True).click()
            tab.wait_for_function(f"{PLAYER}.played.length")
            assert ("seconds off" in tab.inner_text("#dock")) == is_rough


@pytest.mark.slow
def test_picks_persist_through_sorting_filtering_and_reloading_and_make_a_batch(page, results, tmp_path):
    for rank in (2, 5, 9):
        page.get_by_label(f"Pick rank {rank}", exact=True).check()
    page.get_by_label("Pick rank 5").uncheck()
    page.get_by_role("button", name="valence").click()
    page.fill("#file-name", "nothing")
    page.reload()
    page.get_by_role("button", name="Reset").click()
    page.get_by_label("Only picks").check()
    assert get_listed_ranks(page) == [2, 9]
    assert page.locator("#ranking :checked").count() == 2
    page.fill("#file-name", "nothing")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download picks").click()
    download.value.save_as(tmp_path / "picks.csv")
    key = write_annotation_batch(results[0].parent, tmp_path / "batch", picks=tmp_path / "picks.csv")
    assert sorted(key["file", "start", "end"].rows()) == sorted(results[1][[1, 8], ["file", "start", "end"]].rows())
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Clear picks").click()
    page.reload()
    assert page.get_by_role("button", name="Download picks").is_disabled()


@pytest.mark.slow
def test_filters_use_the_displayed_values_persist_after_back_and_can_be_reset(page, results):
    for rank, value in results[1]["rank", "arousal"].rows():
        page.fill("#min-percentile", f"{value:.1f}")
        page.fill("#max-percentile", f"{value:.1f}")
        assert rank in get_listed_ranks(page)
    expected = get_listed_ranks(page)
    page.goto("about:blank")
    page.go_back()
    page.get_by_text(f"Showing {len(expected)} of").wait_for()
    assert get_listed_ranks(page) == expected
    page.get_by_role("button", name="Reset").click()
    page.get_by_text("Showing 10 of 10").wait_for()


@pytest.mark.slow
def test_on_a_phone_every_number_is_in_view_and_the_dock_covers_no_focused_row(page):
    page.set_viewport_size({"width": 390, "height": 500})
    edges = page.locator("#ranking td").evaluate_all("cells => cells.map(cell => cell.getBoundingClientRect().right)")
    assert max(edges) <= 390
    button = page.get_by_label("Play rank 4")
    button.evaluate("button => button.scrollIntoView({block: 'end'})")
    button.click()
    page.get_by_label("Pause rank 4").click()
    assert page.evaluate(f"{PLAYER}.paused") and button.is_visible()
    for _ in range(8):
        page.wait_for_function("document.activeElement.getBoundingClientRect().bottom <= dock.offsetTop")
        page.keyboard.press("Tab")


@pytest.mark.slow
def test_after_a_sort_and_back_the_checked_rows_are_those_that_download(page):
    page.locator("th", has_text="Rank").click()
    for rank in (9, 10):
        page.get_by_label(f"Pick rank {rank}").check()
    leave_and_go_back(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download picks").click()
    assert get_checked_ranks(page) == pl.read_csv(download.value.path())["rank"].to_list() == [9, 10]

    page.evaluate("localStorage.clear()")  # as "Clear picks" does in another tab
    leave_and_go_back(page)
    assert get_checked_ranks(page) == []


@pytest.mark.slow
def test_back_restores_the_sort_order_the_pagination_and_the_expanded_timelines(builtin_page):
    page = builtin_page
    page.get_by_role("button", name="valence").click()
    page.get_by_role("button", name="Show more", exact=True).click()
    page.locator("summary").nth(2).click()
    page.get_by_role("link", name="Timelines").click()  # adds a history entry
    expected = get_listed_ranks(page), get_expanded_states(page)
    leave_and_go_back(page)
    assert (get_listed_ranks(page), get_expanded_states(page)) == expected
    assert page.locator("th[aria-sort=descending]").inner_text() == "valence"


@pytest.mark.slow
def test_no_column_is_cut_off_at_any_width(builtin_page):
    for width in (320, 390, 769, 900, 1024, 1150, 1440):
        builtin_page.set_viewport_size({"width": width, "height": 800})
        builtin_page.evaluate("new Promise(requestAnimationFrame)")
        overflow = builtin_page.locator("#ranking").evaluate(
            "table => table.parentElement.scrollWidth - table.parentElement.clientWidth"
        )
        assert overflow == 0, width
    assert builtin_page.locator("#ranking").evaluate("table => getComputedStyle(table).display") == "table"


@pytest.mark.slow
def test_show_more_focuses_the_first_new_item_and_keeps_timelines_expanded(builtin_page):
    page = builtin_page
    for first_new_rank in (26, 51):  # the second press hides the button
        page.get_by_role("button", name="Show more", exact=True).press("Enter")
        assert page.evaluate("document.activeElement.ariaLabel") == f"Play rank {first_new_rank}"
    assert get_listed_ranks(page) == list(range(1, 97))

    for index in (0, 3):
        page.locator("summary").nth(index).click()
    page.get_by_role("button", name="Show more recordings").press("Enter")
    assert get_expanded_states(page) == [index == 3 for index in range(12)]
    assert page.locator("summary").nth(10).evaluate("summary => summary === document.activeElement")


@pytest.mark.slow
def test_the_slider_reaches_the_rest_of_the_recording_and_the_row_returns_to_its_segment(page, results):
    rank, _, start, end = results[1].filter(pl.col("file").str.ends_with(SPECIAL_FILE_NAME)).sort("start").row(0)[:4]
    page.get_by_label(f"Play rank {rank}", exact=True).click()
    wait_for_played_interval(page)
    audio = page.locator("#dock audio")
    box = audio.bounding_box()
    audio.click(position={"x": 0.6 * box["width"], "y": box["height"] / 2})  # on the slider
    page.wait_for_function(f"{PLAYER}.currentTime > {end + 1}")
    seek_time = audio.evaluate("audio => audio.currentTime")
    audio.press("Space")
    page.wait_for_function(f"{PLAYER}.currentTime > {seek_time + 0.5}", timeout=10_000)

    page.get_by_label(f"Pause rank {rank}", exact=True).click()
    page.get_by_label(f"Play rank {rank}", exact=True).click()
    assert start - 0.01 <= audio.evaluate("audio => audio.currentTime") <= end + 0.25


@pytest.mark.slow
def test_what_follows_an_excerpt_plays_from_the_recording(results, tmp_path):
    directory = results[0].parents[1]
    _, _, _, end = run_search([directory / SPECIAL_FILE_NAME], tmp_path, directory / "cache", wav=1).row(0)[:4]
    with open_chromium_page() as tab:
        tab.goto((tmp_path / "ranking.html").as_uri())
        tab.get_by_label("Play rank 1").click()
        tab.wait_for_function(f"{PLAYER}.currentSrc.includes('/top/')")
        tab.get_by_role("button", name="Play what follows").click()
        tab.wait_for_function(f"{PLAYER}.played.length && {PLAYER}.currentTime > {end + 0.5}")
        assert tab.evaluate(f"{PLAYER}.played.start(0)") == pytest.approx(end, abs=0.05)


def test_the_page_defines_match_for_its_query_and_tells_skipped_files_from_partly_ranked(results, tmp_path):
    directory = results[0].parents[1]
    (tmp_path / "cut.wav").write_bytes((directory / SPECIAL_FILE_NAME).read_bytes()[: 2 * 13 * SAMPLE_RATE])
    run_search(
        [tmp_path / "cut.wav", tmp_path / "gone.wav"], tmp_path, directory / "cache", query="valence low, arousal"
    )
    text = (tmp_path / "ranking.html").read_text()
    assert "the geometric mean of 100 minus the valence percentile and the arousal percentile" in text
    skipped, partly = text.split(">Skipped<")[1].split("<script")[0].split(">Ranked in part<")
    assert ("gone.wav" in skipped, "cut.wav" in skipped, "cut.wav" in partly) == (True, False, True)


def test_the_page_of_a_large_archive_is_bounded_and_keeps_the_extremes(tmp_path, monkeypatch):
    monkeypatch.setattr("qapref.retrieval.page_data.TOP_ROWS", 100)
    monkeypatch.setattr("qapref.retrieval.page_data.MAX_HOTSPOTS", 200)
    monkeypatch.setattr("qapref.retrieval.page_data.MAX_BARS", 1000)
    scores = np.random.default_rng(0).normal(size=(40_000, 2)).astype(np.float32)
    scores[12_345] = -3, 50
    write_search_results(
        Ranker.load(STORED_RANKER), make_search_result(scores, file_count=20), SearchSettings(), tmp_path
    )
    text = (tmp_path / "ranking.html").read_text()
    assert len(text) < 150_000
    assert "ranking.csv has all 40,000" in text
    assert text.count("12345500") == 3  # in the table, on its timeline, and as a named hotspot


def test_a_bar_is_coloured_only_if_it_lies_in_a_hotspot():
    scores = np.array([[0.0], [-0.35], [0.35], [0.35], [-0.35], [1.2], [-1.02], [0.0], [0.0]])  # the threshold is 1.04
    start = 10.0 * np.arange(len(scores))
    segments = pl.DataFrame({"start": start, "end": start + 1, "scores": scores}).with_columns(
        file=pl.lit("a"), track=1
    )
    (recording,) = build_recordings_with_timelines(segments, ["arousal"])
    hotspots = recording.timelines["arousal"].hotspots
    (timeline,) = _build_recording_page_entry(VisibleRecording(recording, np.arange(len(scores)), [hotspots]), [0])[
        "timelines"
    ]
    assert timeline["hotspotBarIndices"] == [5] and timeline["hotspots"] == [[50_000, 51_000, 1.2]]
