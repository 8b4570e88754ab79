"""The plan of `asrpipe evaluate`: stages 5 to 7 for a trained system, in a folder of their own."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from asrpipe.config.experiment import Config
from asrpipe.config.layers import Layer, override_layer
from asrpipe.config.section import absolute
from asrpipe.config.unused import is_under, warn_about_unused_keys, warn_unused
from asrpipe.config.validation import validate
from asrpipe.errors import InputError
from asrpipe.inference.loading import LoadedModel
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.units import Units
from asrpipe.layout import ExperimentFolder
from asrpipe.nested import flatten
from asrpipe.pipeline.evaluation_decoders import LM_KEYS, add_evaluation_decoders
from asrpipe.pipeline.execution import run_plan
from asrpipe.pipeline.plan import Plan, PlannedClasses, PlannedModel
from asrpipe.pipeline.sets import ConfiguredSets, SetSource, configured_sets, name_in_round, with_distinct_names
from asrpipe.pipeline.stages import RESULT_MODULES
from asrpipe.plugins.loader import TRUST_OPTION
from asrpipe.recognition.origin import is_marked, mark_as_made_here
from asrpipe.recognition.system import TrainedSystem
from asrpipe.workflow.cache import is_writable
from asrpipe.workflow.record import Inputs, hash_of
from asrpipe.workflow.task import Context, Task

_FIXED_BY_TRAINING = ("features", "model", "align", "lang.units", "lang.lexicon", "lang.subwords")
_ONLY_FOR_TRAINING = ("seed", "train", "valid")
_BATCH_SIZE_KEYS = ("train.batch_frames", "train.micro_batches", "train.processes")


@dataclass
class CheckpointClasses(Task):
    """The checkpoint's units or HMMs as files, from which graphs can be built."""

    stage = "lang"

    classes: Units | Hmms

    def reads(self) -> list[Path]:
        return []

    def inputs(self) -> Inputs:
        return {"units": hash_of(self.classes.as_dict())}

    def build(self, folder: Path, context: Context) -> None:
        self.classes.save(folder)


def evaluate(
    model: LoadedModel, data_dirs: Sequence[Path], out: Path | None, overrides: Sequence[str], trust_model: bool = False
) -> ExperimentFolder:
    """Score, decode and count errors on `data_dirs`, or by default on the model's own sets. Return the folder."""
    system = model.system(trust_model=trust_model)
    system.require_code()
    plan = _plan(model, system, data_dirs, _output_folder(model, system, out), override_layer(overrides))
    # An evaluation that came inside someone else's experiment may hold anything, even under the right fingerprints.
    came_with_model = system.experiment and plan.folder.root.is_relative_to(system.experiment.folder.root)
    is_foreign = came_with_model and not system.is_trusted and plan.folder.root.exists() and not is_marked(plan.folder)
    run_plan(plan, force=bool(is_foreign))
    mark_as_made_here(plan.folder)
    return plan.folder


def _output_folder(model: LoadedModel, system: TrainedSystem, out: Path | None) -> ExperimentFolder:
    parent = system.experiment.folder if system.experiment else ExperimentFolder(Path())
    folder = ExperimentFolder(absolute(out or parent.evaluation(model.short_name)))
    if folder.checkpoints.exists():
        raise InputError(f"--out: {folder.root} is an experiment, whose results would be replaced. Name a new folder.")
    return folder


def _plan(
    model: LoadedModel, system: TrainedSystem, data_dirs: Sequence[Path], out: ExperimentFolder, overrides: Layer
) -> Plan:
    if model.path is None and not data_dirs:
        raise InputError(f"{model.name} has no sets of its own. Name one with --data DIR.")
    config = _evaluation_config(system, out, overrides)
    stored = flatten(system.config.as_dict())
    # To unset what is not set changes nothing, so it must not cost a graph its chosen weights.
    overridden = {key for key, value in flatten(overrides.tree).items() if (value, stored.get(key)) != (None, None)}
    own_sets = _own_sets(system, config, overridden, needs_dev=not data_dirs)
    plan = Plan(config, *_sets(system, own_sets, data_dirs, overridden))
    plan.training_sets = {"train": own_sets.train, "dev": own_sets.dev}
    plan.guesses_pronunciations = config.lang.guess_pronunciations is not False
    if "lang.lm_text" in overridden and "data.train" not in overridden and not _has_own_training_set(system, plan):
        plan.has_training_set = False
        plan.notes.append(
            "The LM is of lang.lm_text alone. To mix the model's training text in, name it in data.train."
        )
    classes = system.card.main_classes
    units = plan.tasks.add(CheckpointClasses(out.units, classes if isinstance(classes, Units) else classes.hmms))
    plan.classes = PlannedClasses(units.path, config.model.main_head.is_framewise, foresee=lambda pending: classes)
    add_evaluation_decoders(plan, system, overridden)
    priors = config.priors if config.model.has_frame_head else None
    if not any(is_under(key, ["priors"]) for key in overridden):
        priors = next((decoder.priors for decoder in plan.decoders.values() if decoder.priors), priors)
    plan.model = PlannedModel(model.path or _add_converted_model(plan, model), priors, system.trust_model)
    plan.add_stages(RESULT_MODULES)
    return plan


