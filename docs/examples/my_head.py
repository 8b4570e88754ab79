import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from asrpipe.metrics import Mean, Stat
from asrpipe.models import Batch, CtcHead, Head, HeadSetup, Labels, LabelSource, frame_mask


class DeepCtcHead(CtcHead):
    """A CTC head with a hidden layer. Its labels, loss and scores stay those of CTC."""

    def __init__(self, setup: HeadSetup, width: int = 64) -> None:
        super().__init__(setup)
        self.hidden = nn.Sequential(nn.Linear(setup.encoder.output_dim, width), nn.SiLU())
        self.output = nn.Linear(width, setup.num_classes)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.output(self.hidden(hidden))


class WordCounts(Labels):
    """One label for each utterance: its number of words."""

    def __init__(self, source: LabelSource) -> None:
        characters = source.open()
        word_end = source.classes.symbols.index("<space>")
        self.words = np.array([np.sum(characters[index] == word_end) for index in range(len(characters.counts))])
        self.counts = np.ones_like(self.words)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.words[index : index + 1]


class WordCountHead(Head):
    """An auxiliary head that tells how many words an utterance has, from the mean of its frames' votes."""

    why_untrainable = "more words than max_words"

    def __init__(self, setup: HeadSetup, max_words: int = 50) -> None:
        super().__init__(setup)
        self.max_words = max_words
        self.output = nn.Linear(setup.encoder.output_dim, max_words + 1)

    def open_labels(self, source: LabelSource) -> WordCounts:
        return WordCounts(source)

    def can_train(self, labels: WordCounts, frames: np.ndarray) -> np.ndarray:
        return labels.words <= self.max_words

    def forward(self, hidden: Tensor) -> Tensor:
        return self.output(hidden)

    def compute_loss(self, logits: Tensor, lengths: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Stat]]:
        is_real = lengths > 0
        votes = (logits.float() * frame_mask(lengths, logits.shape[1])[:, :, None]).sum(dim=1)
        mean_votes = votes / lengths.clamp(min=1)[:, None]
        loss = (F.cross_entropy(mean_votes, batch.labels[:, 0], reduction="none") * is_real).sum()
        correct = ((mean_votes.argmax(dim=1) == batch.labels[:, 0]) & is_real).sum()
        return loss, {"accuracy": Mean(100 * correct, is_real.sum(), higher_is_better=True)}
