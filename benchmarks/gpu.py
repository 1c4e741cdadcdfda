"""Training on one GPU, beside stock PyTorch and beside PyTorch tuned with bfloat16, a fused optimizer and CUDA graphs.

It needs torch, Triton, Numba, PyYAML and pytorch-crf. With TRITON_INTERPRET=1 it rehearses every row on the CPU, at
toy sizes; those times mean nothing.
"""

import re
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import torch
import triton
import yaml
from timing import best_of, main
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torchcrf import CRF

from seqloom.models import devices, hmm, ragged
from seqloom.models.chain.layer import CrfLayer
from seqloom.models.neural import language_model, tagger, training
from seqloom.models.neural.cores import CoreShape
from seqloom.models.neural.graphs import Replayed
from seqloom.models.neural.layers import Gru
from seqloom.models.neural.softmax import cluster_bounds

CARD = devices.pick_device("triton")
REAL = CARD.type == "cuda"
OURS = ("triton", "cuda" if REAL else "cpu")
EPOCHS = 3 if REAL else 2  # the first compiles and records, and is not counted
HEADER = """| Work | `triton` | `cuda` | Stock peer | Tuned peer | Stock / `triton` | Tuned / `triton` | Notes |
|---|---|---|---|---|---|---|---|"""


def row(work, fused, plain, stock, tuned, note=""):
    times = (f"{1000 * own:.3g} ms" if own else "" for own in (fused, plain, stock, tuned))
    ratios = (f"{own / fused:.2f}x" if own else "" for own in (stock, tuned))
    print("|", " | ".join([work, *times, *ratios, note]), "|", flush=True)


def timed(*works, rounds=5):
    def finished(work):
        work()
        torch.zeros((), device=CARD).item()

    return best_of(rounds if REAL else 1, *(partial(finished, work) for work in works))


def graphed(function):
    return Replayed(function) if REAL else function


def bfloat16(enabled=True):
    return torch.autocast(CARD.type, torch.bfloat16, enabled and REAL, cache_enabled=False)


def each(function, batches):
    return lambda: [function(*batch) for batch in batches]


def our_epoch(network, course, device):
    """Seconds for an epoch of the product's own loop."""
    ends = []
    devices.place(network, device)
    schedule = training.Schedule(EPOCHS, 0.003, precision="auto" if REAL else "float32")
    training.train(network, course, schedule, lambda step: ends.append(time.perf_counter()) if step.metrics else None)
    return min(np.diff(ends))


def peer_step(network, loss_of, tuned):
    """The tuned step is one CUDA graph, with its optimizer. `loss_of` returns the loss and any state."""
    optimizer = torch.optim.AdamW(network.parameters(), 0.003, **{"fused": True, "capturable": REAL} if tuned else {})

    def step(*batch):
        optimizer.zero_grad()
        with bfloat16(tuned):
            loss, *state = loss_of(*batch)
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        return [own.detach() for own in (loss, *state)]

    return graphed(step) if tuned else step


def recordable_loss(crf, emissions, tags, mask):
    """pytorch-crf's loss, time first, without the checks and the CPU indices that a CUDA graph cannot hold."""
    with torch.device(CARD), bfloat16(False):
        return (crf._compute_normalizer(emissions, mask) - crf._compute_score(emissions, tags, mask)).sum()


def treebank(data):
    """The words, UPOS ids and sentence offsets of ud-english-ewt."""
    blocks = data("ud-english-ewt/en_ewt-ud-train.conllu").read_text("utf-8").strip().split("\n\n")
    rows = [re.findall(r"^\d+\t([^\t]*)\t[^\t]*\t([^\t]*)", block, re.MULTILINE) for block in blocks]
    rows = rows if REAL else [own[:3] for own in rows[:4]]
    words, tags = zip(*(pair for own in rows for pair in own), strict=True)
    return words, numbered(tags), ragged.offsets_of(np.array([*map(len, rows)]))


def numbered(items):
    """Ids in order of falling frequency."""
    ids = {item: number for number, (item, _) in enumerate(Counter(items).most_common())}
    return np.array([ids[item] for item in items], np.int32)


