// Fills the sections of page.html from the JSON that is embedded in it.

const FIRST_ROWS = 100; // of the table of utterances
const MORE_ROWS = 400; // for each click on "Show more"
const MAX_GROUPS = 200;
const MAX_CONFUSIONS = 40;

// The columns by which the utterances can be sorted.
const SORT_COLUMNS = {
  utterance: { sortKey: (row) => row.id, numeric: false },
  speaker: { sortKey: (row) => row.speaker, numeric: false },
  errors: { sortKey: (row) => row.errors, numeric: true },
  words: { sortKey: (row) => row.words, numeric: true },
  "%WER": { sortKey: (row) => errorRate(row), numeric: true },
};

// What the user has chosen in the section of errors.
const view = { decode: null, sortBy: "errors", descending: true, maxRows: FIRST_ROWS };

// ---- Small helpers ----

function tableOfRows(header, rows, numericHeadings = []) {
  const attributes = header.map((heading) => (numericHeadings.includes(heading) ? { class: "number" } : {}));
  const row = (cellTag, cells) => html("tr", {}, cells.map((cell, column) => html(cellTag, attributes[column], cell)));
  const head = html("thead", {}, row("th", header));
  const body = html("tbody", {}, rows.map((cells) => row("td", cells)));
  return html("table", {}, head, body);
}

function formatErrorRate(errors, words) {
  return words ? errorRate({ errors, words }).toFixed(1) : "–";
}

// ---- The chosen decode's errors, by speaker, by length and by word ----

// Sums the errors and words of the utterances by group, as {name, errors, words}. `groupOf` names a row's group.
function totalsByGroup(groupOf) {
  const groups = new Map();
  for (const row of view.decode.utterances) {
    const name = groupOf(row);
    if (!groups.has(name)) groups.set(name, { name, errors: 0, words: 0 });
    const group = groups.get(name);
    group.errors += row.errors;
    group.words += row.words;
  }
  return [...groups.values()];
}

// The speakers' totals, with the highest error rate first.
function totalsBySpeaker() {
  const groups = totalsByGroup((row) => row.speaker);
  return groups.sort((a, b) => compare(errorRate(b), errorRate(a)));
}

// The totals of the utterances of up to 2 words, of 3 to 4, of 5 to 8, and so on.
function totalsByLength() {
  const powerOf = (row) => Math.ceil(Math.log2(Math.max(row.words, 2)));
  const rangeName = (power) => (power > 1 ? `${2 ** (power - 1) + 1} to ${2 ** power}` : "up to 2");
  const groups = totalsByGroup(powerOf).sort((a, b) => a.name - b.name);
  return groups.map((group) => ({ ...group, name: rangeName(group.name) }));
}

function errorRateTable(title, groupHeading, groups) {
  const rates = groups.map(({ errors, words }) => (words ? errorRate({ errors, words }) : 0));
  const scaleEnd = rates.reduce((a, b) => Math.max(a, b), 1);
  const rows = groups.slice(0, MAX_GROUPS).map(({ name, errors, words }, index) => [
    name,
    words,
    formatErrorRate(errors, words),
    bar(rates[index] / scaleEnd, view.decode.colour),
  ]);
  const caption = groups.length > rows.length ? `${title} (the worst ${rows.length} of ${groups.length})` : title;
  return figure(caption, scrollBox(tableOfRows([groupHeading, "words", "%WER", ""], rows, ["words", "%WER"])));
}

function confusionTable() {
  const counts = new Map(); // by the edit as JSON, since arrays are compared by identity
  for (const row of view.decode.utterances) {
    for (const edit of row.alignment.filter(isError)) {
      const key = JSON.stringify(edit.slice(0, 2));
      counts.set(key, (counts.get(key) ?? 0) + 1);
    }
  }
  const commonest = [...counts].sort(([, countA], [, countB]) => countB - countA).slice(0, MAX_CONFUSIONS);
  const wordOrGap = (word) => word ?? html("i", { class: "quiet" }, "nothing");
  const rows = commonest.map(([key, count]) => {
    const [reference, hypothesis] = JSON.parse(key);
    return [wordOrGap(reference), wordOrGap(hypothesis), count];
  });
  return figure("Commonest confusions", scrollBox(tableOfRows(["said", "heard", "times"], rows, ["times"])));
}

