// The page's data, and the DOM and formatting functions that its scripts share.
// All times are integer milliseconds. A segment is { file, start, end }, where `file` is an element of `pageData.files`.
const pageData = JSON.parse(getElement("page-data").textContent);

const rankingRows = pageData.rows.map(([rank, fileIndex, start, end, match, ...percentiles]) => {
  return { rank, file: pageData.files[fileIndex], start, end, match, percentiles };
});

function getElement(id) {
  return document.getElementById(id);
}

function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

function formatInteger(integer) {
  return integer.toLocaleString("en");
}

// For example "No picks", "1 pick" or "1,200 picks".
function formatCount(count, noun) {
  return `${count === 0 ? "No" : formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
}

// As m:ss, or as h:mm:ss from one hour on.
function formatTime(milliseconds) {
  const totalSeconds = Math.floor(milliseconds / 1000);
  const hours = Math.floor(totalSeconds / 3600);
  const minutes = Math.floor(totalSeconds / 60) % 60;
  const seconds = String(totalSeconds % 60).padStart(2, "0");
  return hours > 0 ? `${hours}:${String(minutes).padStart(2, "0")}:${seconds}` : `${minutes}:${seconds}`;
}
