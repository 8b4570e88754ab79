// Fills the sections of page.html from the JSON that is embedded in it.
//
// That JSON is a list of experiments, each {name, notes, config, curves, audio, decodes}. A decode is one decoder's
// output on one set: {result, sweep, utterances}. gather.py describes the curves, the sweep and the utterance rows.

// The fields of an utterance row.
const ID = 0;
const SPEAKER = 1;
const ERRORS = 2;
const WORDS = 3;
const ALIGNMENT = 4;

const FIRST_ROWS = 100; // of the table of utterances
const MORE_ROWS = 400; // for each click on "Show more"
const MAX_GROUPS = 200;
const MAX_CONFUSIONS = 40;
const METRIC_TITLES = [
  ["loss", "Loss"],
  ["ter", "Label error rate (%)"],
  ["wer", "Validation WER (%)"],
];

// The columns by which the utterances can be sorted.
const SORT_COLUMNS = {
  utterance: { sortKey: (row) => row[ID], numeric: false },
  speaker: { sortKey: (row) => row[SPEAKER], numeric: false },
  errors: { sortKey: (row) => row[ERRORS], numeric: true },
  words: { sortKey: (row) => row[WORDS], numeric: true },
  "%WER": { sortKey: (row) => errorRate(row[ERRORS], row[WORDS]), numeric: true },
};

const byId = (id) => document.getElementById(id);
const experiments = JSON.parse(byId("data").textContent);
const hasSeveralExperiments = experiments.length > 1;
const decodes = experiments.flatMap((experiment, index) =>
  experiment.decodes.map((decode) => ({ ...decode, experiment, colour: seriesColour(index) })));

// What the user has chosen in the section of errors.
const view = { decode: null, sortBy: "errors", descending: true, maxRows: FIRST_ROWS };

// ---- Small helpers ----

// Compares numbers or strings, for sorting in ascending order.
function compare(a, b) {
  if (a < b) return -1;
  if (a > b) return 1;
  return 0;
}

// The error rate in percent. Errors against an empty reference count as infinitely bad.
function errorRate(errors, words) {
  if (words) return (100 * errors) / words;
  return errors ? Infinity : 0;
}

function formatErrorRate(errors, words) {
  return words ? errorRate(errors, words).toFixed(1) : "–";
}

function withExperimentName(experiment, text) {
  return hasSeveralExperiments ? `${experiment.name}: ${text}` : text;
}

// ---- Results, settings and curves ----

function showResults() {
  const scaleEnd = Math.max(1, ...decodes.map((decode) => decode.result.ci_high));
  const sortedBySet = [...decodes].sort((a, b) => compare(a.result.set, b.result.set));
  const rows = sortedBySet.map(({ result, experiment, colour }) => [
    result.set,
    experiment.name,
    result.decoder,
    result.unit,
    html("b", {}, result.wer.toFixed(2)),
    `${result.ci_low.toFixed(2)} to ${result.ci_high.toFixed(2)}`,
    intervalPlot(result.ci_low, result.wer, result.ci_high, scaleEnd, colour),
    result.cer?.toFixed(2) ?? "",
    `${result.errors} / ${result.words}`,
    result.sub,
    result.ins,
    result.del,
    result.lm_weight ?? "",
    result.word_penalty ?? "",
  ]);
  const rateHeadings = ["%WER", "95% interval"];
  const detailHeadings = ["%CER", "errors", "sub", "ins", "del", "LM weight", "penalty"];
  const header = ["set", "experiment", "decoder", "unit", ...rateHeadings, "", ...detailHeadings];
  byId("results").append(table(header, rows, [...rateHeadings, ...detailHeadings]));

  const notes = new Set(experiments.flatMap((experiment) => experiment.notes));
  byId("notes").append([...notes].join(" "));
}

// Lists the config keys whose values are not the same in all the experiments.
function showConfigDifferences() {
  const keys = new Set(experiments.flatMap((experiment) => Object.keys(experiment.config)));
  const rows = [];
  for (const key of keys) {
    const values = experiments.map(({ config }) => (key in config ? JSON.stringify(config[key]) : "–"));
    if (new Set(values).size > 1) rows.push([key, ...values]);
  }
  const header = ["key", ...experiments.map(({ name }) => name)];
  byId("differences").append(scrollBox(rows.length ? table(header, rows) : "None."));
  byId("settings").hidden = !hasSeveralExperiments;
}

function showLearningCurves() {
  for (const [metric, title] of METRIC_TITLES) {
    const allSeries = [];
    for (const [index, experiment] of experiments.entries()) {
      for (const split of ["train", "valid"]) {
        const points = experiment.curves[`${split}/${metric}`];
        if (!points) continue;
        const name = withExperimentName(experiment, split);
        allSeries.push({ name, points, colour: seriesColour(index), dashed: split === "train" });
      }
    }
    if (allSeries.length) byId("curves").append(lineChart(title, "epoch", allSeries));
  }
}

