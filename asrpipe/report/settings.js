// The config keys whose values are not the same in all the experiments, with those that matter most first.

const FIRST_SETTINGS = 12; // the others are folded away

// A key's rank is that of the first pattern that it matches.
const KEY_RANKS = [
  /^(corpus\.name|data\.(train|dev|test))$/,
  /^text\./,
  /^(model\.(encoder|heads\.[^.]+)\.(type|labels)|train\.init|align\.kaldi_dir)$/,
  /^lang\./,
  /^(seed|train\.epochs|train\.mmi(\.epochs)?|features\.(type|streams|speeds))$/,
  /^model\./,
  /^(data|features)\./,
  /^train\./,
  /^decoders\./,
  /./,
];

function isSet(config, key) {
  return key in config && config[key] !== null;
}

// A key that some experiment lacks mostly follows from another difference, such as a type. So it comes last.
function rankOfKey(key) {
  const rank = KEY_RANKS.findIndex((pattern) => pattern.test(key));
  const isOutline = /\.(type|labels|epochs)$/.test(key) && !key.startsWith("train.optimizers");
  return isOutline || experiments.every(({ config }) => key in config) ? rank : rank + KEY_RANKS.length;
}

function showSettings() {
  const valueOf = ({ config }, key) => (isSet(config, key) ? JSON.stringify(config[key]) : "–");
  const differs = (key) => new Set(experiments.map((experiment) => valueOf(experiment, key))).size > 1;
  const allKeys = new Set(experiments.flatMap(({ config }) => Object.keys(config)));
  const keys = [...allKeys].filter(differs).sort((a, b) => rankOfKey(a) - rankOfKey(b));
  const columns = [
    { title: "key", cell: (key) => key, kind: "lead" },
    ...experiments.map((experiment) => ({ title: experiment.name, cell: (key) => valueOf(experiment, key) })),
  ];
  byId("differences").append(keys.length ? table(columns, keys.slice(0, FIRST_SETTINGS)) : "None.");
  const others = keys.slice(FIRST_SETTINGS);
  const summary = html("summary", {}, `${others.length} more`);
  if (others.length) byId("differences").append(html("details", {}, summary, table(columns, others)));
  byId("settings").hidden = !hasSeveralExperiments;
}
