// A timeline for each recording and attribute: a bar chart of each segment's deviation from the recording's median score,
// and a button for each hotspot. Deviations are in standard deviations of the dev clips.
const INITIAL_HOTSPOT_LIMIT = 5;
const MIN_AXIS_LIMIT = 2;
const TIME_AXIS_FRACTIONS = [0, 0.25, 0.5, 0.75, 1];
const POINTER_TOLERANCE_PIXELS = 2;

const recordings = pageData.recordings.map((recording) => ({ ...recording, file: pageData.files[recording.fileIndex] }));

function formatDeviation(deviation) {
  return (deviation < 0 ? "−" : "+") + Math.abs(deviation).toFixed(1);
}

// Return a segment for each bar, with its `deviation` and its `category`, which names a colour in ranking.css.
function getBars(recording, timeline) {
  const hotspotBarIndices = new Set(timeline.hotspotBarIndices);
  return timeline.deviationTenths.map((tenths, index) => {
    const direction = tenths > 0 ? "high" : "low";
    return {
      file: recording.file,
      start: recording.starts[index],
      end: recording.ends[index],
      deviation: tenths / 10,
      category: hotspotBarIndices.has(index) ? direction : "neutral",
    };
  });
}

// The x axis runs from 0 to `duration`, and the y axis from -`axisLimit` to `axisLimit`.
function drawBars(canvas, bars, duration, axisLimit) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  const style = getComputedStyle(canvas);
  const xScale = canvas.width / duration;
  const baseline = canvas.height / 2;

  context.fillStyle = style.getPropertyValue("--neutral");
  context.fillRect(0, baseline, canvas.width, 1);
  for (const category of ["neutral", "low", "high"]) { // hotspots are drawn last, on top
    context.fillStyle = style.getPropertyValue(`--${category}`);
    const minWidth = category === "neutral" ? 1 : 2;
    for (const bar of bars.filter((bar) => bar.category === category)) {
      const width = Math.max((bar.end - bar.start) * xScale, minWidth);
      context.fillRect(bar.start * xScale, baseline, width, (-bar.deviation / axisLimit) * baseline);
    }
  }
}

// Return the tallest bar within POINTER_TOLERANCE_PIXELS of the pointer, or else the nearest bar.
function findBarAtPointer(event, bars, duration) {
  const millisecondsPerPixel = duration / event.target.clientWidth;
  const time = event.offsetX * millisecondsPerPixel;
  const getDistance = (bar) => Math.max(bar.start - time, time - bar.end, POINTER_TOLERANCE_PIXELS * millisecondsPerPixel);
  return bars.reduce((bestBar, bar) => {
    const isNearer = getDistance(bar) < getDistance(bestBar);
    const isEquallyNear = getDistance(bar) === getDistance(bestBar);
    const isTaller = Math.abs(bar.deviation) > Math.abs(bestBar.deviation);
    return isNearer || (isEquallyNear && isTaller) ? bar : bestBar;
  });
}

function createHotspotButton(file, [start, end, deviation]) {
  const description = `the hotspot at ${formatTime(start)}, ${formatDeviation(deviation)}`;
  const button = createPlayButton({ file, start, end }, description, `${formatTime(start)} ${formatDeviation(deviation)}`);
  button.classList.add(deviation > 0 ? "high" : "low");
  return button;
}

function createHotspotList(file, { hotspots, hotspotCount }, attribute) {
  const createButton = (hotspot) => createHotspotButton(file, hotspot);
  const list = createElement("p", { className: "note", role: "group", ariaLabel: `Hotspots of ${attribute}` });
  list.append(formatCount(hotspotCount, "hotspot"));
  if (hotspots.length < hotspotCount) list.append(`, the strongest ${formatInteger(hotspots.length)} of them here`);
  list.append(...hotspots.slice(0, INITIAL_HOTSPOT_LIMIT).map(createButton));

  const remainingHotspots = hotspots.slice(INITIAL_HOTSPOT_LIMIT);
  if (remainingHotspots.length > 0) {
    const moreButton = createElement("button", {}, `Show ${formatInteger(remainingHotspots.length)} more`);
    moreButton.addEventListener("click", () => {
      const buttons = remainingHotspots.map(createButton);
      moreButton.replaceWith(...buttons);
      renderPlaybackState();
      buttons[0].focus();
    });
    list.append(moreButton);
  }
  return list;
}