// Plots the WER against the LM weight, with a line for each word penalty. The chosen penalty's line is solid.
function showSweeps() {
  for (const { sweep, result, experiment } of decodes) {
    if (sweep.length <= 1) continue;
    const points = sweep.map(([lmWeight, penalty, wer]) => ({ lmWeight, penalty, wer }));
    const penalties = [...new Set(points.map((point) => point.penalty))].sort(compare);
    const allSeries = penalties.map((penalty, index) => ({
      name: `penalty ${penalty}`,
      points: points.filter((point) => point.penalty === penalty).map((point) => [point.lmWeight, point.wer]),
      colour: seriesColour(index),
      dashed: penalty !== result.word_penalty,
    }));
    const title = withExperimentName(experiment, `%WER of ${result.decoder} on ${result.set}`);
    byId("curves").append(lineChart(title, "LM weight", allSeries));
  }
}

// ---- The chosen decode's errors, by speaker, by length and by word ----

// Sums the errors and words of the utterances by group, as {name, errors, words}. `groupOf` names a row's group.
function totalsByGroup(groupOf) {
  const groups = new Map();
  for (const row of view.decode.utterances) {
    const name = groupOf(row);
    if (!groups.has(name)) groups.set(name, { name, errors: 0, words: 0 });
    const group = groups.get(name);
    group.errors += row[ERRORS];
    group.words += row[WORDS];
  }
  return [...groups.values()];
}

// The speakers' totals, with the highest error rate first.
function totalsBySpeaker() {
  const groups = totalsByGroup((row) => row[SPEAKER]);
  return groups.sort((a, b) => compare(errorRate(b.errors, b.words), errorRate(a.errors, a.words)));
}

// The totals of the utterances of up to 2 words, of 3 to 4, of 5 to 8, and so on.
function totalsByLength() {
  const powerOf = (row) => Math.ceil(Math.log2(Math.max(row[WORDS], 2)));
  const rangeName = (power) => (power > 1 ? `${2 ** (power - 1) + 1} to ${2 ** power}` : "up to 2");
  const groups = totalsByGroup(powerOf).sort((a, b) => a.name - b.name);
  return groups.map((group) => ({ ...group, name: rangeName(group.name) }));
}

function errorRateTable(title, groupHeading, groups) {
  const rates = groups.map(({ errors, words }) => (words ? errorRate(errors, words) : 0));
  const scaleEnd = rates.reduce((a, b) => Math.max(a, b), 1);
  const rows = groups.slice(0, MAX_GROUPS).map(({ name, errors, words }, index) => [
    name,
    words,
    formatErrorRate(errors, words),
    bar(rates[index] / scaleEnd, view.decode.colour),
  ]);
  const caption = groups.length > rows.length ? `${title} (the worst ${rows.length} of ${groups.length})` : title;
  return figure(caption, scrollBox(table([groupHeading, "words", "%WER", ""], rows, ["words", "%WER"])));
}

// In an alignment, a correct word is a string, and an error is [reference, hypothesis] with null for a gap.
function isError(edit) {
  return Array.isArray(edit);
}

function confusionTable() {
  const counts = new Map(); // by the edit as JSON, since arrays are compared by identity
  for (const row of view.decode.utterances) {
    for (const edit of row[ALIGNMENT].filter(isError)) {
      const key = JSON.stringify(edit);
      counts.set(key, (counts.get(key) ?? 0) + 1);
    }
  }
  const commonest = [...counts].sort(([, countA], [, countB]) => countB - countA).slice(0, MAX_CONFUSIONS);
  const wordOrGap = (word) => word ?? html("i", { class: "quiet" }, "nothing");
  const rows = commonest.map(([key, count]) => {
    const [reference, hypothesis] = JSON.parse(key);
    return [wordOrGap(reference), wordOrGap(hypothesis), count];
  });
  return figure("Commonest confusions", scrollBox(table(["said", "heard", "times"], rows, ["times"])));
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

// A player for the utterance's audio, which the report has only for the worst few.
function audioPlayer(id) {
  const { experiment, result } = view.decode;
  const clips = experiment.audio[result.set] ?? {};
  if (!Object.hasOwn(clips, id)) return "";
  return html("audio", { controls: "", src: `data:audio/mpeg;base64,${clips[id]}` });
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
  row.searchText ??= [row[ID], row[SPEAKER], ...row[ALIGNMENT].flat()].join(" ").toLowerCase();
  return row.searchText;
}

// The rows that hold every search term, in the chosen order. Among equals, the shorter utterance comes first.
function matchingUtterances() {
  const terms = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = view.decode.utterances.filter((row) => terms.every((term) => searchText(row).includes(term)));
  const { sortKey } = SORT_COLUMNS[view.sortBy];
  const direction = view.descending ? -1 : 1;
  return matches.sort((a, b) => direction * compare(sortKey(a), sortKey(b)) || a[WORDS] - b[WORDS]);
}

function showUtterances() {
  const matches = matchingUtterances();
  const rows = matches.slice(0, view.maxRows).map((row) => [
    row[ID],
    row[SPEAKER],
    row[ERRORS],
    row[WORDS],
    formatErrorRate(row[ERRORS], row[WORDS]),
    alignmentNodes(row[ALIGNMENT]),
    audioPlayer(row[ID]),
  ]);
  const textHeadings = ["utterance", "speaker"].map(sortButton);
  const numericHeadings = ["errors", "words", "%WER"].map(sortButton);
  const header = [...textHeadings, ...numericHeadings, "alignment", ""];
  byId("utterances").replaceChildren(table(header, rows, numericHeadings));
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
showConfigDifferences();
showLearningCurves();
showSweeps();
setUpErrorsSection();
document.body.dataset.readyMs = Math.round(performance.now()); // records how long the page took to open