def crf(data):
    lengths = torch.from_numpy(np.random.default_rng(0).permutation(np.diff(treebank(data)[2])))
    for tags, size in ((17, 32), (45, 32), (17, 256), (45, 256)) if REAL else [(3, 4)]:
        fused, plain = (CrfLayer(tags, fused=own).to(CARD) for own in (True, False))
        peer, batches = CRF(tags, batch_first=True).to(CARD), []
        with torch.no_grad():
            for own in (fused.transitions, plain.transitions):
                own[:-1, :-1], own[-1, :-1], own[:-1, -1] = (
                    peer.transitions,
                    peer.start_transitions,
                    peer.end_transitions,
                )
        for own in lengths[: 8 * size].split(size):
            mask = torch.arange(own.max()) < own[:, None]
            batches.append(
                [part.to(CARD) for part in (torch.randn(*mask.shape, tags), torch.randint(tags, mask.shape), mask)]
            )
        torch.testing.assert_close(fused(*batches[0]), -peer(*batches[0]), rtol=1e-4, atol=0)

        def gradients(layer, loss_of, emissions, *gold):
            emissions = emissions.detach().requires_grad_()
            return torch.autograd.grad(loss_of(emissions, *gold), [emissions, *layer.parameters()])

        def time_first(*batch, peer=peer):
            return recordable_loss(peer, *(own.transpose(0, 1) for own in batch))

        eager = [partial(gradients, own, own) for own in (fused, plain, peer)]
        sides = *eager, graphed(partial(gradients, peer, time_first)), graphed(eager[0])
        *seconds, recorded = (own / len(batches) for own in timed(*(each(side, batches) for side in sides)))
        note = f"goal 20x; ours as a CUDA graph takes {1000 * recorded:.3g} ms"
        row(f"CRF loss with backward, {tags} tags, batch {size}", *seconds, note)
        with torch.no_grad():
            seconds = timed(*(each(own.decode, [batch[::2] for batch in batches]) for own in (fused, plain, peer)))
        note = "goal 20x; the peer reads each tag on the host, so it cannot be a graph"
        row(f"CRF decoding, {tags} tags, batch {size}", *(own / len(batches) for own in seconds), None, note)


def baum_welch(data):
    words, _, offsets = treebank(data)
    symbols, rng = numbered(words), np.random.default_rng(0)
    for states in (17, 45, 200) if REAL else [3]:
        model = hmm.HiddenMarkov.estimate(
            hmm.Counts(rng.random((symbols.max() + 1, states)), rng.random((states + 1,) * 2))
        )
        seconds = timed(*(partial(model.expected_counts, symbols, offsets, fused) for fused in (True, False)))
        row(f"A Baum-Welch E step, {states} states", *seconds, None, None, "`cuda` runs it on the CPU")


def encoded(words, offsets):
    """What the tagger's encoder gives, which itself needs Polars."""
    views = [(word.lower(), f"-{word[-3:]}", (word.istitle(), word.isupper(), word.isdigit())) for word in words]
    spellings, types = np.unique([word[: tagger.LONGEST_SPELLING] for word in words], return_inverse=True)
    framed = [f"  {word}  " for word in spellings]
    windows = numbered("".join(own[at : at + tagger.WINDOW] for own in framed for at in range(len(own) - 4)))
    attributes = 1 + numbered([view for own in views for view in own]).reshape(len(words), -1)
    bounds = ragged.offsets_of(np.strings.str_len(spellings))
    return tagger.Encoded(attributes, offsets, types, windows.reshape(-1, tagger.WINDOW), bounds, 0 * bounds)


