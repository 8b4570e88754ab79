const byId = (id) => document.getElementById(id);
const experiments = JSON.parse(byId("data").textContent);
const several = experiments.length > 1;
const decodes = experiments.flatMap((experiment, number) =>
  experiment.decodes.map((decode) => ({ ...decode, experiment, colour: colour(number) })));
const [ID, SPEAKER, ERRORS, WORDS, EDITS] = [0, 1, 2, 3, 4];
const PAGE = 100;
const view = { decode: null, column: ERRORS, descending: true, shown: PAGE };

const order = (a, b) => (a < b ? -1 : a > b ? 1 : 0);
const rate = (errors, words) => (words ? (100 * errors) / words : errors ? Infinity : 0);
const percent = (errors, words) => (words ? rate(errors, words).toFixed(1) : "–");
const titled = (experiment, text) => (several ? `${experiment.name}: ${text}` : text);

function showResults() {
  const most = Math.max(1, ...decodes.map((decode) => decode.result.ci_high));
  const rows = [...decodes].sort((a, b) => order(a.result.set, b.result.set)).map(({ result, experiment, colour }) => [
    result.set, experiment.name, result.decoder, result.unit, html("b", {}, result.wer.toFixed(2)),
    `${result.ci_low.toFixed(2)} to ${result.ci_high.toFixed(2)}`,
    whisker(result.ci_low, result.wer, result.ci_high, most, colour),
    `${result.errors} / ${result.words}`, result.sub, result.ins, result.del, result.lm_weight ?? "", result.word_penalty ?? "",
  ]);
  const header = ["set", "experiment", "decoder", "unit", "%WER", "95% interval", "", "errors", "sub", "ins", "del"];
  byId("results").append(table([...header, "LM weight", "penalty"], rows, [4, 5, 7, 8, 9, 10, 11, 12]));
  byId("notes").append([...new Set(experiments.flatMap((experiment) => experiment.notes))].join(" "));
}

function showDifferences() {
  const keys = new Set(experiments.flatMap((experiment) => Object.keys(experiment.config)));
  const values = (key) => experiments.map(({ config }) => (key in config ? JSON.stringify(config[key]) : "–"));
  const rows = [...keys].filter((key) => new Set(values(key)).size > 1).map((key) => [key, ...values(key)]);
  const shown = rows.length ? table(["key", ...experiments.map(({ name }) => name)], rows) : "None.";
  byId("differences").append(html("div", { class: "tall" }, shown));
  byId("settings").hidden = !several;
}

function showCurves() {
  for (const [key, title] of [["loss", "Loss"], ["ter", "Label error rate (%)"], ["wer", "Validation WER (%)"]]) {
    const lines = experiments.flatMap((experiment, number) => ["train", "valid"].map((split) => ({
      name: titled(experiment, split), points: experiment.curves[`${split}/${key}`], colour: colour(number), dashed: split === "train",
    }))).filter((line) => line.points);
    if (lines.length) byId("curves").append(lineChart(title, "epoch", lines));
  }
  for (const { sweep, result, experiment } of decodes.filter((decode) => decode.sweep.length > 1)) {
    const lines = [...new Set(sweep.map(([, penalty]) => penalty))].sort(order).map((penalty, number) => ({
      name: `penalty ${penalty}`, colour: colour(number), dashed: penalty !== result.word_penalty,
      points: sweep.filter((point) => point[1] === penalty).map(([weight, , wer]) => [weight, wer]),
    }));
    byId("curves").append(lineChart(titled(experiment, `%WER of ${result.decoder} on ${result.set}`), "LM weight", lines));
  }
}

// [name, errors, words] for each value that `groupOf` gives.
function pooled(groupOf) {
  const groups = new Map();
  for (const row of view.decode.utterances) {
    const [name, errors, words] = groups.get(groupOf(row)) ?? [groupOf(row), 0, 0];
    groups.set(name, [name, errors + row[ERRORS], words + row[WORDS]]);
  }
  return [...groups.values()];
}

function rateTable(title, heading, groups) {
  const rates = groups.map(([, errors, words]) => (words ? rate(errors, words) : 0));
  const most = rates.reduce((a, b) => Math.max(a, b), 1);
  const rows = groups.slice(0, 200).map(([name, errors, words], number) =>
    [name, words, percent(errors, words), bar(rates[number] / most, view.decode.colour)]);
  const caption = groups.length > rows.length ? `${title} (the worst ${rows.length} of ${groups.length})` : title;
  return figure(caption, html("div", { class: "tall" }, table([heading, "words", "%WER", ""], rows, [1, 2])));
}

