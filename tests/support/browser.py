"""Browser test support: a Chromium page, an HTTP server without range requests, and capture of the played audio."""

import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import soxr
from scipy.signal import correlate

_AUDIO_CAPTURE_SCRIPT = """() => {
    const context = new AudioContext(), processor = context.createScriptProcessor(16384, 1, 1);
    window.capture = { rate: context.sampleRate, blocks: [] };
    processor.onaudioprocess = (event) => capture.blocks.push([...event.inputBuffer.getChannelData(0)]);
    processor.connect(context.destination);
    const connectedElements = new WeakSet();
    document.addEventListener("play", ({ target }) => {
        if (!connectedElements.has(target)) context.createMediaElementSource(target).connect(processor);
        connectedElements.add(target);
    }, true);
}"""

# DejaVu Sans and Verdana are the widest of the usual system fonts.
_WIDE_FONT_SCRIPT = """{
    const sheet = new CSSStyleSheet();
    sheet.replaceSync("body { font-family: 'DejaVu Sans', Verdana, sans-serif !important; }");
    document.adoptedStyleSheets.push(sheet);
}"""


@contextmanager
def open_chromium_page():
    """Yield a Playwright page that uses a wide font, and fail if it raises a JavaScript error."""
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("needs Chromium")
    flags = ["--allow-file-access-from-files", "--autoplay-policy=no-user-gesture-required"]  # for audio capture
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=flags).new_page()
        errors = []
        page.add_init_script(_WIDE_FONT_SCRIPT)
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors


@contextmanager
def serve_directory(directory):
    """Serve `directory` on a loopback port as `python -m http.server` does, ignoring ranges, and yield its URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def start_audio_capture(page):
    page.evaluate(_AUDIO_CAPTURE_SCRIPT)


def measure_played_interval(page, start_playback, source, sample_rate):
    """Call `start_playback`, and return the (start, end) in seconds of the part of `source` that `page` played.

    `source` must be noisy throughout and never repeat, so that cross-correlation has one peak.
    """
    page.evaluate("capture.blocks = []")
    start_playback()
    page.wait_for_function("capture.blocks.some(block => block.some(Boolean)) && !capture.blocks.at(-1).some(Boolean)")
    page.wait_for_function("[...document.querySelectorAll('audio')].every(clip => clip.paused)")
    captured = np.trim_zeros(np.array(page.evaluate("capture.blocks.flat().join()").split(","), np.float32))
    captured = soxr.resample(captured, page.evaluate("capture.rate"), sample_rate)
    start = correlate(source, captured, "valid").argmax()
    assert np.corrcoef(source[start:][: len(captured)], captured)[0, 1] > 0.5
    return start / sample_rate, (start + len(captured)) / sample_rate
