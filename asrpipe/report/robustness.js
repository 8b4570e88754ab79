// The WERs in noise, through 8 kHz and in a room. Experiments share a table if they were tested in the same way.

function robustnessTable(tested) {
  const rateColumns = Object.entries(tested[0].robustness.conditions).map(([condition, title]) =>
    numberColumn(title, ({ wer }) => wer[condition].toFixed(2)));
  const columns = [nameColumn("set", "set"), nameColumn("experiment", "name"), nameColumn("decoder", "decoder")];
  const rows = tested.flatMap(({ name, robustness }) => robustness.rows.map((row) => ({ ...row, name })));
  rows.sort((a, b) => compare(a.set, b.set));
  return html("div", { class: "wide cards" }, table([...columns, ...rateColumns], rows));
}

function showRobustness() {
  const tested = experiments.filter(({ robustness }) => robustness);
  byId("robustness").hidden = !tested.length;
  const groups = groupBy(tested, ({ robustness }) => JSON.stringify(robustness.conditions));
  const note = html("p", { class: "quiet" }, "%WER with each utterance transcribed as a file of its own.");
  byId("robustness").append(...[...groups.values()].map(robustnessTable), note);
}
