// Limits every <audio> element to its interval, data-start to data-end in seconds: playback starts at data-start, and
// at data-end it pauses and rewinds. After a seek past data-end, it continues to the end of the file.
// A <source> may override the interval. It has data-approximate-seek if its format has no seek index.
const MAX_DOWNLOAD_BYTES = 1e9;
const END_POLL_MILLISECONDS = 20; // timeupdate events are up to 250 ms apart
const SEEK_TOLERANCE_SECONDS = 0.001;

const playersPastInterval = new WeakSet();
let lastDownload = null; // { url, blobUrlPromise }

function getCurrentSource(audio) {
  return [...audio.children].find((source) => source.src === audio.currentSrc) ?? audio;
}

function getInterval(audio) {
  const { start = 0, end = Infinity } = { ...audio.dataset, ...getCurrentSource(audio).dataset };
  return { start: Number(start), end: Number(end) };
}

function showPlayerStatus(audio, message) {
  if (!audio.nextElementSibling?.matches(".player-status")) {
    const status = document.createElement("span");
    status.className = "note player-status";
    status.role = "status";
    audio.after(status);
  }
  audio.nextElementSibling.textContent = message;
}

// Replace the player with `message`.
function showPlayerError(audio, message) {
  audio.pause();
  audio.hidden = true;
  showPlayerStatus(audio, message);
}

// A page served over HTTP may not load file: URLs, and the attempt fires no error event.
function removeBlockedSources(audio) {
  if (location.protocol === "file:") return;
  for (const source of audio.querySelectorAll("source[src^='file:']")) source.remove();
}

// play() rejects if a pause interrupts it or if no source loads. The error listener reports the latter.
function requestPlayback(audio) {
  audio.play().catch(() => {});
}

async function downloadToBlobUrl(url) {
  const response = await fetch(url);
  if (!response.ok || Number(response.headers.get("content-length")) > MAX_DOWNLOAD_BYTES) {
    response.body.cancel();
    throw new Error(`Cannot download ${url}`);
  }
  return URL.createObjectURL(await response.blob());
}

// If the server ignores range requests, the browser can seek only in a complete copy of the file.
async function playFromDownload(audio) {
  const source = getCurrentSource(audio);
  const [url] = source.src.split("#");
  audio.pause();
  showPlayerStatus(audio, "This server cannot send part of a file, so all of it is being loaded.");
  if (lastDownload?.url !== url) lastDownload = { url, blobUrlPromise: downloadToBlobUrl(url) };
  try {
    source.src = await lastDownload.blobUrlPromise;
  } catch {
    lastDownload = null;
    showPlayerError(audio, "Cannot be played: this server cannot send part of a file. Open the page from disk.");
    return;
  }
  showPlayerStatus(audio, "");
  audio.load();
  if (audio.isConnected) requestPlayback(audio);
}

function canSeekTo({ seekable }, seconds) {
  return seekable.length > 0 && seekable.end(seekable.length - 1) >= seconds;
}

function seekToStart(audio) {
  const { start } = getInterval(audio);
  if (start < audio.duration && Math.abs(audio.currentTime - start) > SEEK_TOLERANCE_SECONDS) audio.currentTime = start;
}

function restoreRateAfterSeek(audio) {
  const restoreRate = () => {
    if (audio.playbackRate === 0) audio.playbackRate = 1;
  };
  if (audio.seeking) audio.addEventListener("seeked", restoreRate, { once: true });
  else restoreRate();
}

function pauseAtEnd(audio) {
  const { end } = getInterval(audio);
  const timer = setInterval(() => {
    if (audio.paused) {
      clearInterval(timer);
    } else if (audio.currentTime >= end && !audio.seeking && !playersPastInterval.has(audio)) {
      audio.pause();
      seekToStart(audio);
    }
  }, END_POLL_MILLISECONDS);
}

// Check that the interval of a playing `audio` is reachable, and schedule the pause at its end.
function enforceInterval(audio) {
  if (audio.paused) return;
  const { start } = getInterval(audio);
  if (audio.readyState === HTMLMediaElement.HAVE_NOTHING) {
    if (start > 0) audio.playbackRate = 0; // otherwise the start of the file is audible before the seek
    return;
  }
  if (start > audio.duration) {
    showPlayerError(audio, "Cannot be played: the file ends before this segment.");
    return;
  }
  if (start > 0 && !canSeekTo(audio, start)) {
    if (audio.currentSrc.startsWith("http")) playFromDownload(audio);
    else showPlayerError(audio, "Cannot be played: this browser cannot seek in the file.");
    return;
  }
  if (start > 0 && "approximateSeek" in getCurrentSource(audio).dataset) {
    showPlayerStatus(audio, "This may be seconds off: browsers can only estimate a time in such a file.");
  }
  restoreRateAfterSeek(audio);
  pauseAtEnd(audio);
}

// Media events do not bubble, so the document receives them only in the capture phase.
function addMediaListener(eventType, listener) {
  document.addEventListener(eventType, (event) => listener(event.target), { capture: true });
}

document.querySelectorAll("audio").forEach(removeBlockedSources);
addMediaListener("loadedmetadata", (audio) => {
  if (audio.currentTime < getInterval(audio).start) seekToStart(audio); // playback may have begun before this event
  enforceInterval(audio);
});
addMediaListener("play", (audio) => {
  for (const otherAudio of document.querySelectorAll("audio")) {
    if (otherAudio !== audio) otherAudio.pause();
  }
  enforceInterval(audio);
});
addMediaListener("seeking", (audio) => {
  if (audio.currentTime >= getInterval(audio).end) playersPastInterval.add(audio);
  else playersPastInterval.delete(audio);
});
addMediaListener("ended", seekToStart);
addMediaListener("error", (target) => {
  if (!target.matches?.("audio, audio > source:last-child")) return;
  showPlayerError(target.closest("audio"), "Cannot be played: the audio is not here, or this browser lacks its format.");
});
