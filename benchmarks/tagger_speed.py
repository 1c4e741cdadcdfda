"""Taggers beside python-crfsuite, hmmlearn and pytorch-crf."""

import logging
from functools import partial

from timing import best_of, in_new_process, main, row

# The window of words and POS tags that is usual for chunking (Sha and Pereira 2003), as (column, offsets).
WINDOW = [(column, [at]) for column in (0, 1) for at in range(-2, 3)]
WINDOW += [(0, [-1, 0]), (0, [0, 1]), *((1, [at, at + 1]) for at in range(-2, 2))]
WINDOW += [(1, [at, at + 1, at + 2]) for at in range(-2, 1)]
WINDOW_TEMPLATES = [" ".join(f"{('word', 'feature1')[column]}[{at}]" for at in own) for column, own in WINDOW]


def read_rows(path):
    return [[line.split() for line in own.split("\n")] for own in path.read_text().strip().split("\n\n")]


def peer_features(sentence):
    """Built a column at a time, which is the fastest way to do it in Python."""
    padded = [["<s>"] * 2 + [token[column] for token in sentence] + ["</s>"] * 2 for column in (0, 1)]
    names = [[f"{number}"] * len(sentence) for number in range(len(WINDOW))]
    runs = (
        zip(name, *(padded[column][2 + at :] for at in own), strict=False)
        for name, (column, own) in zip(names, WINDOW, strict=True)
    )
    return list(zip(*(map("|".join, run) for run in runs), strict=True))


def train_peer(train, model, algorithm):
    import pycrfsuite

    trainer = pycrfsuite.Trainer(algorithm, verbose=False)
    for sentence in read_rows(train):
        trainer.append(peer_features(sentence), [token[2] for token in sentence])
    trainer.train(str(model))
    return [own["time"] for own in trainer.logparser.iterations]


def read_gold(path, **options):
    import polars as pl

    from seqloom.corpus import layouts, reading
    from seqloom.corpus.sentences import Sentences
    from seqloom.settings.data import Reading

    return Sentences.from_frame(pl.concat(reading.read_sentences(path, layouts.settle([path], Reading(**options)))))


def train_ours(train, dev, model, enough, settings):
    import seqloom
    from seqloom.predictors.base import Job
    from seqloom.settings.data import Recipe

    train, dev = (read_gold(path, feature_columns="2") for path in (train, dev))
    job = Job(Recipe(task="tag").settled(), train, dev, report=lambda step: step.metrics.get("dev_f1", 0) >= enough)
    tagger = seqloom.Crf.learn(job, seqloom.Crf.settings_class.parse(settings))
    tagger.save(model)
    return tagger.evaluate(dev).scores["f1"]


