"""Language models beside KenLM (`lmplz` and `build_binary` on PATH, and its module), plain Python and plain torch."""

import gzip
import math
import os
import re
import shutil
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from pathlib import Path

from timing import best_of, in_new_process, main, row

DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")  # Debian's dict-gcide


def texts(data):
    """ptb, and a large text of English, Chinese words and Chinese characters with every tenth run of lines held out."""
    paths = data.scratch / "large.txt", data.scratch / "held-out.txt"
    if not paths[0].exists():
        parts = [
            data(name).read_text()
            for name in ("wikitext-2/wiki.train.tokens", "wikitext-2/wiki.valid.tokens", "wikitext-2/wiki.test.tokens")
        ]
        parts.append(re.sub(r"/\w+", "", data("peoples-daily-199801/199801.txt").read_text()))
        parts.append("\n".join(map(" ".join, data("sanguo-yanyi/sanguo-yanyi.txt").read_text().splitlines())))
        entries = gzip.decompress(DICTIONARY.read_bytes()).decode(errors="ignore").split("\n\n")
        parts.append("\n".join(" ".join(re.findall(r"\w+|\S", entry)) for entry in entries))
        lines = [" ".join(words) for part in parts for line in part.splitlines() if (words := line.split())]
        for path, held_out in zip(paths, (False, True), strict=True):
            path.write_text(
                "".join(f"{line}\n" for number, line in enumerate(lines) if (number // 100 % 10 == 9) == held_out)
            )
    for name, sources in {"ptb": (data("ptb/ptb.train.txt"), data("ptb/ptb.test.txt")), "large": paths}.items():
        train, test = copies = [path.with_suffix(".plain") for path in sources]
        for copy, source in zip(copies, sources, strict=True):  # KenLM refuses a literal <unk>
            copy.write_text(source.read_text().replace("<unk>", "UNK"))
        yield f"{name} ({train.stat().st_size / 1e6:.0f} MB)", train, test


def timed_command(*words, **options):
    """Seconds and peak MB."""
    started = time.perf_counter()
    process = subprocess.Popen([*map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    return time.perf_counter() - started, usage.ru_maxrss / 1000


def train_ours(text, out):
    import seqloom

    seqloom.KneserNey.fit(text, tokenizer="whitespace").save(out)


def ngrams(data):
    if not shutil.which("lmplz"):
        return print("| KenLM's programs are not on PATH | | | | |")
    for name, train, test in texts(data):
        arpa, binary, ours = (data.scratch / own for own in ("peer.arpa", "peer.bin", "model"))
        lmplz = "lmplz", "-o", 5, "-T", data.scratch, "--text", train, "--arpa", arpa, "-S"
        estimating = min(timed_command(*lmplz, budget) for budget in ("1G", "4G"))  # whichever suits it better
        building = timed_command("build_binary", arpa, binary)
        arpa.unlink()
        for out, work, peer, theirs in (
            (ours, "a queryable 5-gram model", "lmplz + build_binary", estimating[0] + building[0]),
            (data.scratch / "ours.arpa", "an ARPA file", "lmplz", estimating[0]),
        ):
            _, seconds, memory = min((in_new_process(train_ours, train, out) for _ in range(2)), key=lambda own: own[1])
            row(
                f"Text to {work}, {name}",
                seconds,
                peer,
                theirs,
                f"{memory:.0f} MB and {max(estimating[1], building[1]):.0f} MB of memory",
            )
        out.unlink()
        in_new_process(scoring, name, ours, binary, test)
    return None


def scoring(name, ours, binary, test):
    import kenlm

    import seqloom

    config = kenlm.Config()
    config.show_progress = False
    model = seqloom.load(ours)
    peer = kenlm.Model(str(binary), config)
    lines = test.read_text().splitlines()
    found = model.score(lines)
    gap = abs(sum(own.log_prob for own in found) / math.log(10) / sum(map(peer.score, lines)) - 1)
    seconds = best_of(9, lambda: model.score(lines), lambda: [*map(peer.score, lines)])
    sizes = sum(path.stat().st_size for path in ours.iterdir()) / 1e6, binary.stat().st_size / 1e6
    note = f"{sum(own.tokens for own in found) / seconds[0] / 1e6:.1f}M tokens/s; {sizes[0]:.0f} and {sizes[1]:.0f} MB"
    row(f"Scoring lines, {name}", seconds[0], "kenlm module", seconds[1], f"{note}; totals within {gap:.0e}")


def tokenizing(data):
    import polars as pl

    from seqloom.corpus import reading, shards
    from seqloom.corpus.splits import Holdout
    from seqloom.corpus.vocabulary import Vocabulary
    from seqloom.predictors import preparing
    from seqloom.settings.data import Layout, Recipe, VocabularySettings

    def shard(number, block):
        (folder := data.scratch / f"shard{number}").mkdir(exist_ok=True)
        shards.write_shard(folder, *preparing.cut(block, Recipe(tokenizer="whitespace")), "train", Holdout())
        return folder

    def ours(path):
        with ThreadPoolExecutor(4) as pool:  # as the flow runs its shards
            folders = list(pool.map(shard, count(), reading.read_sentences(path, Layout(format="text"))))
        vocabulary = Vocabulary.build(pl.concat(map(shards.read_types, folders)), 0, VocabularySettings())
        vocabulary.table.write_parquet(data.scratch / "vocabulary.parquet")

    def plain(path):
        import numpy as np

        words = path.read_text().split()
        index = {word: number for number, (word, _) in enumerate(Counter(words).most_common())}
        pl.DataFrame({"id": np.fromiter(map(index.__getitem__, words), np.int32, len(words))}).write_parquet(
            data.scratch / "ids.parquet", compression="lz4"
        )
        pl.DataFrame({"token": list(index)}).write_parquet(data.scratch / "words.parquet")

    for name, train, _ in texts(data):
        seconds = best_of(5, lambda path=train: ours(path), lambda path=train: plain(path))
        row(
            f"Text to vocabulary and ids in Parquet, {name}",
            seconds[0],
            "str.split + Counter",
            seconds[1],
            f"{train.stat().st_size / seconds[0] / 1e6:.0f} MB/s",
        )


def gru(data):
    """The peer has our sizes, tied weights and optimizer, a falling learning rate, and bfloat16 if that is faster."""
    import torch

    import seqloom
    from seqloom.predictors.language.text import prepare

    train, dev = (data(f"ptb/ptb.{name}.txt").read_text().splitlines() for name in ("train", "valid"))
    counter = seqloom.Laplace.fit(train, tokenizer="whitespace", order=1)
    streams = [torch.from_numpy(counter.stream_of(prepare(own, counter.recipe))).long() for own in (train, dev)]
    train_lanes, dev_lanes = (own[: len(own) // 32 * 32].view(32, -1).T.contiguous() for own in streams)
    torch.manual_seed(0)
    embedding = torch.nn.Embedding(10_000, 256)
    rnn = torch.nn.GRU(256, 256)
    output = torch.nn.Linear(256, 10_000)
    output.weight = torch.nn.init.uniform_(embedding.weight, -0.1, 0.1)
    network = torch.nn.ModuleList([embedding, rnn, output, drop := torch.nn.Dropout(0.2)])

    def losses(lanes, low_precision=False):
        state = None
        for first in range(0, len(lanes) - 1, 32):
            text = lanes[first : first + 33]
            states, state = rnn(drop(embedding(text[:-1])), state)
            state = state.detach()
            with torch.autocast("cpu", enabled=low_precision):
                logits = output(drop(states))
            yield torch.nn.functional.cross_entropy(logits.flatten(0, 1), text[1:].flatten())

    trials = best_of(
        1, *(lambda low=low: [own.backward() for own in islice(losses(train_lanes, low), 10)] for low in (False, True))
    )
    optimizer = torch.optim.AdamW(network.parameters(), 0.004, (0.9, 0.99), weight_decay=0.1, fused=True)
    steps = len(train_lanes) // 32 + 1
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, 2 * steps)
    started = time.perf_counter()
    for _ in range(2):
        for loss in losses(train_lanes, trials[1] < trials[0]):
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
            optimizer.step()
            schedule.step()
    theirs = time.perf_counter() - started
    network.eval()
    with torch.no_grad():
        goal = torch.stack([*losses(dev_lanes)]).mean().exp().item()
    for epochs in range(2, 6):
        started = time.perf_counter()
        model = seqloom.Gru.fit(
            train, tokenizer="whitespace", context="stream", epochs=epochs, dropout=0.1, weight_dropout=0
        )
        seconds, found = time.perf_counter() - started, model.evaluate(dev).scores["perplexity"]
        if found <= goal:
            break
    row(
        "GRU training on ptb, to the same dev perplexity",
        seconds,
        "nn.GRU with a full softmax",
        theirs,
        f"{found:.1f} after {epochs} epochs, and {goal:.1f} after 2",
    )


def vocabulary_size(data):
    """A million tokens of the large text, predicted among ever more of all its words."""
    import seqloom

    *_, (_, train, _) = texts(data)
    lines = train.read_text().splitlines()
    ranked, sample = [word for word, _ in Counter(" ".join(lines).split()).most_common()], lines[::12]
    tokens = sum(len(line.split()) + 1 for line in sample)
    for size in (10_000, 200_000):
        started = time.perf_counter()
        seqloom.Gru.fit(sample, tokenizer="whitespace", vocabulary=ranked[:size], epochs=1)
        seconds = time.perf_counter() - started
        print(f"| A `gru` epoch with {size:,} words | {seconds:.3g} s | | | {tokens / seconds:,.0f} tokens/s |")


if __name__ == "__main__":
    main(__doc__, {"ngrams": ngrams, "tokenizing": tokenizing, "gru": gru, "vocabulary": vocabulary_size})
