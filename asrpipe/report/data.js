// The JSON that is embedded in the page, and small helpers for reading it.
//
// It is a list of experiments, each {name, notes, advice, config, curves, first_mmi_epoch, decodes, training, audio}.
// A decode is one decoder's output on one set: {result, sweep, tuned_on, causes, utterances}. gather.py describes them.

const experiments = JSON.parse(byId("data").textContent);
const hasSeveralExperiments = experiments.length > 1;
const decodes = experiments.flatMap((experiment, index) =>
  experiment.decodes.map((decode) => ({
    ...decode,
    experiment,
    split: decode.result.unit === "phone" ? "words" : splitOf(experiment),
    colour: seriesColour(index),
    utterances: decode.utterances.map(asUtterance),
  })));

// The reports of earlier releases have only the first five fields.
function asUtterance([id, speaker, errors, words, alignment, seconds, characterErrors = 0, characters = 0]) {
  return { id, speaker, errors, words, alignment, seconds, characterErrors, characters };
}

// In an alignment, a correct word is a string, and an error is [reference, hypothesis, cause] with null for a gap.
function isError(edit) {
  return Array.isArray(edit);
}

const SAID = 0;
const HEARD = 1;
const CAUSE = 2;

// The words of one side of an alignment, which is SAID or HEARD.
function wordsOf(alignment, side) {
  return alignment.map((edit) => (isError(edit) ? edit[side] : edit)).filter((word) => word !== null);
}

// A character of a script that has no spaces between its words, as in lang/scripts.py.
const UNSPACED_SCRIPTS = "Han Hira Kana Bopo Yiii Thai Laoo Tibt Mymr Khmr Tale Talu Lana Tavt Bali Java".split(" ");
const UNSPACED_LETTERS = UNSPACED_SCRIPTS.map((script) => `\\p{sc=${script}}`).join("");
const UNSPACED_MARKS = "\u3001-\u303f\u30fc\uff01-\uff0f\uff1a-\uff20";
const UNSPACED_CHARACTER = new RegExp(`[${UNSPACED_LETTERS}${UNSPACED_MARKS}]`, "u");

function splitOf(experiment) {
  return experiment.config["text.split"] ?? "words";
}

// The space that follows an edit. Between correct characters there is none, as their script is written.
function spaceAfter(alignment, index, split) {
  const pair = alignment.slice(index, index + 2);
  if (split === "words" || pair.some(isError)) return " ";
  return split === "characters" || pair.some((token) => UNSPACED_CHARACTER.test(token)) ? "" : " ";
}

// Compares numbers or strings, for sorting in ascending order.
function compare(a, b) {
  if (a < b) return -1;
  if (a > b) return 1;
  return 0;
}

function sum(numbers) {
  return numbers.reduce((a, b) => a + b, 0);
}

// A Map from each key to the items that have it.
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// The error rate in percent. Errors against an empty reference count as infinitely bad.
function errorRate({ errors, words }) {
  if (words) return (100 * errors) / words;
  return errors ? Infinity : 0;
}

function characterErrorRate({ characterErrors, characters }) {
  return errorRate({ errors: characterErrors, words: characters });
}

function formatPercent(part, whole) {
  return whole ? ((100 * part) / whole).toFixed(1) : "–";
}

function withExperimentName(experiment, text) {
  return hasSeveralExperiments ? `${experiment.name}: ${text}` : text;
}
