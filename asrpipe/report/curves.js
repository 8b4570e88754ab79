// The learning curves, and the sweeps of the decoders' weights.

const METRIC_TITLES = [
  ["loss", "Loss"],
  ["ter", "Label error rate (%)"],
  ["wer", "Validation WER (%)"],
];

function learningCurve(metric, title) {
  const allSeries = [];
  const marks = [];
  for (const [index, experiment] of experiments.entries()) {
    const colour = seriesColour(index);
    const splits = ["train", "valid"].filter((split) => experiment.curves[`${split}/${metric}`]);
    for (const split of splits) {
      const points = experiment.curves[`${split}/${metric}`];
      allSeries.push({ name: withExperimentName(experiment, split), points, colour, dashed: split === "train" });
    }
    const epoch = experiment.first_mmi_epoch;
    if (epoch && splits.length) {
      marks.push({ name: withExperimentName(experiment, `MMI from epoch ${epoch}`), x: epoch, colour });
    }
  }
  return allSeries.length ? lineChart(title, "epoch", allSeries, marks) : null;
}

// The error rate against the LM weight, with a line for each word penalty. The chosen point has a ring.
function sweepChart({ sweep, tuned_on: tunedOn, result, experiment }) {
  if (sweep.length <= 1) return null;
  const byPenalty = groupBy(sweep, ([, penalty]) => penalty);
  const allSeries = [...byPenalty.keys()].sort(compare).map((penalty, index) => ({
    name: `penalty ${penalty}`,
    points: byPenalty.get(penalty).map(([lmWeight, , rate]) => [lmWeight, rate]),
    colour: seriesColour(index),
    dashed: penalty !== result.word_penalty,
  }));
  const name = `chosen: LM weight ${result.lm_weight}, penalty ${result.word_penalty}`;
  const chosen = { name, x: result.lm_weight, y: result[tunedOn], colour: "var(--text)" };
  const title = withExperimentName(experiment, `%${tunedOn.toUpperCase()} of ${result.decoder} on ${result.set}`);
  return lineChart(title, "LM weight", allSeries, [chosen]);
}

function showCurves() {
  const charts = [...METRIC_TITLES.map(([metric, title]) => learningCurve(metric, title)), ...decodes.map(sweepChart)];
  byId("curves").append(...charts.filter(Boolean));
  byId("tuning").hidden = !charts.some(Boolean);
}
