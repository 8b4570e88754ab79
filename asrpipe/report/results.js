// The table of results, with its warnings, notes and advice.

// Whether two decodes were scored on the same utterances. Phones and words cannot be compared, so then only ids count.
function haveSameReferences(a, b) {
  if (a.experiment === b.experiment) return true;
  const said = ({ alignment }) => (a.result.unit === b.result.unit ? wordsOf(alignment, SAID).join(" ") : "");
  const matches = (utterance, index) =>
    utterance.id === b.utterances[index].id && said(utterance) === said(b.utterances[index]);
  return a.utterances.length === b.utterances.length && a.utterances.every(matches);
}

// Divides the decodes of sets with one name into groups whose error rates can be compared.
function comparableGroups(namesakes) {
  const groups = [];
  for (const decode of namesakes) {
    const group = groups.find((members) => members.every((member) => haveSameReferences(member, decode)));
    if (group) group.push(decode);
    else groups.push([decode]);
  }
  return groups;
}

function warnOfNamesakes(set, groups) {
  const names = groups.map((group) => [...new Set(group.map(({ experiment }) => experiment.name))].join(", "));
  const text = `The set named ${set} has other utterances or transcripts in ${names.join(" than in ")}. ` +
    "Their error rates cannot be compared, and are drawn on separate scales.";
  byId("warnings").append(html("p", { class: "warning" }, "Warning: ", text));
}

// The rows of one group, on a scale of its own. The lowest WER is marked, unless all have it.
function resultRows(group, setLabel) {
  const scaleEnd = Math.max(1, ...group.map(({ result }) => result.ci_high));
  const inWords = group.filter(({ result }) => result.unit === "word");
  const lowest = Math.min(...inWords.map(({ result }) => result.wer));
  const best = inWords.filter(({ result }) => result.wer === lowest);
  const isBest = (decode) => best.includes(decode) && best.length < inWords.length;
  return group.map((decode) => ({ ...decode, setLabel, scaleEnd, isBest: isBest(decode) }));
}

function intervalCell({ result, scaleEnd, colour, isBest }) {
  const plot = intervalPlot(result.ci_low, result.wer, result.ci_high, scaleEnd, colour);
  const badge = html("span", { class: "badge", title: "The lowest WER on this set" }, "best");
  return isBest ? [plot, badge] : plot;
}

const RESULT_COLUMNS = [
  { title: "set", cell: ({ setLabel }) => expandableName(setLabel) },
  { title: "experiment", cell: ({ experiment }) => expandableName(experiment.name) },
  { title: "decoder", cell: ({ result }) => expandableName(result.decoder) },
  { title: "unit", cell: ({ result }) => result.unit },
  numberColumn("%WER", ({ result }) => html("b", {}, result.wer.toFixed(2))),
  numberColumn("95% interval", ({ result }) => `${result.ci_low.toFixed(2)} to ${result.ci_high.toFixed(2)}`),
  { title: "", cell: intervalCell, kind: "plot" },
  numberColumn("%CER", ({ result }) => html("b", {}, result.cer?.toFixed(2) ?? "–")),
  numberColumn("errors", ({ result }) => `${result.errors} / ${result.words}`),
  numberColumn("sub", ({ result }) => result.sub),
  numberColumn("ins", ({ result }) => result.ins),
  numberColumn("del", ({ result }) => result.del),
  numberColumn("LM weight", ({ result }) => result.lm_weight ?? ""),
  numberColumn("penalty", ({ result }) => result.word_penalty ?? ""),
];

function showResults() {
  const rows = [];
  const bySet = groupBy(decodes, ({ result }) => result.set);
  for (const set of [...bySet.keys()].sort(compare)) {
    const groups = comparableGroups(bySet.get(set));
    if (groups.length > 1) warnOfNamesakes(set, groups);
    const label = (index) => (index ? `${set} (${index + 1})` : set);
    rows.push(...groups.flatMap((group, index) => resultRows(group, label(index))));
  }
  byId("results").append(table(RESULT_COLUMNS, rows));
}

function showNotesAndAdvice() {
  for (const experiment of experiments) {
    const notes = experiment.notes.join(" ");
    if (notes) byId("notes").append(html("p", {}, withExperimentName(experiment, notes)));
    if (!experiment.advice.length) continue;
    if (hasSeveralExperiments) byId("advice").append(html("h3", {}, experiment.name));
    byId("advice").append(html("ul", {}, experiment.advice.map((sentence) => html("li", {}, sentence))));
  }
  byId("advice").hidden = experiments.every(({ advice }) => !advice.length);
}
