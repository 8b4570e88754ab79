"""The recursion of the transducer's loss, in the way that is fastest on each device."""

from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from asrpipe.models.ctc import LOG_ZERO, log_sum_exp
from asrpipe.progress import log

Recursion = Callable[[Tensor, Tensor, Tensor], Tensor]  # `recursion_by_loop` has the contract


def recursion_for(device: torch.device) -> Recursion:
    if device.type == "cuda":
        return _checked_kernel(device)
    return recursion_by_scan if device.type == "xla" else recursion_on_cpu


def recursion_by_loop(start: Tensor, stay: Tensor, arrive: Tensor) -> Tensor:
    """The log-probability of being at each place before each frame. It is the reference for the others.

    `start` is [rows, places]. The others are [rows, frames, places], and `arrive` has the arcs from the place before.
    """
    alphas = [start]
    for frame in range(stay.shape[1] - 1):
        alphas.append(_next_alpha(alphas[-1], stay[:, frame], arrive[:, frame]))
    return torch.stack(alphas, dim=1)


def _next_alpha(alpha: Tensor, stay: Tensor, arrive: Tensor) -> Tensor:
    one_back = F.pad(alpha, (1, 0), value=LOG_ZERO)[:, :-1]
    return log_sum_exp(torch.stack([alpha + stay, one_back + arrive]))


def recursion_on_cpu(start: Tensor, stay: Tensor, arrive: Tensor) -> Tensor:
    from asrpipe.models.transducer_cpu_kernel import transducer_alphas

    return torch.from_numpy(transducer_alphas(start.numpy(), stay.numpy(), arrive.numpy()))


def recursion_by_scan(start: Tensor, stay: Tensor, arrive: Tensor) -> Tensor:
    """One XLA loop, which compiles once."""
    from torch_xla.experimental.scan import scan

    # scan traces its function with autograd, and fails unless every input requires a gradient.
    with torch.enable_grad():
        by_frame = tuple(arcs.transpose(0, 1).requires_grad_() for arcs in (stay, arrive))
        _, alphas = scan(_scan_step, start.clone().requires_grad_(), by_frame, is_fn_pure=True)
    return torch.cat([start[:, None], alphas.detach().transpose(0, 1)[:, :-1]], dim=1)


def _scan_step(alpha: Tensor, arcs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    return _next_alpha(alpha, *arcs), _next_alpha(alpha, *arcs)  # scan's output must not be its carry


@cache
def _checked_kernel(device: torch.device) -> Recursion:
    """The Triton kernel, once it has given the loop's result on a small input; or else the loop."""
    try:
        from asrpipe.models.transducer_cuda_kernel import fused_recursion

        stay, arrive = torch.randn(2, 2, 20, 200, generator=torch.Generator().manual_seed(0)).to(device)
        inputs = (stay[:, 0], stay, arrive)
        torch.testing.assert_close(fused_recursion(*inputs), recursion_by_loop(*inputs), rtol=1e-4, atol=1e-3)
    except Exception as error:  # Triton needs a recent GPU, a C compiler and Python's headers
        log.warning("the transducer loops over the frames, since its Triton kernel does not work here: %s", error)
        return recursion_by_loop
    return fused_recursion
