// The table of the chosen decode's utterances, with its filter, search and order.

const FIRST_ROWS = 100;
const MORE_ROWS = 400; // for each click on "Show more"

// What the user has chosen. A filter is {name, test}, and keeps the utterances that pass its test.
const view = { decode: null, filter: null, sortBy: null, descending: true, maxRows: FIRST_ROWS };

const ERRORS_COLUMN = sortable(numberColumn("errors", ({ errors }) => errors), ({ errors }) => errors);
const CER_COLUMN = numberColumn("%CER", (item) => formatPercent(item.characterErrors, item.characters));
const UTTERANCE_COLUMNS = [
  sortable(nameColumn("utterance", "id"), ({ id }) => id),
  sortable(nameColumn("speaker", "speaker"), ({ speaker }) => speaker),
  ERRORS_COLUMN,
  sortable(numberColumn("words", ({ words }) => words), ({ words }) => words),
  sortable(numberColumn("%WER", ({ errors, words }) => formatPercent(errors, words)), errorRate),
  sortable({ ...CER_COLUMN }, characterErrorRate),
  { title: "alignment", cell: ({ alignment }) => alignedText(alignment), kind: "speech" },
  { title: "", cell: ({ id }) => audioPlayer(view.decode.experiment, view.decode.result.set, id), kind: "sound" },
];

// A click on the heading sorts by the column, numbers with the largest first. Another click reverses the order.
function sortable(column, sortKey) {
  column.sortKey = sortKey;
  column.heading = textButton(column.title, () => {
    view.descending = view.sortBy === column ? !view.descending : column.kind === "number";
    view.sortBy = column;
    showUtterances();
  });
  return column;
}

// An insertion, a deletion or a substitution, which page.css colours by its class.
function errorSpan([reference, hypothesis]) {
  if (reference === null) return html("span", { class: "I" }, html("ins", {}, hypothesis));
  if (hypothesis === null) return html("span", { class: "D" }, html("del", {}, reference));
  return html("span", { class: "S" }, html("del", {}, reference), html("ins", {}, hypothesis));
}

// The words run in the direction of their script.
function alignedText(alignment) {
  const nodes = alignment.flatMap((edit, index) => {
    const space = spaceAfter(alignment, index, view.decode.split);
    return isError(edit) ? [errorSpan(edit), space] : [edit + space];
  });
  return html("div", { dir: "auto" }, nodes);
}

// The utterances to show, in the chosen order. Among equals, the shorter one comes first.
function matchingUtterances() {
  const matches = search(view.decode, byId("search").value).filter(view.filter?.test ?? (() => true));
  const { sortKey } = view.sortBy;
  const direction = view.descending ? -1 : 1;
  return matches.sort((a, b) => direction * compare(sortKey(a), sortKey(b)) || a.words - b.words);
}

// Only the table's body is replaced, so a heading keeps the keyboard's focus.
function showUtterances() {
  const matches = matchingUtterances();
  const rows = tableRows(UTTERANCE_COLUMNS, matches.slice(0, view.maxRows));
  byId("utterances").querySelector("tbody").replaceChildren(...rows);
  for (const column of UTTERANCE_COLUMNS.filter(({ sortKey }) => sortKey)) {
    const order = view.descending ? "descending" : "ascending";
    column.heading.parentElement.ariaSort = column === view.sortBy ? order : null;
  }
  byId("count").textContent = `${matches.length} of ${view.decode.utterances.length}`;
  byId("more").hidden = matches.length <= view.maxRows;
}

function setFilter(filter) {
  view.filter = filter;
  view.maxRows = FIRST_ROWS;
  byId("filter").hidden = !filter;
  byId("filter").replaceChildren(...(filter ? [filter.name, " ✕"].flat() : []));
  showUtterances();
}

// Shows exactly the utterances that pass the filter, and brings them into view.
function filterUtterances(filter) {
  byId("search").value = "";
  setFilter(filter);
  byId("utterances-heading").scrollIntoView();
  byId("filter").focus({ preventScroll: true });
}

function setUpUtterances() {
  view.sortBy = ERRORS_COLUMN;
  byId("utterances").append(table(UTTERANCE_COLUMNS, []));
  byId("search").oninput = () => setFilter(view.filter);
  byId("filter").onclick = () => {
    setFilter(null);
    byId("search").focus();
  };
  byId("more").onclick = () => {
    view.maxRows += MORE_ROWS;
    showUtterances();
  };
}
