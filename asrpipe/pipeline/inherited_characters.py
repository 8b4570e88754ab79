"""The characters that a fine-tuned model keeps from the one that it starts from, although its own text lacks them."""

from collections.abc import Collection, Iterable

from asrpipe.config.experiment import Config
from asrpipe.files import read_json
from asrpipe.layout import ExperimentFolder, checkpoint_of

INHERITED_INPUT = "inherited characters"


def inherited_characters(config: Config, is_forced: bool) -> str:
    """Those of `train.init` or of a pretrained encoder. An experiment that has begun to train keeps its own."""
    folder, encoder, init = ExperimentFolder(config.exp_dir), config.model.encoder, config.train.init
    if config.lang.unit_kind != "char" or config.model.needs_alignments or not (init or encoder.type == "pretrained"):
        return ""
    if folder.has_begun_training and folder.training_start.exists() and not is_forced:
        return read_json(folder.training_start).get("sources", {}).get(INHERITED_INPUT, "")
    symbols: list[str] = []
    if init and checkpoint_of(init).is_file():
        from asrpipe.inference.checkpoint import read_checkpoint

        units = read_checkpoint(checkpoint_of(init))["units"]
        symbols = units["symbols"] if units["kind"] == "char" else []
    elif not init:
        from asrpipe.models.pretrained_files import published_symbols

        symbols = published_symbols(encoder.pretrained, encoder.language)
    return "".join(sorted(symbol for symbol in symbols if len(symbol) == 1 and not symbol.isspace()))


def in_case_of(words: Collection[str], characters: Iterable[str]) -> list[str]:
    """The characters in the letter case of the words, if those have only one."""
    text = "".join(words)
    in_case = str.upper if text.isupper() else str.lower if text.islower() else str
    return [cased for cased in map(in_case, characters) if len(cased) == 1]
