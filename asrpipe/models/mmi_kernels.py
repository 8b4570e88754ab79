"""MMI's forward-backward passes as one Triton kernel each, for CUDA. `mmi_recursions.py` is their reference.

One program takes a row through all its frames. Its threads exchange weights through global memory, between barriers.
"""

# Triton reads a kernel's annotations, and takes only its own.
# mypy: disable-error-code="no-untyped-def"

from typing import NamedTuple, Self

import torch
import triton
import triton.language as tl
from torch import Tensor

from asrpipe.models.mmi_recursions import LEAK, PROB_FLOOR, Recursions

ARCS_AT_ONCE = 2048
WARPS = 8


class _Arcs(NamedTuple):
    """The entries of a sparse matrix, sorted by their row."""

    bounds: Tensor  # [rows + 1]: where each row's entries begin, and then their end
    columns: Tensor
    weights: Tensor

    @classmethod
    def of(cls, matrix: Tensor) -> "_Arcs":
        rows, columns = matrix.nonzero().T
        bounds = torch.searchsorted(rows.contiguous(), torch.arange(len(matrix) + 1, device=matrix.device))
        return cls(bounds.int(), columns.int().contiguous(), matrix[rows, columns].contiguous())


class FusedRecursions(Recursions):
    """The same results as `Recursions`, from one launch for each pass."""

    def __init__(self, bigram: Tensor) -> None:
        self._arriving = _Arcs.of(bigram.T)
        self._leaving = _Arcs.of(bigram)

    def checked_against(self, reference: Recursions) -> Self:
        """Launch both kernels on a small input, and raise an error unless they give what the loops do."""
        classes, device = len(self._arriving.bounds) - 1, self._arriving.bounds.device
        generator = torch.Generator().manual_seed(0)
        flags = (torch.rand(2, 8, generator=generator) < 0.7).to(device)
        for name, states, second in (("over_bigram", classes, flags), ("over_band", 9, flags.long())):
            likelihoods = torch.rand(2, 8, states, generator=generator).to(device)
            results = (getattr(recursions, name)(likelihoods, second) for recursions in (self, reference))
            torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)
        return self

    def over_bigram(self, likelihoods: Tensor, continues: Tensor) -> tuple[Tensor, Tensor]:
        rows, frames, classes = likelihoods.shape
        arcs = len(self._arriving.columns)
        log_scales, posteriors = likelihoods.new_empty(rows, frames), likelihoods.new_empty(likelihoods.shape)
        scratch = likelihoods.new_empty(rows, classes), likelihoods.new_zeros(rows, arcs + 1, dtype=torch.float64)
        inputs = (likelihoods.contiguous(), continues.float().contiguous(), *self._arriving, *self._leaving)
        constants = {"LEAK": LEAK, "STATES": triton.next_power_of_2(classes), "ARCS": ARCS_AT_ONCE}
        bigram_kernel[(rows,)](
            *inputs, log_scales, posteriors, *scratch, frames, classes, arcs, **constants, num_warps=WARPS
        )
        return log_scales, posteriors

    def over_band(self, likelihoods: Tensor, shifts: Tensor) -> tuple[Tensor, Tensor]:
        rows, frames, width = likelihoods.shape
        log_scales, posteriors = likelihoods.new_empty(rows, frames), likelihoods.new_empty(likelihoods.shape)
        inputs = (likelihoods.contiguous(), shifts.contiguous())
        constants = {"FLOOR": PROB_FLOOR, "STATES": triton.next_power_of_2(width)}
        band_kernel[(rows,)](*inputs, log_scales, posteriors, frames, width, **constants, num_warps=1)
        return log_scales, posteriors


@triton.jit
def _sparse_product(bounds, columns, weights, vector, sums, arcs, state, is_state, ARCS: tl.constexpr):
    """A sparse matrix times a stored vector. A row's sum is the difference of two running sums, which need doubles."""
    tl.debug_barrier()
    total = tl.zeros((1,), tl.float64)
    first = 0
    while first < arcs:
        arc = first + tl.arange(0, ARCS)
        is_arc = arc < arcs
        values = tl.load(vector + tl.load(columns + arc, is_arc, other=0), is_arc, other=0.0)
        products = (values * tl.load(weights + arc, is_arc, other=0.0)).to(tl.float64)
        tl.store(sums + 1 + arc, total + tl.cumsum(products, 0), is_arc)
        total += tl.sum(products, 0)
        first += ARCS
    tl.debug_barrier()
    before = tl.load(sums + tl.load(bounds + state, is_state, other=0))
    after = tl.load(sums + tl.load(bounds + state + 1, is_state, other=0))
    return (after - before).to(tl.float32)