function showBreakdown() {
  byId("breakdown").replaceChildren(
    errorRateTable("By speaker", "speaker", totalsBySpeaker()),
    errorRateTable("By length", "words in it", totalsByLength()),
    confusionTable(),
  );
}

// ---- The chosen decode's utterances ----

// An insertion, a deletion or a substitution, which page.css colours by its class.
function errorSpan([reference, hypothesis]) {
  if (reference === null) return html("span", { class: "I" }, html("ins", {}, hypothesis));
  if (hypothesis === null) return html("span", { class: "D" }, html("del", {}, reference));
  return html("span", { class: "S" }, html("del", {}, reference), html("ins", {}, hypothesis));
}

function alignmentNodes(edits) {
  return edits.flatMap((edit) => (isError(edit) ? [errorSpan(edit), " "] : [`${edit} `]));
}

// A column's heading. A click sorts by the column, numbers with the largest first; another click reverses the order.
function sortButton(heading) {
  const arrow = view.descending ? " ▾" : " ▴";
  const button = html("button", {}, view.sortBy === heading ? heading + arrow : heading);
  button.onclick = () => {
    view.descending = view.sortBy === heading ? !view.descending : SORT_COLUMNS[heading].numeric;
    view.sortBy = heading;
    showUtterances();
  };
  return button;
}

// The text in which the search looks. It is made on first use, and kept on the row.
function searchText(row) {
  row.searchText ??= [row.id, row.speaker, ...row.alignment.flat()].join(" ").toLowerCase();
  return row.searchText;
}

// The rows that hold every search term, in the chosen order. Among equals, the shorter utterance comes first.
function matchingUtterances() {
  const terms = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = view.decode.utterances.filter((row) => terms.every((term) => searchText(row).includes(term)));
  const { sortKey } = SORT_COLUMNS[view.sortBy];
  const direction = view.descending ? -1 : 1;
  return matches.sort((a, b) => direction * compare(sortKey(a), sortKey(b)) || a.words - b.words);
}

function showUtterances() {
  const matches = matchingUtterances();
  const rows = matches.slice(0, view.maxRows).map((row) => [
    row.id,
    row.speaker,
    row.errors,
    row.words,
    formatErrorRate(row.errors, row.words),
    alignmentNodes(row.alignment),
    audioPlayer(view.decode.experiment, view.decode.result.set, row.id),
  ]);
  const textHeadings = ["utterance", "speaker"].map(sortButton);
  const numericHeadings = ["errors", "words", "%WER"].map(sortButton);
  const header = [...textHeadings, ...numericHeadings, "alignment", ""];
  byId("utterances").replaceChildren(tableOfRows(header, rows, numericHeadings));
  byId("count").textContent = `${matches.length} of ${view.decode.utterances.length}`;
  byId("more").hidden = matches.length <= view.maxRows;
}

function showChosenDecode() {
  view.decode = decodes[byId("decode").selectedIndex];
  view.maxRows = FIRST_ROWS;
  showBreakdown();
  showUtterances();
}

function setUpErrorsSection() {
  for (const { result, experiment } of decodes) {
    const name = withExperimentName(experiment, `${result.decoder} on ${result.set}`);
    byId("decode").append(html("option", {}, name));
  }
  byId("decode").onchange = showChosenDecode;
  byId("search").oninput = () => {
    view.maxRows = FIRST_ROWS;
    showUtterances();
  };
  byId("more").onclick = () => {
    view.maxRows += MORE_ROWS;
    showUtterances();
  };
  byId("errors").hidden = !decodes.length;
  if (decodes.length) showChosenDecode();
}

// ---- Start ----

byId("names").append(experiments.map(({ name }) => name).join(", "));
showResults();
showNotesAndAdvice();
showSettings();
showCurves();
setUpErrorsSection();
document.body.dataset.readyMs = Math.round(performance.now()); // records how long the page took to open
