import pytest
import torch
import torch.nn.functional as F

from asrpipe.config.model import ModelConfig
from asrpipe.data.sampler import ChunkWindow
from asrpipe.errors import InputError
from asrpipe.models import Batch, CrossEntropy
from asrpipe.models.batch import ModelBatch
from asrpipe.models.model import Model

ENCODERS = {
    "conv": {"layers": 2, "kernel": 3, "front_blocks": 1},
    "mlp": {"layers": 2, "context": (4, 2)},
    "tdnn": {"dilations": [1, 2]},
    "gated": {"dilations": [1, 2]},
    "conformer": {"layers": 2, "channels": 4},
    "lstm": {"layers": 2},
    "gru": {"layers": 2, "bidirectional": False},
}
HEADS = {"pdf": {"loss": {"type": "ce"}}, "ctc": {}}
every_encoder = pytest.mark.parametrize("kind", ENCODERS)


def make_model(kind, subsampling, label_subsampling=1, average_shifts=False):
    torch.manual_seed(0)
    encoder = {"type": kind, "dim": 16, "subsampling": subsampling, **ENCODERS[kind]}
    config = ModelConfig(encoder=encoder, heads=HEADS, average_shifts=average_shifts)
    return Model(config, 13, {"pdfs": 7, "units": 5}, label_subsampling).eval()


@every_encoder
@pytest.mark.parametrize("subsampling", [1, 2, 3, 4])
@pytest.mark.parametrize("average_shifts", [False, True])
def test_logits_do_not_depend_on_the_neighbours_in_a_batch(kind, subsampling, average_shifts):
    model = make_model(kind, subsampling, average_shifts=average_shifts)
    for frames in (1, 20, 21, 22):
        features = torch.randn(2, 10 * frames, 13)
        features[0, frames:] = 0
        alone = model(ModelBatch(features[:1, :frames], torch.tensor([frames]), {}))
        beside = model(ModelBatch(features, torch.tensor([frames, 10 * frames]), {}))
        for head, length in {"pdf": frames, "ctc": -(-frames // subsampling)}.items():
            assert model.named_heads[head].output_lengths(frames) == length == len(alone[head][0, :length])
            torch.testing.assert_close(beside[head][0, :length], alone[head][0, :length], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", ["conv", "mlp", "tdnn", "gated"])
@pytest.mark.parametrize("subsampling", [1, 3])
def test_the_declared_context_is_the_true_one(kind, subsampling):
    encoder, features = make_model(kind, subsampling).encoder, torch.randn(1, 120, 13, requires_grad=True)
    encoder(features, torch.tensor([120]))[0, 60 // subsampling, 0].backward()
    seen = features.grad[0].abs().sum(dim=1).nonzero()
    assert (60 - seen.min(), seen.max() - (60 + subsampling - 1)) == encoder.context


@pytest.mark.parametrize("kind", ["conv", "mlp", "tdnn", "gated"])
def test_a_chunk_with_its_context_gives_what_the_whole_utterance_does(kind):
    model, features = make_model(kind, 3), torch.randn(1, 120, 13)
    chunk = ModelBatch(features[:, 36:88], torch.tensor([52]), {}, ChunkWindow(24, 6, 22))
    whole = model(ModelBatch(features, torch.tensor([120]), {}))["pdf"]
    torch.testing.assert_close(model(chunk)["pdf"], whole[:, 60:66], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("subsampling", "label_subsampling"), [(3, 1), (4, 2), (3, 3)])
def test_averaged_shifts_score_a_frame_alike_wherever_the_utterance_begins(subsampling, label_subsampling):
    features = torch.randn(1, 120, 13)

    def scores(model, start):
        logits = model(ModelBatch(features[:, start:], torch.tensor([120 - start]), {}))
        return logits["pdf"][0, (60 - start) // label_subsampling]

    plain = make_model("conv", subsampling, label_subsampling)
    averaging = make_model("conv", subsampling, label_subsampling, average_shifts=True)
    starts = range(0, subsampling, label_subsampling)
    expected = torch.stack([scores(plain, start) for start in starts]).mean(dim=0)
    for start in starts:
        torch.testing.assert_close(scores(averaging, start), expected, atol=1e-5, rtol=1e-4)


def test_averaging_shifts_changes_neither_training_nor_a_ctc_head():
    batch = ModelBatch(torch.randn(2, 40, 13), torch.tensor([40, 40]), {})
    plain, averaging = (make_model("conv", 3, average_shifts=on).train()(batch) for on in (False, True))
    torch.testing.assert_close(averaging, plain, atol=0, rtol=0)
    plain, averaging = (make_model("conv", 3, average_shifts=on)(batch) for on in (False, True))
    assert torch.equal(averaging["ctc"], plain["ctc"])


def test_the_context_of_averaged_shifts_is_the_true_one():
    model, features = make_model("conv", 3, average_shifts=True), torch.randn(1, 120, 13, requires_grad=True)
    model(ModelBatch(features, torch.tensor([120]), {}))["pdf"][0, 60:63].sum().backward()
    seen = features.grad[0].abs().sum(dim=1).nonzero()
    assert (60 - seen.min(), seen.max() - 62) == model.context


def test_an_encoder_too_fine_for_chain_alignments_is_refused_by_name():
    with pytest.raises(InputError, match=r"chain model's.*Set it to 3"):
        make_model("mlp", 1, label_subsampling=3)


def test_cross_entropy_and_accuracy_ignore_padding():
    torch.manual_seed(0)
    logits, labels = torch.randn(3, 9, 5), torch.randint(5, (3, 8))
    labels[1, 3:] = labels[2] = -1
    loss, stats = CrossEntropy(0.1)(logits, None, Batch(None, None, labels, torch.tensor([8, 3, 0])))
    real, targets = logits[:, :8][labels >= 0], labels[labels >= 0]
    torch.testing.assert_close(loss, F.cross_entropy(real, targets, reduction="sum", label_smoothing=0.1))
    assert (stats["accuracy"].total, stats["accuracy"].count) == (100 * (real.argmax(1) == targets).sum(), 11)
