// The rows picked for rating. They are kept in localStorage for each results directory, and identified by file and
// time, so they remain valid after a new query into that directory.
const PICKS_STORAGE_KEY = `qapref picks ${pageData.directoryUrl}`;
const UTF8_BYTE_ORDER_MARK = "\ufeff"; // Excel needs it to detect the encoding

let pickKeys = new Set();
let isStorageAvailable = true;

// The key is also the row's `file,start,end,track` in picks.csv.
function getPickKey({ file, start, end }) {
  const quotedPath = `"${file.path.replaceAll('"', '""')}"`;
  return [quotedPath, start / 1000, end / 1000, file.track].join(",");
}

function isPicked(row) {
  return pickKeys.has(getPickKey(row));
}

function loadPicks() {
  if (!isStorageAvailable) return;
  try {
    pickKeys = new Set(JSON.parse(localStorage.getItem(PICKS_STORAGE_KEY)));
  } catch {
    isStorageAvailable = false;
  }
}

function savePicks() {
  try {
    localStorage.setItem(PICKS_STORAGE_KEY, JSON.stringify([...pickKeys]));
  } catch {
    isStorageAvailable = false;
  }
  renderPickStatus();
}

function renderPickStatus() {
  const pickedRowCount = rankingRows.filter(isPicked).length;
  const absentPickCount = pickKeys.size - pickedRowCount;
  const sentences = [pickedRowCount > 0 ? `${formatCount(pickedRowCount, "pick")}.` : "Tick the rows that you want rated."];
  if (absentPickCount > 0) {
    sentences.push(`${formatCount(absentPickCount, "pick")} of an earlier search, not on this page, will not be downloaded.`);
  }
  if (!isStorageAvailable) sentences.push("This browser cannot keep picks, so download them before you leave.");
  getElement("pick-status").textContent = sentences.join(" ");
  getElement("download-picks").disabled = pickedRowCount === 0;
  getElement("clear-picks").disabled = pickKeys.size === 0;
}

function createPickCheckbox(row) {
  const checkbox = createElement("input", {
    type: "checkbox",
    autocomplete: "off", // see view.js
    checked: isPicked(row),
    ariaLabel: `Pick rank ${row.rank}`,
  });
  checkbox.addEventListener("change", () => {
    loadPicks(); // another tab may have changed them
    if (checkbox.checked) pickKeys.add(getPickKey(row));
    else pickKeys.delete(getPickKey(row));
    savePicks();
  });
  return checkbox;
}

function downloadPicks() {
  const lines = rankingRows.filter(isPicked).map((row) => `${getPickKey(row)},${row.rank}\n`);
  const blob = new Blob([UTF8_BYTE_ORDER_MARK, "file,start,end,track,rank\n", ...lines], { type: "text/csv" });
  createElement("a", { href: URL.createObjectURL(blob), download: "picks.csv" }).click();
}

getElement("download-picks").addEventListener("click", downloadPicks);