function createTimeline(recording, timeline, attribute) {
  const bars = getBars(recording, timeline);
  const axisLimit = Math.ceil(bars.reduce((limit, bar) => Math.max(limit, Math.abs(bar.deviation)), MIN_AXIS_LIMIT));
  const axisLabels = [`+${axisLimit}`, "0", `−${axisLimit}`].map((text) => createElement("span", {}, text));

  const canvas = createElement("canvas", { role: "img", ariaLabel: `${attribute} over time` });
  new ResizeObserver(() => drawBars(canvas, bars, recording.duration, axisLimit)).observe(canvas);
  canvas.addEventListener("mousemove", (event) => {
    const bar = findBarAtPointer(event, bars, recording.duration);
    canvas.title = `${formatTime(bar.start)}: ${formatDeviation(bar.deviation)}`;
  });
  canvas.addEventListener("click", (event) => togglePlayback(findBarAtPointer(event, bars, recording.duration)));

  return createElement(
    "div",
    { className: "timeline" },
    createElement("b", {}, attribute),
    createElement("div", { className: "note score-axis" }, ...axisLabels),
    createElement("div", { className: "plot" }, canvas, createElement("div", { className: "playback-marker", recording })),
    createHotspotList(recording.file, timeline, attribute),
  );
}

function createTimeAxis(duration) {
  const labels = TIME_AXIS_FRACTIONS.map((fraction) => createElement("span", {}, formatTime(fraction * duration)));
  return createElement("div", { className: "time-axis" }, createElement("p", { className: "note" }, ...labels));
}

// Return a <details> element, whose timelines are created when it is first expanded.
function createRecordingPanel(recording, isExpandedByDefault) {
  const { file, starts, segmentCount } = recording;
  const downsamplingNote = starts.length < segmentCount ? `, the ${starts.length} most marked drawn` : "";
  const note = createElement("span", { className: "note" }, `(${formatCount(segmentCount, "segment")}${downsamplingNote})`);
  const summary = createElement("summary", {}, `${file.name} `, note);
  const panel = createElement("details", {}, summary);
  panel.open = viewState.isExpandedByFileName.get(file.name) ?? isExpandedByDefault;

  const appendTimelines = () => {
    const timelines = recording.timelines.map((timeline, index) => createTimeline(recording, timeline, pageData.attributes[index]));
    panel.append(createTimeAxis(recording.duration), ...timelines);
    renderPlaybackState();
  };
  if (panel.open) appendTimelines();
  else panel.addEventListener("toggle", appendTimelines, { once: true });
  summary.addEventListener("click", () => {
    viewState.isExpandedByFileName.set(file.name, !panel.open); // `open` changes after this event
    saveViewState();
  });
  return panel;
}

// Append the panels that are missing up to `viewState.recordingLimit`, and return them.
function appendRecordingPanels() {
  const matchingFiles = findMatchingFiles();
  const matchingRecordings = recordings.filter((recording) => matchingFiles.has(recording.file));
  const panels = matchingRecordings
    .slice(getElement("recordings").childElementCount, viewState.recordingLimit)
    .map((recording) => createRecordingPanel(recording, recording === matchingRecordings[0]));
  getElement("recordings").append(...panels);
  getElement("more-recordings").hidden = matchingRecordings.length <= viewState.recordingLimit;
  renderPlaybackState();
  return panels;
}

function renderRecordings() {
  if (recordings.length === 0) return;
  getElement("recordings").replaceChildren();
  appendRecordingPanels();
}

getElement("more-recordings")?.addEventListener("click", () => {
  viewState.recordingLimit *= 4;
  const [firstNewPanel] = appendRecordingPanels();
  firstNewPanel.querySelector("summary").focus();
  saveViewState();
});
