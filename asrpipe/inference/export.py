"""Writing an exported model's folder."""

import shutil
from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from asrpipe import __version__
from asrpipe.config.decoders import PluginDecoderConfig
from asrpipe.config.experiment import Config
from asrpipe.decoding.search_weights import WEIGHTS_SUFFIX
from asrpipe.errors import InputError, require_full_install
from asrpipe.files import PARTIAL_SUFFIX, merged_folder, write_lines, write_text
from asrpipe.inference import sherpa
from asrpipe.inference.export_readme import readme
from asrpipe.inference.loading import LoadedModel
from asrpipe.recognition import exported
from asrpipe.recognition.decoders import PRIOR_COUNTS, SystemDecoder
from asrpipe.recognition.detector import DISTRIBUTION, installed_detector
from asrpipe.recognition.exported import ExportedModel
from asrpipe.recognition.system import TrainedSystem

README = "README.md"
DETECTOR_LICENCE = "vad.LICENSE"
_OPTIONAL_FILES = (exported.DECODER, exported.TEXT_MAP, PRIOR_COUNTS, sherpa.TOKENS, f"*{WEIGHTS_SUFFIX}")


def export_model(model: LoadedModel, system: TrainedSystem, decoder: SystemDecoder, out: Path, int8: bool) -> None:
    """An earlier export in `out` is replaced, but only once the new one has passed its check."""
    require_full_install("exporting")
    from asrpipe.inference.onnx_network import write_network

    _check_request(system, decoder, out)
    if isinstance(model, ExportedModel):
        _refuse_links_out_of(model.folder)
    system = system.with_priors(decoder.priors)
    if not _is_own(decoder, system):  # a name such as `trigram` may not be true of another graph
        decoder = replace(decoder, name=decoder.config.type)
    runs_in_sherpa = not sherpa.obstacles(system, decoder)
    was_int8 = isinstance(model, ExportedModel) and model.description["int8"]
    with merged_folder(out, replacing=_OPTIONAL_FILES, last=exported.DESCRIPTION) as folder:
        metadata = sherpa.metadata(system) if runs_in_sherpa else {}
        shape = write_network(
            system, system.head_for(decoder), folder / exported.NETWORK, int8 and not was_int8, metadata
        )
        if runs_in_sherpa:
            write_lines(folder / sherpa.TOKENS, sherpa.token_lines(system))
        _copy_decoder(decoder, folder / exported.DECODER)
        shutil.copyfile(installed_detector(), folder / exported.DETECTOR)
        card = system.card
        description = {
            "asrpipe_version": __version__,
            "step": model.step,
            "epoch": model.epoch,
            "int8": int8 or was_int8,
            "network": shape._asdict(),
            "chosen_weights": decoder.chosen_weights and decoder.chosen_weights._asdict(),
            "calibration": decoder.calibration and decoder.calibration._asdict(),
            "results": _results(model, system, decoder),
            "config": _with_own_files(system.config, decoder, folder).as_dict(),
            "units": card.units.as_dict(),
            "hmms": card.hmms and card.hmms.as_dict(),
            "feature_stats": card.feature_stats.tolist(),
        }
        exported.write_description(folder, description)
        # These two come after the hashes, so that a user may add to them.
        write_text(folder / DETECTOR_LICENCE, distribution(DISTRIBUTION).read_text("licenses/LICENSE") or "")
        write_text(folder / README, readme(out.resolve().name, system, decoder, description))


def _check_request(system: TrainedSystem, decoder: SystemDecoder, out: Path) -> None:
    system.require_frame_scores("exporting")
    if isinstance(decoder.config, PluginDecoderConfig):
        raise InputError(f"the decoder {decoder.name} is a plug-in, and an export holds no code. Use --decoder.")
    system.open_decoder(decoder)  # refuses a graph that does not fit
    others = [path for path in out.iterdir() if path.name != PARTIAL_SUFFIX] if out.is_dir() else []
    if others and not (out / DETECTOR_LICENCE).exists():
        raise InputError(f"{out} has other files, such as {min(others).name}. Name a new or empty folder.")


def _refuse_links_out_of(folder: Path) -> None:
    """A link in a stranger's folder could make one of the user's private files a part of the new export."""
    for path in folder.rglob("*"):
        if not path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{path} is a link out of its folder. If it is right, put a copy in its place.")


def _is_own(decoder: SystemDecoder, system: TrainedSystem) -> bool:
    own = system.decoders.get(decoder.name)
    return own is not None and (own.folder, own.weights) == (decoder.folder, decoder.weights)


def _copy_decoder(decoder: SystemDecoder, target: Path) -> None:
    """Hidden files are the system's own, such as .DS_Store."""
    if decoder.folder is None:
        return
    for path in decoder.search_files():
        if path.name.startswith("."):
            continue
        copy = target / path.relative_to(decoder.folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)


def _with_own_files(config: Config, decoder: SystemDecoder, folder: Path) -> Config:
    """The config with only this decoder. The files that it names and that recognition reads are copied."""
    if config.text.map:
        shutil.copyfile(config.text.map, folder / exported.TEXT_MAP)
    priors = config.priors
    if priors.counts and priors.counts.is_file():
        shutil.copyfile(priors.counts, folder / PRIOR_COUNTS)
    else:
        priors = priors.model_copy(update={"counts": None})
    valid = config.valid.model_copy(update={"decoder": None})
    return config.model_copy(update={"decoders": {decoder.name: decoder.config}, "priors": priors, "valid": valid})


def _results(model: LoadedModel, system: TrainedSystem, decoder: SystemDecoder) -> list[dict[str, Any]]:
    """The error rates that were measured with these very weights and this decoder."""
    if not _is_own(decoder, system):
        return []
    if isinstance(model, ExportedModel):
        return model.description["results"]
    if system.experiment is None or model.path != system.experiment.folder.final_checkpoint:
        return []
    return [row for row in system.experiment.results() if row["decoder"] == decoder.name]