@triton.jit(do_not_specialize=["frames", "classes", "arcs"])
def bigram_kernel(
    likelihoods,
    continues,
    arriving_bounds,
    arriving_columns,
    arriving_weights,
    leaving_bounds,
    leaving_columns,
    leaving_weights,
    log_scales,
    posteriors,
    vectors,
    running_sums,
    frames,
    classes,
    arcs,
    LEAK: tl.constexpr,
    STATES: tl.constexpr,
    ARCS: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)
    state = tl.arange(0, STATES)
    is_state = state < classes
    vector, sums = vectors + row * classes, running_sums + row * (arcs + 1)

    arrived = tl.full((STATES,), 1.0, tl.float32)
    frame = 0
    while frame < frames:
        place = row * frames + frame
        if frame > 0:
            moved = _sparse_product(
                arriving_bounds, arriving_columns, arriving_weights, vector, sums, arcs, state, is_state, ARCS
            )
            continuing = tl.load(continues + place)
            arrived = continuing * moved + (1 - continuing + LEAK)
        alpha = arrived * tl.load(likelihoods + place * classes + state, is_state, other=0.0)
        scale = tl.sum(alpha, 0)
        tl.store(log_scales + place, tl.log(scale))
        tl.store(posteriors + place * classes + state, alpha / scale, is_state)
        tl.store(vector + state, alpha / scale, is_state)
        frame += 1
    tl.debug_barrier()

    beta = tl.full((STATES,), 1.0, tl.float32)
    while frame > 1:
        frame -= 1
        place = row * frames + frame
        beta *= tl.load(likelihoods + place * classes + state, is_state, other=0.0)
        tl.store(vector + state, beta / tl.sum(beta, 0), is_state)
        moved = _sparse_product(
            leaving_bounds, leaving_columns, leaving_weights, vector, sums, arcs, state, is_state, ARCS
        )
        continuing = tl.load(continues + place)
        beta = continuing * moved + (1 - continuing + LEAK)
        _make_posteriors(posteriors + (place - 1) * classes + state, beta, is_state)


@triton.jit
def _make_posteriors(alphas, beta, is_state):
    """Replace one frame's stored forward weights by its posteriors."""
    joint = tl.load(alphas, is_state, other=0.0) * beta
    tl.store(alphas, joint / tl.sum(joint, 0), is_state)


@triton.jit
def _band_transitions(state, shift):
    """[to, from]: 1 where a path stays or moves on by one."""
    states_moved = state[:, None] - state[None, :] + shift
    return ((states_moved == 0) | (states_moved == 1)).to(tl.float32)


@triton.jit(do_not_specialize=["frames", "width"])
def band_kernel(likelihoods, shifts, log_scales, posteriors, frames, width, FLOOR: tl.constexpr, STATES: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    state = tl.arange(0, STATES)
    is_state = state < width

    alpha = tl.full((STATES,), 1.0, tl.float32)
    frame = 0
    while frame < frames:
        place = row * frames + frame
        if frame > 0:
            alpha = tl.sum(_band_transitions(state, tl.load(shifts + place)) * alpha[None, :], 1) + FLOOR
        alpha *= tl.load(likelihoods + place * width + state, is_state, other=0.0)
        scale = tl.sum(alpha, 0)
        alpha /= scale
        tl.store(log_scales + place, tl.log(scale))
        tl.store(posteriors + place * width + state, alpha, is_state)
        frame += 1
    tl.debug_barrier()

    beta = tl.full((STATES,), 1.0, tl.float32)
    while frame > 1:
        frame -= 1
        place = row * frames + frame
        beta *= tl.load(likelihoods + place * width + state, is_state, other=0.0)
        beta /= tl.sum(beta, 0)
        beta = tl.sum(_band_transitions(state, tl.load(shifts + place)) * beta[:, None], 0) + FLOOR
        _make_posteriors(posteriors + (place - 1) * width + state, beta, is_state)