def _has_own_training_set(system: TrainedSystem, plan: Plan) -> bool:
    if not (system.experiment and system.is_trusted):
        return False
    try:
        plan.reader(plan.training_sets["train"]).check("data.train", plan.config.features.streams)
    except InputError:
        return False
    return True


def _add_converted_model(plan: Plan, model: LoadedModel) -> Path:
    from asrpipe.pipeline.converted_model import add_converted_model  # it imports torch

    return add_converted_model(plan, model)


def _evaluation_config(system: TrainedSystem, out: ExperimentFolder, overrides: Layer) -> Config:
    """The system's config, set to run here and now, with the user's overrides."""
    overridden = list(flatten(overrides.tree))
    for key in overridden:
        if key == "exp_dir":
            raise InputError("exp_dir cannot be set when evaluating. Use --out.")
        if is_under(key, _FIXED_BY_TRAINING):
            raise InputError(f"{key} cannot be set when evaluating. The checkpoint fixes it.")
    tree = system.config.as_dict()
    tree |= {"exp_dir": str(out.root), "device": "auto", "nj": None, "robustness": None}
    is_own_experiment = system.experiment is not None and system.is_trusted
    if not (is_own_experiment and is_writable(system.config.cache_dir)):
        tree["cache_dir"] = str(out.own_cache)
    # The resources hold shell lines, which only the user's own experiment may bring along.
    tree["executor"] = tree["executor"] | {"type": "local"} if is_own_experiment else {}
    if LM_KEYS.intersection(overridden):  # then neither an older LM nor a graph may outrank it
        tree["lang"] |= {"graph": None, "lm": None}
    config = validate(Config, [Layer("the checkpoint", tree), overrides, _own_folders(overrides)])
    idle = [key for key in overridden if is_under(key, _ONLY_FOR_TRAINING) and key not in _BATCH_SIZE_KEYS]
    warn_unused(idle, "nothing is trained here")
    searching = {
        section: keys for section, keys in overrides.tree.items() if section not in ("lang", *_ONLY_FOR_TRAINING)
    }
    warn_about_unused_keys(config, [Layer(overrides.source, searching)])
    if config.is_published_whisper != system.config.is_published_whisper:
        raise InputError("decoders: a Whisper model has the decoder of type whisper, and no other model can have it.")
    return config


def _own_folders(overrides: Layer) -> Layer:
    """A name such as dev-mini may be that of a subset of the model's corpus, but a folder of that name goes first."""
    names = {key: flatten(overrides.tree).get(f"data.{key}") for key in ("train", "dev")}
    paths = {key: str(absolute(name)) for key, name in names.items() if isinstance(name, str) and Path(name).exists()}
    return Layer(overrides.source, {"data": paths} if paths else {})


def _own_sets(system: TrainedSystem, config: Config, overridden: set[str], needs_dev: bool) -> ConfiguredSets:
    """The sets that the config names; after cleaning or self-training, as the experiment has prepared them."""
    sets, data = configured_sets(config.data), config.data
    if not data.has_rounds or "data.train" in overridden:
        return sets

    def prepared(origin: SetSource, name: str) -> SetSource | None:
        path = system.experiment.folder.data(name) if system.experiment else None
        return SetSource(str(path), origin.key, name) if path and path.exists() else None

    dev = prepared(sets.dev, sets.dev.name) if data.clean and data.dev is None else sets.dev
    if dev is None and needs_dev:
        raise InputError(f"the dev set that {system.name} held out is not at hand. Name a set with --data DIR.")
    return sets._replace(
        train=prepared(sets.train, name_in_round(sets.train, data.rounds)) or sets.train, dev=dev or sets.dev
    )


def _sets(
    system: TrainedSystem, sets: ConfiguredSets, data_dirs: Sequence[Path], overridden: set[str]
) -> tuple[SetSource | None, list[SetSource]]:
    """The dev set, if weights are to be chosen anew, and the test sets."""

    def guarded(origin: SetSource) -> SetSource:
        if system.is_trusted or {origin.key, "data.allow_pipes"} & overridden:
            return origin
        refusal = (
            f"Only the config stored with {system.name} leads to it, and that model was not trained here. Name your "
            f"own data directory; or, if you trust the model's author, let the commands run with {TRUST_OPTION}."
        )
        return origin._replace(pipes_refusal=refusal)

    if not data_dirs:
        return guarded(sets.dev), list(map(guarded, sets.tests))
    warn_unused(sorted({"data.test"} & overridden), "--data names the sets")
    sources = dict.fromkeys(str(absolute(folder)) for folder in data_dirs)
    tests = [SetSource.of(source, "data.test") for source in sources]
    if "data.dev" not in overridden:
        return None, with_distinct_names(tests)
    dev, *tests = with_distinct_names([guarded(sets.dev), *tests])
    return dev, tests
