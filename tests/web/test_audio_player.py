from contextlib import nullcontext

import numpy as np
import pytest
import soundfile
from jinja2 import Environment, PackageLoader
from support.browser import measure_played_interval, open_chromium_page, serve_directory, start_audio_capture

from qapref.web.audio_player import build_linked_audio_source

SAMPLE_RATE = 8000
PAGE_TEMPLATE = """{% extends "base.html" %}{% from "player.html" import player %}
{% block body %}{% for clip in clips %}<p>{{ player(clip) }}</p>{% endfor %}{% endblock %}"""

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("over_http", [False, True])
def test_a_player_has_a_name_and_plays_its_interval_or_reports_an_error(tmp_path, over_http):
    waveform, page_path = np.random.default_rng(0).normal(0, 0.1, 60 * SAMPLE_RATE), tmp_path / "page.html"
    for name in ("a.wav", "a.mp3"):
        soundfile.write(tmp_path / name, waveform, SAMPLE_RATE)
    (tmp_path / "junk.wav").write_text("no sound")
    start_by_name = {"a.wav": 40, "a.mp3": 40, "gone.wav": 40, "junk.wav": 0}
    clips = [
        build_linked_audio_source(tmp_path / name, page_path, start, start + 1) for name, start in start_by_name.items()
    ]
    environment = Environment(loader=PackageLoader("qapref.web"), autoescape=True)
    page_path.write_text(environment.from_string(PAGE_TEMPLATE).render(clips=clips))
    with (
        open_chromium_page() as page,
        serve_directory(tmp_path) if over_http else nullcontext(tmp_path.as_uri()) as base_url,
    ):
        page.goto(f"{base_url}/page.html")
        start_audio_capture(page)

        def play_clip(name):
            page.get_by_label(name).evaluate("clip => { clip.play().catch(() => {}); }")

        for _ in range(2):
            assert measure_played_interval(page, lambda: play_clip("a.wav"), waveform, SAMPLE_RATE) == pytest.approx(
                (40, 41), abs=0.15
            )
        assert not page.locator("p").first.inner_text()
        for index, text in enumerate(["seconds off", "Cannot be played", "Cannot be played"], 1):
            play_clip(list(start_by_name)[index])
            page.locator("p").nth(index).get_by_text(text).wait_for()


def test_playback_continues_from_a_seek_outside_the_interval(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.1, 60 * SAMPLE_RATE), SAMPLE_RATE)
    page_path = tmp_path / "page.html"
    environment = Environment(loader=PackageLoader("qapref.web"), autoescape=True)
    page_path.write_text(
        environment.from_string(PAGE_TEMPLATE).render(
            clips=[build_linked_audio_source(tmp_path / "a.wav", page_path, 40, 40.5)]
        )
    )
    with open_chromium_page() as page:
        page.goto(page_path.as_uri())
        audio = page.locator("audio")

        def play_until_paused(seek_time=None):
            """Return the start and end of each interval played so far."""
            return audio.evaluate(
                """async (audio, seekTime) => {
                    if (seekTime) audio.currentTime = seekTime;
                    await audio.play();
                    await new Promise(resolve => audio.addEventListener("pause", resolve, { once: true }));
                    const { played } = audio;
                    return Array.from(played, (_, index) => [played.start(index), played.end(index)]).flat();
                }""",
                seek_time,
            )

        assert play_until_paused() == pytest.approx([40, 40.5], abs=0.25)
        assert play_until_paused(59) == pytest.approx([40, 40.5, 59, 60], abs=0.25)
        assert play_until_paused() == pytest.approx([40, 40.5, 59, 60], abs=0.25)  # rewound after the end of the file
        assert play_until_paused(39) == pytest.approx([39, 40.5, 59, 60], abs=0.25)
