"""From a config to the tasks of all its stages."""

from pathlib import Path

from asrpipe.config.experiment import Config
from asrpipe.errors import InputError
from asrpipe.pipeline.align import FlatStart, KaldiAlignments, PhoneStrings
from asrpipe.pipeline.defaults import suited_to_the_data
from asrpipe.pipeline.graphs import Inventory
from asrpipe.pipeline.lang import UnitsAndLabels
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.train import Train
from asrpipe.progress import log
from asrpipe.training.job import TrainJob


def plan_experiment(config: Config) -> Plan:
    config = suited_to_the_data(config)
    plan, data, lang = Plan(config), config.data, config.lang
    train_text, dev_text = plan.data(data.train, "data.train") / "text", plan.data(data.dev, "data.dev") / "text"
    if lang.lexicon and lang.unit_kind != "phone":
        log.warning("lang.lexicon is not used: with lang.units=%s, words are spelled", lang.units)
    lexicon = plan.file(lang.lexicon, "lang.lexicon") if lang.lexicon and lang.unit_kind == "phone" else None
    plan.add(
        UnitsAndLabels(plan.units, train_text, dev_text, lexicon, lang.subwords if lang.units == "subword" else None)
    )
    features = plan.features(data.train, "data.train", config.features.speeds), plan.features(data.dev, "data.dev")
    alignments, labels = _plan_labels(plan, {"train": train_text, "dev": dev_text})
    plan.inventory = Inventory(next(iter(labels.values())), config.model.main_head.is_framewise)
    graphs = {name: plan.graph(name, decoder) for name, decoder in config.decoders.items()}
    job = TrainJob(config, plan.units, alignments, labels, *features, train_text, dev_text, graphs)
    checkpoints = plan.add(Train(plan.root / "checkpoints", job))
    plan.results(checkpoints / "final.pt", graphs, data.dev, data.test)
    return plan


def _plan_labels(plan: Plan, texts: dict[str, Path]) -> tuple[Path | None, dict[str, Path]]:
    """The alignments, if a head needs them, and the folder of each kind of labels."""
    config, align = plan.config, plan.config.align
    if not config.model.needs_alignments:
        if align.kaldi_dir:
            log.warning("align.kaldi_dir is not used: no head has labels from alignments")
        return None, {"units": plan.units}
    speeds = config.features.speeds if 1 in config.features.speeds else [1.0]
    train, dev = plan.features(config.data.train, "data.train", speeds), plan.features(config.data.dev, "data.dev")
    common = (plan.root / "align/hmms", align, plan.units, {"train": train, "dev": dev}, texts)
    graph = next(filter(None, [config.lang.graph, *(decoder.graph for decoder in config.decoders.values())]), None)
    if graph and config.model.main_head.is_framewise and not align.kaldi_dir:
        raise InputError(f"the graph {graph} needs the HMMs that it was built for. Name them in align.kaldi_dir.")
    hclg = graph if graph and (graph / "HCLG.fst").exists() else None
    alignments = plan.add(KaldiAlignments(*common, align.kaldi_dir, hclg) if align.kaldi_dir else FlatStart(*common))
    folders = {"units": plan.units}
    if "phone_string" in config.model.label_kinds:
        folders["phone_string"] = plan.add(PhoneStrings(plan.root / "align/phone_string", alignments, align))
    return alignments, {kind: folders.get(kind, alignments) for kind in config.model.label_kinds}