def bigru(data):
    """The default sizes. The peers have our word and character encoder, and our batches, already on the GPU."""
    words, gold, offsets = treebank(data)
    train, tags, hidden = encoded(words, offsets), int(gold.max()) + 1, 160 if REAL else 4
    counts = np.bincount(train.attributes.ravel())
    shape = tagger.Architecture(len(counts), int(train.windows.max()) + 1, tags, 96, 128, hidden, dropout=0.5)
    network = partial(tagger.TaggerNetwork, shape, np.ones((tags + 1, tags + 1), bool))
    course = partial(tagger.Labelling, train, gold.astype(np.int64), 2 / (2 + counts), 512, None)

    def peer(tuned):
        front, lessons, drop = network(), course(few_shapes=tuned), nn.Dropout(shape.dropout)
        front.layers, front.crf = nn.GRU(96 + 128, hidden, bidirectional=True), CRF(tags)
        grids = lessons.batches(np.random.default_rng(0), CARD)
        resident, labels, _ = lessons.resident

        def loss_of(grid, lengths=None):
            tokens, mask = grid.flatten().clamp_min(0), grid >= 0
            values = drop(front.embed(resident, tokens, resident.attributes[tokens])).unflatten(0, grid.shape)
            if tuned:  # packing cannot be recorded, so this side is allowed to read padding
                emissions = front.output(drop(front.layers(values)[0])).float()
                mask[0].fill_(True)
                return [recordable_loss(front.crf, emissions, labels[grid], mask) / mask.sum()]
            states = pad_packed_sequence(front.layers(pack_padded_sequence(values, lengths, enforce_sorted=False))[0])[
                0
            ]
            return [-front.crf(front.output(drop(states)), labels[grid], mask) / mask.sum()]

        batches = [(grid,) if tuned else (grid, (grid >= 0).sum(0).cpu()) for grid in grids]
        return each(peer_step(front.to(CARD), loss_of, tuned), batches)

    ours = (our_epoch(network(), course(few_shapes=device == "triton"), device) for device in OURS)
    row("A BiGRU-CRF epoch", *ours, *timed(peer(False), peer(True), rounds=EPOCHS - 1), "goal 8x")


def penn_treebank(data):
    """Train, dev and test as ids in order of falling frequency in train, and the id of the end mark."""
    texts = [
        data(f"ptb/ptb.{own}.txt").read_text().replace("\n", " </s> ").split() for own in ("train", "valid", "test")
    ]
    texts = texts if REAL else [texts[0][:30]] * 3
    ids = {word: number for number, (word, _) in enumerate(Counter(texts[0]).most_common())}
    return *(np.array([ids[word] for word in own], np.int32) for own in texts), ids["</s>"]


def language(data):
    train, _, _, end = penn_treebank(data)
    size, steps, lanes = int(train.max()) + 1, *((35, 64) if REAL else (4, 4))
    for hidden in (256, 650) if REAL else [4]:
        core = CoreShape("gru", hidden, 2, dropout=0.3)
        shape = language_model.Architecture(core, cluster_bounds(size), end, by_sentence=False)
        course = language_model.NextToken(train, None, (0, 0), shape, steps, steps * lanes)

        def peer(tuned, hidden=hidden, course=course):
            parts = nn.Embedding(size, hidden), nn.GRU(hidden, hidden, 2, dropout=0.3), nn.Linear(hidden, size)
            (embed, gru, output), drop = parts, nn.Dropout(0.3)
            embed.weight = output.weight

            def loss_of(text, state):
                states, state = gru(drop(embed(text[:-1])), state)
                return nn.functional.cross_entropy(
                    output(drop(states)).flatten(0, 1), text[1:].flatten()
                ), state.float()

            step = peer_step(nn.ModuleList(parts).to(CARD), loss_of, tuned)
            batches = [own.long().contiguous() for own in course.batches(np.random.default_rng(0), CARD)]

            def epoch():
                state = torch.zeros(2, lanes, hidden, device=CARD)
                for batch in batches:
                    _, state = step(batch, state)

            return epoch

        ours = [our_epoch(language_model.LanguageNetwork(shape), course, device) for device in OURS]
        note = f"goal 2x, and 1x tuned; {len(train) / ours[0]:,.0f} tokens/s"
        row(f"A ptb epoch, 2x{hidden}", *ours, *timed(peer(False), peer(True), rounds=EPOCHS - 1), note)


