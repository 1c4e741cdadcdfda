"""The chain's Triton back end: tensors in, tensors out, and the host is never asked for a value."""

from typing import Any, NamedTuple

import torch
import triton
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from seqloom.models import ragged
from seqloom.models.chain import triton_kernels
from seqloom.models.chain.scores import Scores
from seqloom.models.devices import pick_device
from seqloom.models.kernels import Floats, Ints

_TILE = 4096  # transitions that a program holds at once
_MOST_PROGRAMS, _TOKENS_PER_PROGRAM = 1024, 8  # that count transitions
_BLOCK_SCORES = 1 << 26  # emissions of one Baum-Welch launch


class Chain(NamedTuple):
    """`Scores` on a device. Rows of `emissions` past the last offset are padding."""

    emissions: Tensor
    offsets: Tensor
    transitions: Tensor
    edges: tuple[Tensor, ...] = ()  # where each token's edges begin (tokens + 1,); their sources, targets and scores

    @classmethod
    def of(cls, scores: Scores) -> "Chain":
        emissions, offsets, transitions = map(_upload, (scores.emissions, scores.offsets, scores.transitions))
        if not len(scores.edges.tokens):
            return cls(emissions, offsets, transitions)
        tokens, *rest = map(_upload, scores.edges)
        bounds = torch.searchsorted(tokens, torch.arange(len(emissions) + 1, device=tokens.device))
        return cls(emissions, offsets, transitions, (bounds, *rest))

    def sizes(self, tiled: bool = True) -> dict[str, Any]:
        width = triton.next_power_of_2(tags := self.emissions.shape[1])
        rows = max(1, min(width, _TILE // width))
        sizes = {"TAGS": tags, "WIDTH": width, "EDGES": bool(self.edges)}
        return sizes | ({"ROWS": rows, "num_warps": max(1, rows * width // 512)} if tiled else {"num_warps": 1})


def _upload(array: NDArray[Any]) -> Tensor:
    dtype = torch.float32 if array.dtype.kind == "f" else torch.int64
    return torch.tensor(array, dtype=dtype, device=pick_device("triton")).contiguous()


def _sweep(chain: Chain, best: bool) -> tuple[Tensor, Tensor]:
    """The messages (directions, tokens, tags), and each sentence's total in float64."""
    sentences, directions = len(chain.offsets) - 1, 1 if best else 2
    messages = chain.emissions.new_full((directions, *chain.emissions.shape), -torch.inf)
    totals = chain.emissions.new_zeros(sentences, dtype=torch.float64)
    if len(chain.emissions):
        triton_kernels.sweep[sentences, directions](
            *chain, messages[0], messages[-1], totals, BEST=best, **chain.sizes()
        )
    return messages, totals


def best_paths(chain: Chain) -> tuple[Tensor, Tensor]:
    (arriving,), totals = _sweep(chain, best=True)
    paths = arriving.new_zeros(len(arriving), dtype=torch.int32)
    if len(paths):
        triton_kernels.backtrace[(len(totals),)](*chain, arriving, paths, **chain.sizes(tiled=False))
    return paths, totals


def boundaries(chain: Chain) -> Tensor:
    """Whether each place (tokens + 1,) opens a sentence or is padding. A sentence closes at the place before."""
    flags = torch.arange(len(chain.emissions) + 1, device=chain.offsets.device) > chain.offsets[-1]
    return flags.index_fill_(0, chain.offsets, True)


def posterior(chain: Chain) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The fields of `Posterior`. Each token's marginals are normalized on their own, which keeps float32 exact."""
    emissions, _, transitions, edges = chain
    (tokens, tags), sizes, opens = emissions.shape, chain.sizes(), boundaries(chain)
    (arriving, leaving), log_partition = _sweep(chain, best=False)
    marginals = (arriving + emissions + leaving).softmax(-1).nan_to_num_(0.0)  # 0 on padding, and where no path is
    tiles = triton.cdiv(tags, sizes["ROWS"])
    shares = max(1, min(_MOST_PROGRAMS // tiles, tokens // _TOKENS_PER_PROGRAM))
    steps, edge_marginals = emissions.new_zeros(shares, tags, tags), emissions.new_zeros(len(edges[1]) if edges else 1)
    if tokens:
        triton_kernels.count_steps[shares, tiles](
            emissions, transitions, edges, arriving, marginals, opens, tokens, steps, edge_marginals, **sizes
        )
    counts = functional.pad(steps.sum(0), (0, 1, 0, 1))
    counts[tags, :tags], counts[:tags, tags] = ((marginals * own[:, None]).sum(0) for own in (opens[:-1], opens[1:]))
    return log_partition, marginals, counts, edge_marginals if edges else edge_marginals[:0]


def negative_log_likelihood(chain: Chain, gold: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The loss, and its gradient for the emissions and the transitions. `gold` is tags, or a mask of allowed ones."""
    emissions, offsets, transitions, _ = chain
    log_partition, marginals, counts, _ = posterior(chain)
    if gold.ndim == 2:
        held = posterior(chain._replace(emissions=emissions.masked_fill(~gold, -torch.inf)))
        return (log_partition - held[0]).sum(), marginals - held[1], counts - held[2]
    edge, opens = emissions.shape[1], boundaries(chain)
    real = torch.arange(len(gold), device=gold.device) < offsets[-1]
    tags = gold.where(real, 0)
    entering, closing = tags.roll(1).masked_fill(opens[:-1], edge) * (edge + 1) + tags, tags * (edge + 1) + edge
    steps, taken = torch.cat([entering, closing]), torch.cat([real, real & opens[1:]])
    marginals.scatter_add_(1, tags[:, None], -real[:, None].float())
    counts.view(-1).index_add_(0, steps, -taken.float())
    emitted = emissions.gather(1, tags[:, None])[:, 0]
    score = torch.cat([emitted.where(real, 0), transitions.take(steps).where(taken, 0)]).sum(dtype=torch.float64)
    return log_partition.sum() - score, marginals, counts


def symbol_counts(table: Floats, transitions: Floats, symbols: Ints, offsets: Ints) -> tuple[Floats, Floats, float]:
    """An HMM's E step, whose emissions are rows of `table`: only the symbols travel to the device."""
    rows, steps = _upload(table), _upload(transitions)
    emitted, taken, total = (rows.new_zeros(shape, dtype=torch.float64) for shape in (rows.shape, steps.shape, ()))
    for tokens, own in ragged.in_blocks(offsets, _BLOCK_SCORES // len(steps)):
        block = _upload(symbols[tokens])
        log_partition, marginals, counts, _ = posterior(Chain(rows[block], _upload(own), steps))
        emitted.index_add_(0, block, marginals.double())
        taken += counts
        total += log_partition.sum()
    return emitted.cpu().numpy(), taken.cpu().numpy(), total.item()
