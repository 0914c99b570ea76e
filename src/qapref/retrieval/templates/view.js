// The view state: filters, sort order, pagination and expanded timelines. It is saved in the history entry, and the page
// is rendered from it after Back or a reload. Every input has autocomplete="off", because a browser restores inputs by
// their position in the document, which sorting changes.
const INITIAL_ROW_LIMIT = 25;
const INITIAL_RECORDING_LIMIT = 10;
const SEARCH_ID = JSON.stringify([document.title, pageData.attributes]); // a new search may replace the file

let viewState = history.state?.searchId === SEARCH_ID ? history.state : createViewState();

function createViewState() {
  return {
    searchId: SEARCH_ID,
    filters: { fileName: "", attributeIndex: 0, minPercentile: "", maxPercentile: "", onlyPicks: false },
    sortColumnIndex: 0,
    isDescending: false,
    rowLimit: INITIAL_ROW_LIMIT,
    recordingLimit: INITIAL_RECORDING_LIMIT,
    isExpandedByFileName: new Map(),
  };
}

function saveViewState() {
  history.replaceState(viewState, "");
}

function readFilterForm() {
  return {
    fileName: getElement("file-name").value,
    attributeIndex: getElement("attribute").selectedIndex,
    minPercentile: getElement("min-percentile").value,
    maxPercentile: getElement("max-percentile").value,
    onlyPicks: getElement("only-picks").checked,
  };
}

function renderFilterForm() {
  const { filters } = viewState;
  getElement("file-name").value = filters.fileName;
  getElement("attribute").selectedIndex = filters.attributeIndex;
  getElement("min-percentile").value = filters.minPercentile;
  getElement("max-percentile").value = filters.maxPercentile;
  getElement("only-picks").checked = filters.onlyPicks;
}

function normalizeName(name) {
  return name.normalize("NFC").toLowerCase().trim();
}

// Return the set of files whose names contain the text of the file filter.
function findMatchingFiles() {
  const substring = normalizeName(viewState.filters.fileName);
  return new Set(pageData.files.filter((file) => normalizeName(file.name).includes(substring)));
}

// A link within the page adds a history entry without state, and Back returns to an entry with an outdated one.
addEventListener("popstate", saveViewState);
