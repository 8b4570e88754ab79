"""The recursion of the transducer's loss as one Triton kernel, for CUDA."""

# Triton reads a kernel's annotations, and takes only its own.
# mypy: disable-error-code="no-untyped-def"

import torch
import triton
import triton.language as tl
from torch import Tensor

from asrpipe.models.ctc import LOG_ZERO

WARPS = 4


def fused_recursion(start: Tensor, stay: Tensor, arrive: Tensor) -> Tensor:
    """The result of `recursion_by_loop`, from one launch."""
    rows, frames, places = stay.shape
    alphas = torch.empty_like(stay, memory_format=torch.contiguous_format)
    inputs = (start.contiguous(), stay.contiguous(), arrive.contiguous())
    constants = {"LOG_ZERO": LOG_ZERO, "PLACES": triton.next_power_of_2(places)}
    transducer_kernel[(rows,)](*inputs, alphas, frames, places, **constants, num_warps=WARPS)
    return alphas


@triton.jit(do_not_specialize=["frames", "places"])
def transducer_kernel(start, stay, arrive, alphas, frames, places, LOG_ZERO: tl.constexpr, PLACES: tl.constexpr):
    """One program takes a row through all its frames. A thread reads its neighbour's alpha from the output."""
    row = tl.program_id(0).to(tl.int64)
    place = tl.arange(0, PLACES)
    is_place = place < places
    alpha = tl.load(start + row * places + place, is_place, other=LOG_ZERO)
    frame = 0
    while frame < frames:
        cell = (row * frames + frame) * places + place
        tl.store(alphas + cell, alpha, is_place)
        tl.debug_barrier()
        one_back = tl.load(alphas + cell - 1, is_place & (place > 0), other=LOG_ZERO)
        stayed = alpha + tl.load(stay + cell, is_place, other=0.0)
        arrived = one_back + tl.load(arrive + cell, is_place, other=0.0)
        alpha = tl.maximum(stayed, arrived) + tl.log(1 + tl.exp(-tl.abs(stayed - arrived)))
        frame += 1
