"""`hf:NAME`: a published CTC model as one of our checkpoints, so that everything after it is the usual pipeline."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from asrpipe.config.experiment import Config
from asrpipe.errors import InputError
from asrpipe.lang.units import BLANK, WORD_END, Units
from asrpipe.models.pretrained import published_head
from asrpipe.progress import log
from asrpipe.training.checkpoint import ModelCard, write_checkpoint
from asrpipe.training.warm_start import take_published_head

PREFIX = "hf:"


def convert_published(name: str, data_dirs: Sequence[Path], out: Path) -> Path:
    """The checkpoint is kept in `out`, and made only once."""
    if not data_dirs:
        raise InputError(f"{PREFIX}{name} has no sets of its own. Name one with --data DIR.")
    path = out / f"{short_name(name)}.pt"
    if not path.exists():
        if list(head := published_head(name))[:2] != [BLANK, WORD_END]:
            raise InputError(f"{name} has no CTC layer over characters. Fine-tune it: asrpipe run finetune.")
        config = Config.model_validate(
            {
                "exp_dir": out,
                "data": dict.fromkeys(("train", "dev"), str(data_dirs[0].absolute())),
                "model": {"encoder": {"pretrained": name}},
                "train": {"batch_frames": 1500},
                "decoders": {"greedy": {"type": "greedy"}},
            }
        )
        card = ModelCard(config, Units("char", list(head)), np.array([[0.0, 1.0], [1.0, 0.0]]))
        take_published_head(model := card.new_model(), card, head)
        write_checkpoint(path, card.checkpoint(model.state_dict(), 0, 0))
        log.info("%s is now the checkpoint %s", name, path)
    return path


def short_name(name: str) -> str:
    return "--".join(part for part in Path(name).parts[-2:] if part not in ("/", ".."))
