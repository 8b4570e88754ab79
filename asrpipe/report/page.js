// Fills the sections of page.html. It runs last, after the scripts that build each of them.

// The choice is kept in the browser's history, which brings it back after Back or a reload. The browser's own way
// would restore the menu alone, so page.html turns that off.
function chooseDecode(index) {
  history.replaceState({ decode: index }, "");
  byId("decode").selectedIndex = index;
  view.decode = decodes[index];
  showBreakdown();
  setFilter(null);
}

function showErrors() {
  byId("errors").hidden = !decodes.length;
  if (!decodes.length) return;
  for (const { result, experiment } of decodes) {
    const name = withExperimentName(experiment, `${result.decoder} on ${result.set}`);
    byId("decode").append(html("option", {}, name));
  }
  byId("decode").onchange = () => chooseDecode(byId("decode").selectedIndex);
  setUpUtterances();
  const remembered = history.state?.decode;
  const firstWithErrors = Math.max(0, decodes.findIndex(({ result }) => result.errors > 0));
  chooseDecode(remembered < decodes.length ? remembered : firstWithErrors);
}

const names = experiments.map(({ name }) => name).join(", ");
document.title = `${names} – asrpipe report`;
byId("names").append(names);
showResults();
showRobustness();
showNotesAndAdvice();
showSettings();
showCurves();
showErrors();
showTraining();
document.body.dataset.readyMs = Math.round(performance.now()); // records how long the page took to open
