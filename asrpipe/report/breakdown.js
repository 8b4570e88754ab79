// The chosen decode's errors by cause, speaker, length, speaking rate and word. A click on a row shows its utterances.

const MAX_SPEAKERS = 200;
const MAX_CONFUSIONS = 40;
const RATE_BANDS = 5;
const CAUSE_NAMES = {
  outside_vocabulary: "outside the decoder's vocabulary",
  unseen: "in the vocabulary, but never seen in training",
  other: "all others",
};

// A table of groups that each have a `filter`. The button in the first column serves the keyboard.
function filterTable([first, ...columns], groups) {
  const asButton = { ...first, cell: (group) => textButton(first.cell(group), null) };
  const element = table([asButton, ...columns], groups);
  element.className = "filters";
  for (const [index, row] of [...element.tBodies[0].rows].entries()) {
    row.onclick = () => filterUtterances(groups[index].filter);
  }
  return element;
}

// ---- By cause ----

function causeTable({ causes, result, colour }) {
  const groups = Object.entries(causes).map(([cause, counts]) => {
    const test = ({ alignment }) => alignment.some((edit) => isError(edit) && edit[CAUSE] === cause);
    return { ...counts, name: CAUSE_NAMES[cause], filter: { name: `errors on words: ${CAUSE_NAMES[cause]}`, test } };
  });
  const columns = [
    { title: "words that are", cell: ({ name }) => name, kind: "lead" },
    numberColumn("words", ({ words }) => words),
    numberColumn("% of words", ({ words }) => formatPercent(words, result.words)),
    numberColumn("errors", ({ errors }) => errors),
    numberColumn("of them inserted", ({ insertions }) => insertions),
    numberColumn("%WER", ({ errors, words }) => formatPercent(errors, words)),
    numberColumn("% of errors", ({ errors }) => formatPercent(errors, result.errors)),
    { title: "", cell: ({ errors }) => bar(errors / Math.max(result.errors, 1), colour), kind: "plot" },
  ];
  const remarks = ["An insertion counts with the wrong words beside it."];
  if (!causes.unseen) remarks.push("The training transcripts were not at hand.");
  return figure("By cause", filterTable(columns, groups), html("p", { class: "quiet" }, remarks.join(" ")));
}

// ---- By groups of utterances ----

// The totals for each key that `keyOf` gives, in ascending order. `nameOf` names a key, and `title` all of them.
function totalsBy(title, keyOf, nameOf) {
  const groups = [...groupBy(view.decode.utterances, keyOf)].filter(([key]) => key !== null);
  return groups.sort(([a], [b]) => compare(a, b)).map(([key, members]) => ({
    name: nameOf(key),
    errors: sum(members.map(({ errors }) => errors)),
    words: sum(members.map(({ words }) => words)),
    characterErrors: sum(members.map(({ characterErrors }) => characterErrors)),
    characters: sum(members.map(({ characters }) => characters)),
    filter: { name: [`${title}: `, html("bdi", {}, nameOf(key))], test: (utterance) => keyOf(utterance) === key },
  }));
}

function errorRateTable(caption, title, groups) {
  const rateOf = (group) => (group.words ? errorRate(group) : 0);
  const scaleEnd = Math.max(1, ...groups.map(rateOf));
  const columns = [
    { title, cell: ({ name }) => shortName(name) },
    numberColumn("words", ({ words }) => words),
    numberColumn("%WER", ({ errors, words }) => formatPercent(errors, words)),
    { title: "", cell: (group) => bar(rateOf(group) / scaleEnd, view.decode.colour), kind: "plot" },
    CER_COLUMN,
  ];
  return figure(caption, scrollBox(filterTable(columns, groups)));
}

// The highest error rate comes first.
function speakerTable() {
  const groups = totalsBy("speaker", ({ speaker }) => speaker, String);
  const worst = groups.sort((a, b) => compare(errorRate(b), errorRate(a))).slice(0, MAX_SPEAKERS);
  const remark = worst.length < groups.length ? ` (the worst ${worst.length} of ${groups.length})` : "";
  return errorRateTable(`By speaker${remark}`, "speaker", worst);
}

// The utterances of up to 2 words, of 3 to 4, of 5 to 8, and so on.
function lengthTable() {
  const powerOf = ({ words }) => Math.ceil(Math.log2(Math.max(words, 2)));
  const rangeName = (power) => (power > 1 ? `${2 ** (power - 1) + 1}–${2 ** power}` : "0–2");
  return errorRateTable("By length", "length in words", totalsBy("length in words", powerOf, rangeName));
}

// Bands with about as many utterances each, from the slowest to the fastest. An utterance's pauses count too.
function speakingRateTable() {
  const rateOf = ({ words, seconds }) => (seconds ? Math.round((60 * words) / seconds) : null);
  const rates = view.decode.utterances.map(rateOf).filter((rate) => rate !== null).sort(compare);
  if (!rates.length) return "";
  const starts = Array.from({ length: RATE_BANDS }, (_, band) => rates[Math.floor((band * rates.length) / RATE_BANDS)]);
  const bandOf = (rate) => (rate === null ? null : starts.findLast((start) => start <= rate));
  const rangeName = (start) => {
    const end = rates.findLast((rate) => bandOf(rate) === start);
    return end > start ? `${start}–${end}` : `${start}`;
  };
  const groups = totalsBy("words a minute", (utterance) => bandOf(rateOf(utterance)), rangeName);
  return errorRateTable("By speaking rate", "words a minute", groups);
}

// ---- By word ----

function confusionTable() {
  const errors = view.decode.utterances.flatMap(({ alignment }) => alignment.filter(isError));
  const pairOf = (edit) => JSON.stringify([edit[SAID], edit[HEARD]]); // arrays are compared by identity
  const commonest = [...groupBy(errors, pairOf)].sort(([, a], [, b]) => b.length - a.length).slice(0, MAX_CONFUSIONS);
  const wordOrGap = (word) => (word === null ? html("i", { class: "quiet" }, "nothing") : shortName(word));
  const groups = commonest.map(([pair, edits]) => {
    const [[said, heard]] = edits;
    const test = ({ alignment }) => alignment.some((edit) => isError(edit) && pairOf(edit) === pair);
    const name = [wordOrGap(said), " heard as ", wordOrGap(heard)];
    return { said, heard, times: edits.length, filter: { name, test } };
  });
  const columns = [
    { title: "said", cell: ({ said }) => wordOrGap(said) },
    { title: "heard", cell: ({ heard }) => wordOrGap(heard) },
    numberColumn("times", ({ times }) => times),
  ];
  return figure("Commonest confusions", scrollBox(filterTable(columns, groups)));
}

function showBreakdown() {
  byId("causes").replaceChildren(view.decode.causes.other ? causeTable(view.decode) : "");
  byId("breakdown").replaceChildren(speakerTable(), confusionTable(), lengthTable(), speakingRateTable());
}