function showBreakdown() {
  const speakers = pooled((row) => row[SPEAKER]).sort((a, b) => order(rate(b[1], b[2]), rate(a[1], a[2])));
  const lengths = pooled((row) => Math.ceil(Math.log2(Math.max(row[WORDS], 2)))).sort((a, b) => a[0] - b[0])
    .map(([power, ...counts]) => [power > 1 ? `${2 ** (power - 1) + 1} to ${2 ** power}` : "up to 2", ...counts]);
  const confusions = new Map();
  for (const edit of view.decode.utterances.flatMap((row) => row[EDITS].filter(Array.isArray))) {
    confusions.set(JSON.stringify(edit), (confusions.get(JSON.stringify(edit)) ?? 0) + 1);
  }
  const commonest = [...confusions].sort((a, b) => b[1] - a[1]).slice(0, 40)
    .map(([edit, count]) => [...JSON.parse(edit).map((word) => word ?? html("i", { class: "quiet" }, "nothing")), count]);
  byId("breakdown").replaceChildren(
    rateTable("By speaker", "speaker", speakers), rateTable("By length", "words in it", lengths),
    figure("Commonest confusions", html("div", { class: "tall" }, table(["said", "heard", "times"], commonest, [2]))));
}

function alignment(edits) {
  return edits.flatMap((edit) => {
    if (!Array.isArray(edit)) return [`${edit} `];
    const [said, heard] = edit, kind = said === null ? "I" : heard === null ? "D" : "S";
    return [html("span", { class: kind }, kind === "I" ? [] : html("del", {}, said), kind === "D" ? [] : html("ins", {}, heard)), " "];
  });
}

function player(id) {
  const clips = view.decode.experiment.audio[view.decode.result.set] ?? {};
  return Object.hasOwn(clips, id) ? html("audio", { controls: "", src: `data:audio/mpeg;base64,${clips[id]}` }) : "";
}

function sorter(title, column) {
  const button = html("button", {}, title + (view.column !== column ? "" : view.descending ? " ▾" : " ▴"));
  button.onclick = () => {
    Object.assign(view, { column, descending: view.column === column ? !view.descending : column >= ERRORS });
    showUtterances();
  };
  return button;
}

function showUtterances() {
  const terms = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean), all = view.decode.utterances;
  const textOf = (row) => (row.text ??= [row[ID], row[SPEAKER], ...row[EDITS].flat()].join(" ").toLowerCase());
  const value = (row) => (view.column === EDITS ? rate(row[ERRORS], row[WORDS]) : row[view.column]);
  const found = all.filter((row) => terms.every((term) => textOf(row).includes(term)))
    .sort((a, b) => order(value(a), value(b)) * (view.descending ? -1 : 1) || a[WORDS] - b[WORDS]);
  const rows = found.slice(0, view.shown).map((row) =>
    [...row.slice(0, EDITS), percent(row[ERRORS], row[WORDS]), alignment(row[EDITS]), player(row[ID])]);
  const header = [...["utterance", "speaker", "errors", "words", "%WER"].map(sorter), "alignment", ""];
  byId("utterances").replaceChildren(table(header, rows, [2, 3, 4]));
  byId("count").textContent = `${found.length} of ${all.length}`;
  byId("more").hidden = found.length <= view.shown;
}

function showDecode() {
  Object.assign(view, { decode: decodes[byId("decode").selectedIndex], shown: PAGE });
  showBreakdown();
  showUtterances();
}

byId("names").append(experiments.map(({ name }) => name).join(", "));
showResults();
showDifferences();
showCurves();
for (const { result, experiment } of decodes) {
  byId("decode").append(html("option", {}, titled(experiment, `${result.decoder} on ${result.set}`)));
}
byId("decode").onchange = showDecode;
byId("search").oninput = () => { view.shown = PAGE; showUtterances(); };
byId("more").onclick = () => { view.shown += 4 * PAGE; showUtterances(); };
byId("errors").hidden = !decodes.length;
if (decodes.length) showDecode();
document.body.dataset.readyMs = Math.round(performance.now());
