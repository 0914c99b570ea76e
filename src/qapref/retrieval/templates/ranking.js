// The ranking table, with its sorting, filtering and pagination. This script runs last, and renders the page.
const rankingTable = getElement("ranking");
const [rankingBody] = rankingTable.tBodies;
const sortableHeaders = [...rankingTable.querySelectorAll("th:has(button)")];

// One for each of `sortableHeaders`.
const sortableColumns = [
  { getSortKey: (row) => row.rank, startsDescending: false },
  { getSortKey: (row) => row.file.name, startsDescending: false },
  { getSortKey: (row) => row.start, startsDescending: false },
  { getSortKey: (row) => row.end - row.start, startsDescending: true },
  { getSortKey: (row) => row.match, startsDescending: true },
  ...pageData.attributes.map((_, index) => ({ getSortKey: (row) => row.percentiles[index], startsDescending: true })),
];

function formatPercentile(percentile) {
  return percentile.toFixed(1);
}

// The stacked layout shows `label` before `text`.
function createLabelledCell(label, text) {
  const cell = createElement("td", { className: "number" }, text);
  cell.dataset.label = label;
  return cell;
}

function createPercentileCell(attribute, percentile) {
  const cell = createLabelledCell(attribute, formatPercentile(percentile));
  cell.classList.add("percentile");
  cell.classList.toggle("in-query", pageData.queryAttributes.includes(attribute));
  cell.style.setProperty("--bar-width", `${percentile}%`);
  return cell;
}

function createTableRow(row) {
  return createElement(
    "tr",
    {},
    createElement("td", { className: "controls" }, createPlayButton(row, `rank ${row.rank}`), createPickCheckbox(row)),
    createElement("td", { className: "number rank" }, row.rank),
    createElement("td", { className: "file" }, row.file.name),
    createLabelledCell("at", formatTime(row.start)),
    createLabelledCell("for", `${((row.end - row.start) / 1000).toFixed(1)} s`),
    createLabelledCell("match", formatPercentile(row.match)),
    ...pageData.attributes.map((attribute, index) => createPercentileCell(attribute, row.percentiles[index])),
  );
}

// The percentile bounds apply to the rounded values that the table displays.
function filterRows(rows) {
  const { attributeIndex, minPercentile, maxPercentile, onlyPicks } = viewState.filters;
  const matchingFiles = findMatchingFiles();
  return rows.filter((row) => {
    const percentile = Number(formatPercentile(row.percentiles[attributeIndex]));
    const isInRange = percentile >= Number(minPercentile || 0) && percentile <= Number(maxPercentile || 100);
    return matchingFiles.has(row.file) && isInRange && (!onlyPicks || isPicked(row));
  });
}

function sortRows(rows) {
  const { getSortKey } = sortableColumns[viewState.sortColumnIndex];
  const sign = viewState.isDescending ? -1 : 1;
  return rows.toSorted((firstRow, secondRow) => {
    if (getSortKey(firstRow) === getSortKey(secondRow)) return 0;
    return getSortKey(firstRow) > getSortKey(secondRow) ? sign : -sign;
  });
}

// Use the stacked layout if the columns overflow. No media query can tell: it depends on the attributes and the font.
function updateTableLayout() {
  const container = rankingTable.parentElement;
  container.style.minHeight = `${container.offsetHeight}px`; // preserves the scroll position during the measurement
  rankingTable.classList.remove("stacked");
  rankingTable.classList.toggle("stacked", container.scrollWidth > container.clientWidth);
  container.style.minHeight = "";
}

let tableRows = []; // filtered and sorted by the last renderTable(), including those beyond `viewState.rowLimit`

// Append the <tr> elements that are missing up to `viewState.rowLimit`, and return them.
function appendTableRows() {
  const rowElements = tableRows.slice(rankingBody.rows.length, viewState.rowLimit).map(createTableRow);
  rankingBody.append(...rowElements);
  getElement("row-count").textContent = `Showing ${formatInteger(rankingBody.rows.length)} of ${formatInteger(tableRows.length)}.`;
  getElement("more-rows").hidden = tableRows.length <= viewState.rowLimit;
  renderPlaybackState();
  updateTableLayout();
  return rowElements;
}

function renderTable() {
  for (const header of sortableHeaders) header.ariaSort = null;
  sortableHeaders[viewState.sortColumnIndex].ariaSort = viewState.isDescending ? "descending" : "ascending";
  tableRows = sortRows(filterRows(rankingRows));
  rankingBody.replaceChildren();
  appendTableRows();
}

function reloadPicks() {
  loadPicks();
  renderPickStatus();
  renderTable();
}

function renderPage() {
  renderFilterForm();
  reloadPicks();
  renderRecordings();
}

function sortByColumn(columnIndex) {
  const isSameColumn = columnIndex === viewState.sortColumnIndex;
  viewState.isDescending = isSameColumn ? !viewState.isDescending : sortableColumns[columnIndex].startsDescending;
  viewState.sortColumnIndex = columnIndex;
  renderTable();
  saveViewState();
}

sortableHeaders.forEach((header, columnIndex) => header.addEventListener("click", () => sortByColumn(columnIndex)));

getElement("filters").addEventListener("submit", (event) => event.preventDefault());
getElement("filters").addEventListener("input", (event) => {
  viewState.filters = readFilterForm();
  renderTable();
  if (event.target === getElement("file-name")) renderRecordings();
  saveViewState();
});
getElement("filters").addEventListener("reset", () => {
  viewState = createViewState();
  renderPage();
  saveViewState();
});
getElement("more-rows").addEventListener("click", () => {
  viewState.rowLimit *= 2;
  const [firstNewRow] = appendTableRows();
  firstNewRow.querySelector(".play").focus();
  saveViewState();
});
getElement("clear-picks").addEventListener("click", () => {
  if (!confirm(`Clear ${formatCount(pickKeys.size, "pick")}?`)) return;
  pickKeys.clear();
  savePicks();
  renderTable();
});

addEventListener("resize", updateTableLayout);
addEventListener("storage", reloadPicks);
addEventListener("pageshow", (event) => {
  if (event.persisted) renderPage(); // a page in the back/forward cache receives no storage events
});
renderPage();
