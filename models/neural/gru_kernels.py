"""The GRU's GPU kernels: a step's matrix product with all the arithmetic around it, in one launch.

The reset-before form takes two launches a step, since N needs all of R. A launch boundary is the only barrier, and no
launch reads what it writes. A program owns LANES rows of the batch and COLUMNS hidden units of one direction.

    states   (time + 1, directions, batch, H)      float32; the first is the initial state
    gates    (time, directions, batch, 4, H)       float32: R, Z, N, and H W_hn + b_hn (after) or R ⊙ H (before)
    grads    (time + 1, directions, batch, 4, H)   of the products with W_hr, W_hz and W_hn, and of N's argument
    carried  (time + 1, directions, batch, H)      the gradient that reaches the state before by no product
    keep     (time + 1, batch)                     0 where the state is cleared before a step
"""

from typing import TypeAlias

import triton
import triton.language as tl

Pointer: TypeAlias = tl.tensor
Block: TypeAlias = tl.tensor
AFTER, GATES, CANDIDATE = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)  # the last two make reset-before


@triton.jit
def _tile(time: Block, batch: Block, LANES: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tuple:
    """This program's lanes, their rows in the buffers at `time`, the rows that one step spans, and its units.

    Lanes past the batch repeat its last one, so loads need no mask.
    """
    lanes = tl.program_id(1) * LANES + tl.arange(0, LANES)[:, None]
    real, span = lanes < batch, tl.num_programs(2) * batch
    lanes = tl.minimum(lanes, batch - 1)
    rows = tl.cast(time, tl.int64) * span + tl.program_id(2) * batch + lanes
    return lanes, real, rows, span, tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def _add_product(total: Block, left: Block, right: Pointer) -> Block:
    matrix = tl.load(right)
    return tl.dot(left.to(matrix.dtype), matrix, total, input_precision="ieee")


@triton.jit
def _tanh(values: Block) -> Block:
    return 2 * tl.sigmoid(2 * values) - 1


@triton.jit(do_not_specialize=["time", "batch"])
def forward_step(
    driven: Pointer,
    weight: Pointer,  # (directions, H, 3H)
    bias: Pointer,
    keep: Pointer,
    states: Pointer,
    gates: Pointer,
    time: Block,
    batch: Block,
    PHASE: tl.constexpr,
    H: tl.constexpr,
    LANES: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    lanes, real, rows, span, units = _tile(time, batch, LANES, COLUMNS)
    kept, inner = tl.load(keep + time * batch + lanes), tl.arange(0, DEPTH)
    left = (gates + (rows * 4 + 3) * H if PHASE == CANDIDATE else states + rows * H) + inner[None, :]
    right = weight + (tl.program_id(2) * H + inner[:, None]) * 3 * H + units
    zeros = tl.zeros((LANES, COLUMNS), tl.float32)
    reset, update, third = zeros, zeros, zeros
    for first in range(0, H, DEPTH):
        values, block = tl.load(left + first), right + first * 3 * H
        if PHASE != CANDIDATE:
            reset, update = _add_product(reset, values, block), _add_product(update, values, block + H)
        if PHASE != GATES:
            third = _add_product(third, values, block + 2 * H)

    inputs, own = driven + rows * 3 * H + units, gates + rows * 4 * H + units
    previous = tl.load(states + rows * H + units) * kept
    if PHASE == CANDIDATE:
        update = tl.load(own + H)
    else:
        reset = tl.sigmoid(tl.load(inputs) + reset * kept)
        update = tl.sigmoid(tl.load(inputs + H) + update * kept)
        tl.store(own, reset, real)
        tl.store(own + H, update, real)
    if PHASE == GATES:
        tl.store(own + 3 * H, reset * previous, real)
    else:
        if PHASE == AFTER:
            third = third * kept + tl.load(bias + tl.program_id(2) * H + units)
            tl.store(own + 3 * H, third, real)
            third *= reset
        candidate = _tanh(tl.load(inputs + 2 * H) + third)
        tl.store(own + 2 * H, candidate, real)
        tl.store(states + (rows + span) * H + units, candidate + update * (previous - candidate), real)


@triton.jit(do_not_specialize=["time", "batch"])
def backward_step(
    upstream: Pointer,
    back: Pointer,  # the weight, transposed: (directions, 3H, H)
    keep: Pointer,
    states: Pointer,
    gates: Pointer,
    grads: Pointer,
    carried: Pointer,
    halfway: Pointer,  # `carried`, between the two launches of a reset-before step
    time: Block,
    batch: Block,
    PHASE: tl.constexpr,
    H: tl.constexpr,
    LANES: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Reset-before goes through CANDIDATE, then GATES. The buffers' last step is zero."""
    lanes, real, rows, span, units = _tile(time, batch, LANES, COLUMNS)
    inner = tl.arange(0, DEPTH)
    # The product is with the gradients of the step after, or for GATES with this step's gradient of N.
    left = grads + (rows if PHASE == GATES else rows + span) * 4 * H + inner[None, :]
    right = back + (tl.program_id(2) * 3 * H + inner[:, None]) * H + units
    product = tl.zeros((LANES, COLUMNS), tl.float32)
    for first in range(2 * H if PHASE == GATES else 0, 2 * H if PHASE == CANDIDATE else 3 * H, DEPTH):
        product = _add_product(product, tl.load(left + first), right + first * H)

    at, own, out = rows * H + units, gates + rows * 4 * H + units, grads + rows * 4 * H + units
    reset, previous = tl.load(own), tl.load(states + at) * tl.load(keep + time * batch + lanes)
    if PHASE == GATES:
        tl.store(out, product * previous * reset * (1 - reset), real)
        tl.store(carried + at, tl.load(halfway + at) + product * reset, real)
    else:
        later = (product + tl.load(carried + at + span * H)) * tl.load(keep + (time + 1) * batch + lanes)
        total, update, candidate = tl.load(upstream + at) + later, tl.load(own + H), tl.load(own + 2 * H)
        d_candidate = total * (1 - update) * (1 - candidate * candidate)
        tl.store(out + H, total * (previous - candidate) * update * (1 - update), real)
        tl.store(out + 3 * H, d_candidate, real)
        if PHASE == AFTER:
            tl.store(out, d_candidate * tl.load(own + 3 * H) * reset * (1 - reset), real)
            tl.store(out + 2 * H, d_candidate * reset, real)
            tl.store(carried + at, total * update, real)
        else:
            tl.store(out + 2 * H, d_candidate, real)
            tl.store(halfway + at, total * update, real)
