"""The attention decoder. decoding/attention_network.py runs the same network a label at a time."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrpipe.config.heads import AttentionHeadConfig
from asrpipe.data.labels import NO_LABEL
from asrpipe.lang.units import SENTENCE_MARK
from asrpipe.metrics.stats import Stat
from asrpipe.models.batch import Batch, frame_mask
from asrpipe.models.conv_layers import convolve_over_time
from asrpipe.models.heads.base import HeadSetup
from asrpipe.models.heads.joint import JointHead, precision_of
from asrpipe.models.losses import CrossEntropy

SLOPE_EXPONENTS = (-1, -4)  # from the first attention head to the last, a label's distance costs 1/2 to 1/16 nat
HIDDEN = -1e4  # the bias of a padding frame. It is finite even in fp16, so that an empty row attends to something


class AttentionHead(JointHead):
    """A decoder that predicts each label from the labels before it, and from the frames that it attends to.

    It reads the labels by causal convolutions (Fujita et al., 2020). Its attention leans towards the frames at which
    CTC expects to have given as many labels, so it need not learn from a few hours of speech where in them to look.
    """

    slopes: Tensor

    def __init__(self, setup: HeadSetup) -> None:
        config = setup.config
        assert isinstance(config, AttentionHeadConfig)
        super().__init__(setup, config.dim)
        self.embedding = nn.Embedding(setup.num_classes, config.dim)
        self.blocks = nn.ModuleList(_LabelBlock(config) for _ in range(config.layers + 1))
        self.attentions = nn.ModuleList(_Attention(config) for _ in range(config.layers))
        self.output_norm = nn.LayerNorm(config.dim)
        self.output = nn.Linear(config.dim, setup.num_classes)
        self.register_buffer("slopes", torch.logspace(*SLOPE_EXPONENTS, config.attention_heads, base=2))
        self.loss = CrossEntropy(config.label_smoothing)

    def joint_loss(
        self, states: Tensor, ctc_log_probs: Tensor, lengths: Tensor, batch: Batch
    ) -> tuple[Tensor, dict[str, Stat]]:
        logits = self.predict(states, ctc_log_probs, lengths, F.pad(batch.labels, (1, 0), value=SENTENCE_MARK))
        counts = (batch.label_lengths + 1) * (lengths > 0)
        followed_by_end = F.pad(batch.labels, (0, 1))  # the padding is the sentence mark
        targets = torch.where(frame_mask(counts, logits.shape[1]), followed_by_end, NO_LABEL)
        return self.loss(logits.float(), counts, batch._replace(labels=targets, label_lengths=counts))

    def predict(self, states: Tensor, ctc_log_probs: Tensor, lengths: Tensor, previous: Tensor) -> Tensor:
        """The logits, [rows, labels, classes], of the label that follows each of `previous`."""
        bias = self._attention_bias(ctc_log_probs, lengths, previous.shape[1])
        with precision_of(states):
            hidden = self.blocks[0](self.embedding(previous))
            for attention, block in zip(self.attentions, self.blocks[1:], strict=True):
                hidden = block(attention(hidden, states, bias))
            return self.output(self.output_norm(hidden))

    def _attention_bias(self, ctc_log_probs: Tensor, lengths: Tensor, labels: int) -> Tensor:
        """[rows, attention heads, labels, frames]."""
        label_places = torch.arange(labels, device=lengths.device) + 0.5
        distances = (_frame_places(ctc_log_probs)[:, None, :] - label_places[:, None]).abs()
        padding_bias = HIDDEN * ~frame_mask(lengths, ctc_log_probs.shape[1])
        return padding_bias[:, None, None] - self.slopes[:, None, None] * distances[:, None]


def _frame_places(ctc_log_probs: Tensor) -> Tensor:
    """[rows, frames]: the number of labels that CTC expects to have given by the middle of each frame."""
    probs = ctc_log_probs[:, :, 1:].exp()
    probs_before = F.pad(probs, (0, 0, 1, 0))[:, :-1]
    new_labels = (probs * (1 - probs_before)).sum(dim=2)
    return new_labels.cumsum(dim=1) - new_labels / 2


class _LabelBlock(nn.Module):
    """A residual block of a depthwise convolution over the latest labels, and a feed-forward layer."""

    def __init__(self, config: AttentionHeadConfig) -> None:
        super().__init__()
        self.over_labels = nn.Conv2d(config.dim, config.dim, kernel_size=(config.kernel, 1), groups=config.dim)
        self.norm = nn.LayerNorm(config.dim)
        self.expand = nn.Linear(config.dim, config.expansion * config.dim)
        self.reduce = nn.Linear(config.expansion * config.dim, config.dim)
        self.dropout = nn.Dropout(config.dropout)
        self._earlier_labels = config.kernel - 1

    def forward(self, hidden: Tensor) -> Tensor:
        convolved = convolve_over_time(self.over_labels, F.pad(hidden, (0, 0, self._earlier_labels, 0)))
        return hidden + self.dropout(self.reduce(F.silu(self.expand(self.norm(convolved)))))


class _Attention(nn.Module):
    """A residual block of multi-head attention from the labels to the frames."""

    def __init__(self, config: AttentionHeadConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.dim)
        self.to_queries = nn.Linear(config.dim, config.dim)
        self.to_keys = nn.Linear(config.dim, config.dim, bias=False)  # a bias would add the same to every frame
        self.to_values = nn.Linear(config.dim, config.dim)
        self.output = nn.Linear(config.dim, config.dim)
        self.dropout = nn.Dropout(config.dropout)
        self._heads = config.attention_heads

    def forward(self, hidden: Tensor, states: Tensor, bias: Tensor) -> Tensor:
        queries, keys, values = (
            vectors.unflatten(2, (self._heads, -1)).transpose(1, 2)
            for vectors in (self.to_queries(self.norm(hidden)), self.to_keys(states), self.to_values(states))
        )
        attended = F.scaled_dot_product_attention(queries, keys, values, bias.to(queries.dtype))
        return hidden + self.dropout(self.output(attended.transpose(1, 2).flatten(2)))
