"""Checks of the Triton kernels that need no GPU. Each runs in a process of its own, which test_mmi.py starts."""

import sys

import numpy as np
import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from triton.backends.compiler import GPUTarget

from asrpipe.models import mmi, mmi_kernels, transducer_cuda_kernel, transducer_recursions
from asrpipe.models.batch import Batch
from asrpipe.models.losses import CrossEntropy

CLASSES = 11
TRITON_TYPES = {torch.float32: "*fp32", torch.float64: "*fp64", torch.int32: "*i32", torch.int64: "*i64"}


def problem():
    torch.manual_seed(0)
    labels = torch.randint(CLASSES, (4, 6)).repeat_interleave(2, dim=1)
    bigram = mmi.label_bigram(labels.numpy(), CLASSES)
    labels[1, :3] = labels[2, 7:] = labels[3] = -1
    losses = [mmi.MmiLoss(bigram, np.zeros(CLASSES, np.float32), 0.5, torch.device("cpu")) for _ in range(2)]
    losses[0]._recursions = mmi.Recursions(torch.as_tensor(bigram))
    losses[1]._recursions = mmi_kernels.FusedRecursions(torch.as_tensor(bigram))
    return *losses, (6 * torch.randn(4, 12, CLASSES)).requires_grad_(), labels


def interpret():
    mmi_kernels.ARCS_AT_ONCE = 16  # so that there are several turns
    reference, fused, logits, labels = problem()
    fused._recursions.checked_against(reference._recursions)
    losses = reference(logits, labels), fused(logits, labels)
    torch.testing.assert_close(*losses, rtol=1e-5, atol=1e-4)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits)[0] for loss in losses))
    assert transducer_recursions._checked_kernel(torch.device("cpu")) is transducer_cuda_kernel.fused_recursion


class CompiledInstead:
    """Stands in for a kernel, and compiles it for a GPU where it would be launched."""

    def __init__(self, kernel, launches):
        self.kernel, self.launches = kernel, launches

    def __getitem__(self, grid):
        return self.launch

    def launch(self, *arguments, num_warps, **constants):
        self.launches.append(self.kernel.__name__)
        with _disable_current_modes():
            types = [TRITON_TYPES[value.dtype] if torch.is_tensor(value) else "i32" for value in arguments]
            signature = dict(zip(self.kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
            source = triton.compiler.ASTSource(self.kernel, signature, constants)
            assert triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": num_warps}).asm["cubin"]


def compile_and_count():
    """Print the operations that the loss of an MMI step dispatches, forwards and backwards, but for mere views."""
    launches = []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            if not operation.is_view and "empty" not in str(operation) and "view" not in str(operation):
                launches.append(str(operation))
            return operation(*arguments, **keywords or {})

    for name in ("bigram_kernel", "band_kernel"):
        setattr(mmi_kernels, name, CompiledInstead(getattr(mmi_kernels, name), launches))
    _, fused, logits, labels = problem()
    batch = Batch(features=None, lengths=None, labels=labels, label_lengths=(labels >= 0).sum(dim=1))
    with Counting():
        (fused(logits, labels) + 0.2 * CrossEntropy()(logits, None, batch)[0]).backward()
    print(*launches, sep="\n")
    transducer_cuda_kernel.transducer_kernel = CompiledInstead(transducer_cuda_kernel.transducer_kernel, launches=[])
    transducer_cuda_kernel.fused_recursion(logits[:, 0], logits, logits)


if __name__ == "__main__":
    {"interpret": interpret, "compile": compile_and_count}[sys.argv[1]]()
