// The training utterances that each model fits worst, with each transcript above what the model hears.

// One side of an alignment, with the words marked that the other side lacks.
function markedLine(label, alignment, side, split) {
  const mark = (word) => html("span", { class: side === SAID ? "D" : "I" }, word);
  const nodes = alignment.flatMap((edit, index) => {
    if (!isError(edit)) return [edit + spaceAfter(alignment, index, split)];
    return edit[side] === null ? [] : [mark(edit[side]), " "];
  });
  return html("div", { class: "line" }, html("span", { class: "quiet" }, label), html("div", { dir: "auto" }, nodes));
}

function trainingSummary({ utterances, examined, dropped, decoder }) {
  const sentences = [
    `These have the highest loss per label among the ${examined} of ${utterances} utterances that were examined.`,
    `Where the model hears something else (here with the decoder ${decoder}), the transcript is often wrong.`,
  ];
  if (dropped) sentences.push(`Training dropped ${dropped} whose transcript did not fit, and those come first.`);
  return html("p", { class: "quiet" }, sentences.join(" "));
}

function trainingTable(experiment) {
  const { set, listed } = experiment.training;
  const split = splitOf(experiment);
  const lines = ({ alignment }) => [
    markedLine("transcript", alignment, SAID, split),
    markedLine("heard", alignment, HEARD, split),
  ];
  const columns = [
    nameColumn("utterance", "id"),
    nameColumn("speaker", "speaker"),
    numberColumn("loss", ({ loss }) => loss?.toPrecision(3) ?? "dropped"),
    { title: "", cell: lines, kind: "speech" },
    { title: "", cell: ({ id }) => audioPlayer(experiment, set, id), kind: "sound" },
  ];
  return html("div", { class: "wide cards" }, table(columns, listed));
}

function showTraining() {
  const trained = experiments.filter(({ training }) => training);
  for (const experiment of trained) {
    if (hasSeveralExperiments) byId("training").append(html("h3", {}, experiment.name));
    byId("training").append(trainingSummary(experiment.training), trainingTable(experiment));
  }
  byId("training").hidden = !trained.length;
}
