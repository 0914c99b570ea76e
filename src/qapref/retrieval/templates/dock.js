// The page's only audio player, docked at the bottom, and the play buttons and timeline markers that show its state.
// player.js limits playback to a source's interval and reports errors.
const MIN_REMAINING_MILLISECONDS = 200; // a compressed file's duration includes some padding

let currentSegment = null;
let currentAudio = null;

function isCurrentSegment({ file, start, end }) {
  return file === currentSegment?.file && start === currentSegment.start && end === currentSegment.end;
}

// Return the <source> elements of `segment` in order of preference: its excerpt, if any, then its recording.
// Each has a relative URL, and an absolute one for a page that was moved alone.
function createSources({ file, start, end }) {
  const excerptPath = file.excerpts[`${start} ${end}`];
  const excerptUrls = excerptPath ? [excerptPath, `${pageData.directoryUrl}/${excerptPath}`] : [];
  const sources = excerptUrls.map((src) => createElement("source", { src }));
  if (file.playback === "other track") return sources;
  for (const url of file.urls) {
    const source = createElement("source", { src: `${url}#t=${start / 1000}` });
    source.dataset.start = start / 1000;
    source.dataset.end = end / 1000;
    source.toggleAttribute("data-approximate-seek", file.playback === "rough");
    sources.push(source);
  }
  return sources;
}

// Replace the dock's player with one for `segment`, whose `end` is Infinity for the rest of the recording.
function loadSegment(segment) {
  const { file, start, end } = segment;
  const times = end === Infinity ? `from ${formatTime(start)}` : `${formatTime(start)}–${formatTime(end)}`;
  const label = `${file.name}, ${times}`;
  currentAudio?.pause();
  currentSegment = segment;
  currentAudio = createElement("audio", { controls: true, ariaLabel: label }, ...createSources(segment));
  currentAudio.addEventListener("play", renderPlaybackState);
  currentAudio.addEventListener("pause", renderPlaybackState);
  removeBlockedSources(currentAudio);

  getElement("player").replaceChildren(currentAudio);
  getElement("player-label").textContent = label;
  getElement("play-following").hidden = file.playback === "other track" || file.duration - end < MIN_REMAINING_MILLISECONDS;
  getElement("dock").hidden = false;
  if (currentAudio.children.length === 0) {
    showPlayerError(currentAudio, "A browser plays only a file's first sound track. Save this segment with --wav.");
  }
}

// Pause `segment` if it is playing. Otherwise play it: from where it was paused, if that is within the segment.
function togglePlayback(segment) {
  if (!isCurrentSegment(segment) || currentAudio.hidden) loadSegment(segment);
  if (!currentAudio.paused) {
    currentAudio.pause();
  } else if (!currentAudio.hidden) {
    const { start, end } = getInterval(currentAudio);
    if (currentAudio.currentTime < start || currentAudio.currentTime >= end) seekToStart(currentAudio);
    requestPlayback(currentAudio);
  }
  renderPlaybackState();
}

// `description` completes the button's accessible name, after "Play" or "Pause".
function createPlayButton(segment, description, text = "") {
  const button = createElement("button", { className: "play", segment, description }, text);
  button.addEventListener("click", () => togglePlayback(segment));
  return button;
}

function renderPlaybackState() {
  for (const button of document.querySelectorAll(".play")) {
    const isCurrent = isCurrentSegment(button.segment);
    const isPlaying = isCurrent && !currentAudio.paused;
    button.classList.toggle("current", isCurrent);
    button.classList.toggle("playing", isPlaying);
    button.ariaLabel = `${isPlaying ? "Pause" : "Play"} ${button.description}`;
  }
  for (const marker of document.querySelectorAll(".playback-marker")) {
    const { file, duration } = marker.recording;
    marker.hidden = file !== currentSegment?.file;
    if (marker.hidden) continue;
    const start = Math.min(currentSegment.start, duration);
    const end = Math.min(currentSegment.end, duration);
    marker.style.left = `${(100 * start) / duration}%`;
    marker.style.width = `${(100 * (end - start)) / duration}%`;
  }
}

getElement("play-following").addEventListener("click", () => {
  togglePlayback({ file: currentSegment.file, start: currentSegment.end, end: Infinity });
  currentAudio.focus(); // the button is now hidden
});

// Reserve the dock's height at the bottom of the page, so that it does not cover the focused play button.
new ResizeObserver(() => {
  document.documentElement.style.setProperty("--dock-height", `${getElement("dock").offsetHeight}px`);
  if (document.activeElement.matches(".play")) document.activeElement.scrollIntoView({ block: "nearest" });
}).observe(getElement("dock"));