def crf(data):
    import pycrfsuite

    import seqloom
    from seqloom.corpus.sentences import Column
    from seqloom.predictors.tagging.metrics import compare

    sentences = data("conll2000/train.txt").read_text().strip().split("\n\n")
    train, dev, theirs, ours = (data.scratch / name for name in ("train.conll", "dev.conll", "peer", "model"))
    train.write_text("\n\n".join(own for number, own in enumerate(sentences) if number % 10))
    dev.write_text("\n\n".join(sentences[::10]))
    gold, peer = read_gold(dev), pycrfsuite.Tagger()
    train_ours(dev, dev, ours, 0, {})  # compiles the kernels, if this is their first use
    for algorithm in ("l2sgd", "lbfgs"):
        iterations, peer_seconds, peer_memory = in_new_process(train_peer, train, theirs, algorithm)
        peer.open(str(theirs))
        tags = Column.of([tag for sentence in read_rows(dev) for tag in peer.tag(peer_features(sentence))])
        goal = compare(gold.labels, tags, gold.offsets, True).scores()["f1"]
        runs = {"as good on dev": (goal, {})}
        if algorithm == "lbfgs":
            runs |= {"as good on dev, by L-BFGS": (goal, {"optimizer": "lbfgs"}), "the default, to its end": (1, {})}
        for name, (enough, settings) in runs.items():
            f1, seconds, memory = in_new_process(train_ours, train, dev, ours, enough, settings)
            note = f"dev F1 {100 * f1:.2f} and {100 * goal:.2f}; {memory:.0f} and {peer_memory:.0f} MB"
            row(f"CRF, file to model, {name}", seconds, f"python-crfsuite {algorithm}", peer_seconds, note)
    crf_gradient(train, sorted(iterations)[len(iterations) // 4])

    tokens = [[tuple(token[:2]) for token in own] for own in read_rows(data("conll2000/test.txt"))]
    f1 = train_ours(train, dev, data.scratch / "same", 1, {"templates": WINDOW_TEMPLATES})
    same, default = seqloom.load(data.scratch / "same"), seqloom.load(ours)
    works = (
        lambda: same.tag(tokens),
        lambda: default.tag(tokens),
        lambda: [peer.tag(peer_features(own)) for own in tokens],
    )
    *own, theirs = best_of(15, *works)
    for name, seconds, note in zip(
        ("the same features", "our larger default set"), own, (f"; dev F1 {100 * f1:.2f}", ""), strict=True
    ):
        row(
            f"CRF tagging from token strings, {name}",
            seconds,
            "python-crfsuite",
            theirs,
            f"{sum(map(len, tokens)) / seconds:,.0f} tokens/s{note}",
        )


def crf_gradient(train, peer_iteration):
    """The peer's features and labels exactly. Its time is that of a quick L-BFGS iteration, from its own log."""
    import numpy as np

    from seqloom.models.keys import KeyIndex
    from seqloom.models.linear import rows
    from seqloom.models.linear.model import Examples, Linear
    from seqloom.predictors.tagging.features import Features
    from seqloom.predictors.tagging.sparse import Observed, attributes_of
    from seqloom.predictors.tagging.templates import Templates

    gold = read_gold(train, feature_columns="2")
    features = Features(Templates(WINDOW_TEMPLATES))
    index = KeyIndex()
    attributes = attributes_of(features.templates, Observed(features.columns(gold), gold.offsets), index.add)
    size, examples = len(gold.labels.values), Examples(attributes, gold.offsets, gold.labels.ids)
    seen = np.zeros((len(index), (size + 7) // 8), np.uint8)
    rows.mark_seen(attributes, np.arange(gold.tokens), gold.labels.ids, seen)
    model = Linear.blank(seen, np.bincount(attributes.ravel()) >= size / 4, np.zeros((size + 1, size + 1)))
    model.parameters[:] = np.random.default_rng(0).normal(0, 0.3, len(model.parameters))
    row(
        "CRF loss and gradient, same features",
        *best_of(5, lambda: model.loss_and_gradient(examples)),
        "python-crfsuite",
        peer_iteration,
    )


def hmm(data):
    import numpy as np
    from hmmlearn.hmm import CategoricalHMM

    from seqloom.models import chain
    from seqloom.models.hmm import Counts, HiddenMarkov, baum_welch

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    gold, rng = read_gold(data("ud-english-ewt/en_ewt-ud-train.conllu")), np.random.default_rng(0)
    symbols, offsets = gold.words.ids, gold.offsets
    for states in (17, 45):
        steps = rng.random((states + 1, states + 1))
        ours = HiddenMarkov.estimate(Counts(rng.random((symbols.max() + 1, states)), steps))
        steps = steps[:, :-1] / steps[:, :-1].sum(1, keepdims=True)
        ours.transitions[:, :-1], ours.transitions[:, -1] = np.log(steps), 0  # the peer has no end state
        peer = CategoricalHMM(states, n_iter=1, init_params="", implementation="scaling")
        emissions = np.exp(ours.emissions.T, dtype=np.float64)
        peer.startprob_ = steps[-1]
        peer.transmat_ = steps[:-1]
        peer.emissionprob_ = emissions / emissions.sum(1, keepdims=True)
        decode, fit = (partial(own, symbols[:, None], np.diff(offsets)) for own in (peer.decode, peer.fit))

        def viterbi(model=ours):
            return chain.best_paths(model.scores(symbols, offsets))[0]

        same = (decode()[1] == viterbi()).mean()
        gap = abs(peer.score(symbols[:, None], np.diff(offsets)) / ours.expected_counts(symbols, offsets)[1] - 1)
        seconds = best_of(5, viterbi, decode)
        row(f"Viterbi, {states} states", seconds[0], "hmmlearn", seconds[1], f"{100 * same:.2f}% the same tags")
        seconds = best_of(5, partial(next, baum_welch(ours, symbols, offsets)), fit)
        row(
            f"A Baum-Welch round, {states} states",
            seconds[0],
            "hmmlearn",
            seconds[1],
            f"log-likelihoods within {gap:.0e}",
        )


def layer(data):
    import numpy as np
    import torch
    from torchcrf import CRF

    from seqloom import CrfLayer

    lengths = np.random.default_rng(0).permutation(
        np.diff(read_gold(data("ud-english-ewt/en_ewt-ud-train.conllu")).offsets)
    )
    for tags, size in ((17, 32), (45, 32), (17, 256), (45, 256)):
        ours, peer, batches = CrfLayer(tags), CRF(tags, batch_first=True), []
        with torch.no_grad():
            ours.transitions[:-1, :-1] = peer.transitions
            ours.transitions[-1, :-1] = peer.start_transitions
            ours.transitions[:-1, -1] = peer.end_transitions
        for own in torch.from_numpy(lengths[:1024]).split(size):
            mask = torch.arange(own.max()) < own[:, None]
            batches.append((torch.randn(*mask.shape, tags, requires_grad=True), torch.randint(tags, mask.shape), mask))
        torch.testing.assert_close(ours(*batches[0]), -peer(*batches[0]))
        assert ours.decode(*batches[0][::2]) == peer.decode(*batches[0][::2])

        def train(crf, batches=batches):
            for batch in batches:
                crf(*batch).backward()

        @torch.no_grad()
        def decode(crf, batches=batches):
            return [crf.decode(emissions, mask) for emissions, _, mask in batches]

        for name, work in (("loss with backward", train), ("decode", decode)):
            seconds = best_of(3, partial(work, ours), partial(work, peer))
            row(f"CRF layer, {name}, {tags} tags, batch {size}", seconds[0], "pytorch-crf", seconds[1])


def bigru(data):
    """The peer has the same embeddings, character encoder, batches, dropout and fused AdamW."""
    import numpy as np
    import torch
    from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
    from torchcrf import CRF

    from seqloom.models.neural import training
    from seqloom.models.neural.tagger import Architecture, Labelling, TaggerNetwork
    from seqloom.predictors.tagging.encoder import Encoder, input_templates
    from seqloom.predictors.tagging.features import Features
    from seqloom.predictors.tagging.templates import Templates
    from seqloom.settings.taggers import BigruCrfSettings

    gold, sizes = read_gold(data("ud-english-ewt/en_ewt-ud-train.conllu")), BigruCrfSettings()
    encoder, counts = Encoder.learn(Features(Templates(input_templates(gold, []))), gold, [])
    course = Labelling(encoder.encode(gold), gold.labels.ids, 2 / (2 + counts), 512, None)
    tags = len(gold.labels.values)
    shape = Architecture(
        len(counts), encoder.characters, tags, sizes.word_size, sizes.character_size, sizes.hidden, 1, sizes.dropout
    )
    ours, front = (TaggerNetwork(shape, np.ones((tags + 1, tags + 1), bool)) for _ in range(2))
    gru = torch.nn.GRU(sizes.word_size + sizes.character_size, sizes.hidden, bidirectional=True)
    crf = CRF(tags)
    front.layers, front.crf = gru, crf
    optimizer = torch.optim.AdamW(front.parameters(), fused=True)
    drop = torch.nn.Dropout(sizes.dropout)

    def peer_epoch(low_precision):
        for grid in course.batches(np.random.default_rng(0), "cpu"):
            resident, labels, _ = course.resident
            tokens, mask = grid.flatten().clamp_min(0), grid >= 0
            values, lengths = drop(front.embed(resident, tokens, resident.attributes[tokens])), mask.sum(0)
            values = values.unflatten(0, grid.shape)
            with torch.autocast("cpu", enabled=low_precision):
                states = pad_packed_sequence(gru(pack_padded_sequence(values, lengths, enforce_sorted=False))[0])[0]
            loss = -crf(front.output(drop(states.float())), labels[grid].long(), mask)
            optimizer.zero_grad()
            (loss / lengths.sum()).backward()
            torch.nn.utils.clip_grad_norm_(front.parameters(), 1.0, foreach=True)
            optimizer.step()

    ours_epoch = partial(training.train, ours, course, training.Schedule(1, sizes.learning_rate))
    own, *theirs = best_of(2, ours_epoch, partial(peer_epoch, False), partial(peer_epoch, True))
    row("A BiGRU-CRF epoch", own, "nn.GRU with pytorch-crf", min(theirs), "the peer's better of float32 and bfloat16")


def reading(data):
    import conllu
    import polars as pl

    from seqloom.corpus.layouts import settle
    from seqloom.corpus.reading import read_sentences
    from seqloom.settings.data import Reading

    path = data("ud-english-ewt/en_ewt-ud-train.conllu")

    unparsed = dict.fromkeys(("xpos", "feats", "head", "deps", "misc"), lambda line, place: line[place])

    def peer(parsers=unparsed):
        """Told to leave alone the columns that are not needed."""
        with path.open(encoding="utf-8") as stream:
            rows = conllu.parse_incr(stream, field_parsers=parsers)
            return [[(word["form"], word["upos"]) for word in row if isinstance(word["id"], int)] for row in rows]

    def ours():
        return pl.concat(read_sentences(path, settle([path], Reading())))

    assert [[word for word, _ in own] for own in peer()] == ours()["tokens"].to_list()
    own, *theirs = best_of(7, ours, peer, partial(peer, None))
    row("Reading CoNLL-U words and tags", own, "conllu", theirs[0], f"{theirs[1] / own:.1f}x with its default parsers")


if __name__ == "__main__":
    main(__doc__, {"crf": crf, "hmm": hmm, "layer": layer, "bigru": bigru, "reading": reading})