def reset_before(data):
    for steps, lanes, hidden in ((35, 64, 256), (35, 64, 650), (70, 32, 650)) if REAL else [(2, 2, 4)]:
        fused, plain, after = (
            Gru(hidden, hidden, reset="before"),
            Gru(hidden, hidden, reset="before"),
            nn.GRU(hidden, hidden),
        )
        plain.load_state_dict(fused.state_dict())
        for layer, device in ((fused, "triton"), (plain, OURS[1]), (after, OURS[1])):
            devices.place(layer, device)

        def loop(inputs, layer=plain):
            driven = nn.functional.linear(inputs, layer.input_weight[0], layer.input_bias[0])
            gate_weight, candidate_weight = layer.state_weight[0].split(2 * layer.hidden, 1)
            states = [torch.zeros_like(inputs[0])]
            for step in driven:
                gates, candidate = step.split(2 * layer.hidden, 1)
                reset, update = torch.addmm(gates, states[-1], gate_weight).sigmoid().chunk(2, 1)
                candidate = torch.addmm(candidate, reset * states[-1], candidate_weight).tanh()
                states.append(update * states[-1] + (1 - update) * candidate)
            return torch.stack(states[1:])

        def gradients(layer, forward, low, inputs):
            with bfloat16(low):
                states = forward(inputs)
            return torch.autograd.grad(states.square().sum(), list(layer.parameters()))

        inputs = torch.randn(steps, lanes, hidden, device=CARD)
        torch.testing.assert_close(fused([inputs])[:, 0], loop(inputs), atol=1e-4, rtol=0)
        cudnn = partial(gradients, after, lambda own, layer=after: layer(own)[0])
        sides = [
            graphed(partial(gradients, fused, lambda own, layer=fused: layer([own]), True)),
            partial(gradients, plain, lambda own, layer=plain: layer([own]), True),
            partial(gradients, plain, loop, False),
            graphed(partial(gradients, plain, loop, True)),
            partial(cudnn, False),
            graphed(partial(cudnn, True)),
        ]
        *seconds, stock, tuned = (
            own / 10 for own in timed(*(each(side, [[inputs]] * (10 if REAL else 1)) for side in sides))
        )
        note = f"goal 10x; {seconds[0] / stock:.2f} of cuDNN's time (goal 1.5), and {seconds[0] / tuned:.2f} of tuned"
        row(f"Reset-before GRU, {steps} steps, batch {lanes}, size {hidden}", *seconds, note)


def perplexity(data):
    """The settings of examples/ptb-gpu.yaml, for a quarter of its epochs and for all."""
    train, dev, test, end = penn_treebank(data)
    asked = yaml.safe_load((Path(__file__).resolve().parents[1] / "examples/ptb-gpu.yaml").read_text())["gru"]
    asked |= (
        {} if REAL else {"hidden": 4, "layers": 1, "steps": 4, "batch_tokens": 32, "epochs": 1, "precision": "float32"}
    )
    core = CoreShape("gru", **{key: asked.pop(key) for key in ("hidden", "layers", "dropout", "weight_dropout")})
    shape = language_model.Architecture(core, cluster_bounds(int(train.max()) + 1), end, by_sentence=False)
    course = language_model.NextToken(train, dev, (0, 0), shape, asked.pop("steps"), asked.pop("batch_tokens"))
    for epochs, goal in ((-(-asked["epochs"] // 4), "75 in 2 minutes"), (asked["epochs"], "67 in 8 minutes")):
        started, network = time.perf_counter(), language_model.LanguageNetwork(shape)
        network.softmax.start_from(torch.from_numpy(np.bincount(train) + 1.0))
        devices.place(network, "triton")
        training.train(network, course, training.Schedule(**asked | {"epochs": epochs}))
        seconds = time.perf_counter() - started
        scores = (network.score(np.roll(own, 1), own, np.zeros(1, int), None)[0].mean() for own in (dev, test))
        note = "dev {:.2f}, test {:.2f}; goal {}".format(*(np.exp(-own) for own in scores), goal)
        row(f"ptb perplexity, {epochs} epochs", seconds, None, None, None, note)


if __name__ == "__main__":
    print(
        torch.cuda.get_device_name() if REAL else "A rehearsal",
        f"torch {torch.__version__}",
        f"Triton {triton.__version__}",
        sep=", ",
    )
    main(__doc__, {own.__name__: own for own in (crf, baum_welch, bigru, language, reset_before, perplexity)}, HEADER)
