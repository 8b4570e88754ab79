"""The plan of `asrpipe evaluate`: one checkpoint, with whatever of its experiment lies around it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrpipe.config.data import set_name
from asrpipe.config.experiment import Config
from asrpipe.config.layers import Layer, file_layers, override_layer
from asrpipe.config.section import absolute, flatten
from asrpipe.config.validation import validate
from asrpipe.errors import InputError
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.units import Units
from asrpipe.pipeline.graphs import Inventory
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.record import Inputs, recorded_inputs, summarised
from asrpipe.pipeline.task import Context, Task
from asrpipe.progress import log
from asrpipe.training.checkpoint import ModelCard, read_checkpoint

# What may have changed in an experiment since its checkpoint was written.
_LATER_SECTIONS = ("cache_dir", "executor", "corpus", "data", "text", "lang", "decoders", "valid", "priors")
_GRAPH_KEYS = ("type", "lm", "lm_order", "graph", "rescore_lm", "lexicon")
_FIXED_BY_TRAINING = ("features.", "model.", "align.", "lang.units", "lang.lexicon", "lang.subwords")


@dataclass
class CheckpointUnits(Task):
    stage = "lang"

    units: Units | Hmms

    def inputs(self) -> Inputs:
        return {"units": summarised(self.units.as_dict())}

    def build(self, folder: Path, context: Context) -> None:
        self.units.save(folder)


def experiment_of(checkpoint: Path) -> Path | None:
    home = checkpoint.parent.parent
    return home if checkpoint.parent.name == "checkpoints" and (home / "config.yaml").is_file() else None


def latest_config(experiment: Path) -> Config:
    return validate(Config, file_layers(experiment / "config.yaml"))


def tuned_decode(experiment: Path, config: Config, decoder: str) -> Path | None:
    """The dev set's decode folder, if its weights were chosen with the graph that is there now."""
    dev, graph = experiment / f"decode_{decoder}_{set_name(config.data.dev)}", experiment / f"graph_{decoder}"
    return dev if (recorded_inputs(dev) or {}).get("graph") == summarised(recorded_inputs(graph)) else None


def plan_evaluation(checkpoint: Path, data_dirs: Sequence[Path], out: Path | None, overrides: Sequence[str]) -> Plan:
    card, checkpoint = ModelCard.of(read_checkpoint(checkpoint)), absolute(checkpoint)
    experiment = experiment_of(checkpoint)
    out = absolute(out or (experiment or Path()) / f"evaluate_{checkpoint.stem}")
    if (out / "checkpoints").exists():
        raise InputError(f"--out: {out} is an experiment, whose results would be replaced. Name a new folder.")
    changed = override_layer(overrides)
    config = _config(card, experiment, out, changed)
    plan = Plan(config)
    classes = card.main_classes
    plan.add(CheckpointUnits(plan.units, classes if isinstance(classes, Units) else classes.hmms))
    plan.inventory = Inventory(plan.units, config.model.main_head.is_framewise)
    graphs = _graphs(plan, experiment, set(flatten(changed.tree)))
    if not data_dirs:
        plan.results(checkpoint, graphs, config.data.dev, config.data.test)
        return plan
    tests = [str(absolute(folder)) for folder in data_dirs]
    if "data.dev" in flatten(changed.tree):
        plan.results(checkpoint, graphs, config.data.dev, tests)
        return plan
    tuned = {}
    for name, graph in graphs.items():
        if experiment and graph == experiment / f"graph_{name}" and (dev := tuned_decode(experiment, config, name)):
            tuned[name] = dev
        elif graph:
            plan.notes.append(f"The weights of {name} were not tuned: they are the middle of its grid.")
    if tuned:
        plan.notes.append(f"The weights of {', '.join(tuned)} are those that the experiment chose on its dev set.")
    plan.results(checkpoint, graphs, None, tests, tuned)
    return plan


def _config(card: ModelCard, experiment: Path | None, out: Path, changed: Layer) -> Config:
    for key in flatten(changed.tree):
        if key.startswith(_FIXED_BY_TRAINING) or key == "exp_dir":
            advice = "Use --out." if key == "exp_dir" else "The checkpoint fixes it."
            raise InputError(f"{key} cannot be set when evaluating. {advice}")
    tree: dict[str, Any] = card.config.as_dict()
    if experiment:
        latest = latest_config(experiment).as_dict()
        tree |= {section: latest[section] for section in _LATER_SECTIONS}
    if not (experiment and Path(tree["cache_dir"]).is_dir()):
        tree["cache_dir"] = str(out / "cache")
    if "lang.lm" in flatten(changed.tree):
        tree["lang"]["graph"] = None
    only_greedy = all(decoder["type"] == "greedy" for decoder in tree["decoders"].values())
    if only_greedy and "lang.lm" in flatten(changed.tree):  # else the LM would go unused
        kind = "prefix" if card.config.spells_words else "graph"
        tree["decoders"][kind] = {"type": kind}
    tree |= {"exp_dir": str(out), "device": "auto", "nj": None}
    # A checkpoint alone may be a stranger's, whose shell lines must not be run.
    tree["executor"] = tree["executor"] | {"type": "local"} if experiment else {}
    return validate(Config, [Layer("the checkpoint", tree), changed])


def _graphs(plan: Plan, experiment: Path | None, overridden: set[str]) -> dict[str, Path | None]:
    """By decoder: the graph that the overrides ask for, or else the experiment's. None is greedy."""
    graphs: dict[str, Path | None] = {}
    lacking = []
    for name, decoder in plan.config.decoders.items():
        sources = {f"{owner}.{key}" for owner in ("lang", f"decoders.{name}") for key in _GRAPH_KEYS}
        if decoder.lm or decoder.graph or decoder.lm_order:
            sources = {key for key in sources if not key.startswith("lang.")}
        if decoder.type == "greedy" or overridden & sources:
            graphs[name] = plan.graph(name, decoder)
        elif experiment and recorded_inputs(experiment / f"graph_{name}") is not None:
            graphs[name] = experiment / f"graph_{name}"
        else:
            lacking.append(name)
    if lacking:
        hybrid = plan.config.model.main_head.is_framewise
        if all(graphs.values()) and not hybrid:
            graphs["greedy"] = None
        log.warning(
            "the graph of %s is not at hand: %s. To decode with one, add lang.lm=FILE.arpa or lang.graph=DIR.",
            ", ".join(lacking),
            "a hybrid model cannot be decoded without one" if hybrid else "falling back to greedy decoding",
        )
    return graphs
