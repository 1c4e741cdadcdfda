"""What users wait for: every command and its Python call, for every model, on an input and on ten times as much.

A command is a new process, and its memory is that of all its processes. A Python call is timed after a first one.
Networks train for one epoch. The KenLM rows need `lmplz` and `build_binary` on PATH.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path

from tagger_speed import WINDOW_TEMPLATES, peer_features, read_rows
from timing import best_of, main, watched

import seqloom
from seqloom.predictors.registry import MODELS
from seqloom.tasks import NO_TELEMETRY

HEADER = """| Work | Command | Growth | Memory | Python call | Peer | Peer / seqloom |
|---|---|---|---|---|---|---|"""
SEQLOOM, PEER = (
    [sys.executable, "-P", "-m", "seqloom"],
    [sys.executable, Path(__file__).with_name("peers.py").resolve()],
)
READING = {"tag": {"feature_columns": "2"}}


def both(values, unit="s"):
    return ", ".join(f"{own:.3g}" if own < 100 else f"{own:.0f}" for own in values) + f" {unit}" if values else ""


def row(work, runs, calls=(), peer="", theirs=()):
    """`runs` are seconds and MB, for each size."""
    seconds, memory = zip(*runs, strict=True) if runs else ((), ())
    growth = f"{seconds[1] / seconds[0]:.1f}x" if len(seconds) == 2 else ""
    ratios = ", ".join(f"{other / own:.2f}x" for own, other in zip(seconds or calls, theirs, strict=False))
    cells = work, both(seconds), growth, both(memory, "MB"), both(calls), theirs and f"{peer}: {both(theirs)}", ratios
    print("|", " | ".join(cell or "" for cell in cells), "|", flush=True)


def run(*words, program=SEQLOOM, **options):
    return watched(*program, *words, stdout=subprocess.DEVNULL, **options)[1:]


def seconds_of(call, *arguments, **named):
    started = time.perf_counter()
    call(*arguments, **named)
    return time.perf_counter() - started


def measure(work, inputs, command, call, peer="", theirs=None):
    """`command` and `theirs` give the words for an input. The first call also compiles any kernels."""
    call(inputs[0])
    calls = [seconds_of(call, own) for own in inputs]
    others = theirs and [run(*theirs(own), program=[])[0] for own in inputs]
    row(work, [run(*command(own)) for own in inputs], calls, peer, others or ())


@cache
def inputs(data, task, share=1):
    """A tenth of the task's corpus and the whole, or that share of both. Above 1, the corpus repeats."""
    os.environ.update(NO_TELEMETRY, SEQLOOM_HOME=str(data.scratch / "home"))
    name, end = {
        "lm": ("wikitext-2/wiki.train.tokens", "\n"),
        "tag": ("conll2000/train.txt", "\n\n"),
        "segment": ("sighan2005-pku/pku_test_gold.utf8", "\n"),
        "forecast": ("melbourne-temperatures/daily-min-temperatures.csv", "\n"),
    }[task]
    records = [own for own in data(name).read_text().replace("<unk>", "UNK").split(end) if own.strip()]
    records = [own.split(",")[1] for own in records[1:]] if task == "forecast" else records
    records = (records * max(int(share), 1))[: int(len(records) * share)]
    paths = [data.scratch / f"{task}-{share}-{size}.txt" for size in ("small", "large")]
    for path, count in zip(paths, (len(records) // 10, len(records)), strict=True):
        path.write_text("".join(own + end for own in records[:count]))
    return paths


def every_model(*tasks):
    """With the share of the corpus that it gets."""
    for task in tasks or ("lm", "tag", "segment", "forecast"):
        for name, entry in MODELS.items():
            if task in entry.tasks and (task != "segment" or name == "crf"):
                yield task, name, 0.1 if task == "lm" and (entry.is_neural or name == "mix") else 1


def settings_of(task, name):
    names = ["kneser-ney", "gru", "mix"] if name == "mix" else [name]
    one_epoch = {own: {"epochs": 1} for own in names if MODELS[own].is_neural}
    return {"task": task, "models": names, **one_epoch, **READING.get(task, {})}


@cache
def trained(data, task, name, share):
    return seqloom.train(inputs(data, task, share)[1], name=task, **settings_of(task, name)).models[name].path


@cache
def peer_model(data, task):
    out, text = data.scratch / f"peer-{task}", inputs(data, task, 1)[1]
    run(*peer_training(task, text, out), program=[])
    return out


def peer_training(task, text, out):
    if task == "tag":
        return *PEER, "crfsuite_train", text, out
    return (
        "sh",
        "-c",
        'lmplz -o 5 -S 1G -T "$2" --text "$1" --arpa "$2.arpa" && build_binary "$2.arpa" "$2"',
        "-",
        text,
        out,
    )


def start(data):
    (line := data.scratch / "line.txt").write_text("The company said it expects a loss , but not this year .\n")
    words_only = seqloom.train(inputs(data, "tag", 1)[1], models="hmm,maxent,crf").models
    works = {"`--help`": ["--help"]} | {
        f"`tag` one line, {name}": ["tag", own.path, line] for name, own in words_only.items()
    }
    works |= {
        f"`score` one line, {own}": ["score", trained(data, "lm", own, 1), line] for own in ("laplace", "kneser-ney")
    }
    works["`score` one line, lm@champion"] = ["score", "lm@champion", line]
    for work, words in works.items():
        turns = [(run(*words), run("-c", "import torch", program=[sys.executable])) for _ in range(4)]
        ours, theirs = map(min, zip(*turns, strict=True))
        row(work, [ours], (), "`import torch`", theirs[:1])


def sentence(data):
    """A call for each sentence of held-out text. Times are for a million calls, so they read as microseconds."""
    import kenlm
    import pycrfsuite

    def compare(work, ours, sentences, peer, theirs):
        works = (
            partial(lambda call: [call(own) for own in sentences], call) for call in (lambda own: ours([own]), theirs)
        )
        own, other = (1e6 * seconds / len(sentences) for seconds in best_of(9, *works))
        row(f"A million sentences one by one, {work}", (), [own], peer, [other])

    (tagger := pycrfsuite.Tagger()).open(str(peer_model(data, "tag")))
    tokens = [[tuple(token[:2]) for token in own] for own in read_rows(data("conll2000/test.txt"))]
    same = seqloom.train(inputs(data, "tag", 1)[1], **settings_of("tag", "crf"), crf={"templates": WINDOW_TEMPLATES})
    paths = {name: trained(data, "tag", name, 1) for name in ("hmm", "crf")} | {
        "crf with the peer's features": same.models["crf"].path
    }
    for name, path in paths.items():
        compare(name, seqloom.load(path).tag, tokens, "python-crfsuite", lambda own: tagger.tag(peer_features(own)))
    lines = data("ptb/ptb.test.txt").read_text().replace("<unk>", "UNK").splitlines()
    peer = kenlm.Model(str(peer_model(data, "lm")))
    compare("kneser-ney", seqloom.load(trained(data, "lm", "kneser-ney", 1)).score, lines, "kenlm", peer.score)


def cached(data):
    """Each side starts its own Prefect server, on a database that exists."""
    words = "train", inputs(data, "tag", 1)[0], "--models=hmm,crf"
    peer = {"PREFECT_HOME": str(data.scratch / "prefect"), "MLFLOW_TRACKING_URI": f"sqlite:///{data.scratch}/mlflow.db"}
    peer |= {"PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "120"}
    turns = [(run(*words), run("empty_flow", program=PEER, env=os.environ | peer, cwd=data.scratch)) for _ in range(4)]
    ours, theirs = map(min, zip(*turns[1:], strict=True))
    call = best_of(3, partial(seqloom.train, words[1], models="hmm,crf"))
    row("`train`, all cached", [ours], call, "An empty flow with one MLflow run", theirs[:1])


def train(data):
    for task, name, share in every_model():
        (config := data.scratch / "config.yaml").write_text(json.dumps(settings_of(task, name) | {"force": True}))
        peer = {("lm", "kneser-ney"): "KenLM", ("tag", "crf"): "CRFsuite"}.get((task, name))
        measure(
            f"`train` {task} {name}",
            inputs(data, task, share),
            lambda own, config=config: ["train", own, "--config", config],
            partial(seqloom.train, config=config),
            peer,
            peer and partial(peer_training, task, out=data.scratch / "peer"),
        )


def apply(data):
    for task, name, share in every_model():
        _apply(
            data,
            task,
            name,
            trained(data, task, name, share),
            4 if task == "tag" and not MODELS[name].is_neural else share,
        )


def _apply(data, task, name, path, share):
    model, texts, out = seqloom.load(path), inputs(data, task, share), data.scratch / "out"

    def lines(text):
        return text.read_text().splitlines()

    def fresh():
        shutil.rmtree(out, ignore_errors=True)
        return out

    def timed(verb, call, *options, peer="", theirs=None):
        measure(f"`{verb}` {task} {name}", texts, lambda own: [verb, path, own, *options], call, peer, theirs)

    timed("evaluate", partial(seqloom.evaluate, model))
    if task == "forecast":
        timed("forecast", lambda own: model.forecast([*map(float, lines(own))], 64), "--steps=64")
    elif task == "segment":
        timed("tag", lambda own: model.tag(lines(own)), "--to=segmented")
    elif task == "tag":
        tokens = {own: [[tuple(token[:2]) for token in rows] for rows in read_rows(own)] for own in texts}
        theirs = name == "crf" and (lambda own: [*PEER, "crfsuite_tag", peer_model(data, task), own])
        timed("tag", lambda own: model.tag(tokens[own]), "--to=conll", peer="python-crfsuite", theirs=theirs)
    else:
        theirs = name == "kneser-ney" and (lambda own: [*PEER, "kenlm_score", peer_model(data, task), own])
        timed("score", lambda own: model.score(lines(own)), peer="kenlm", theirs=theirs)
        filtering = (
            (lambda own: ["filter", path, own, "--out", fresh()]),
            lambda own: seqloom.filter(path, own, fresh()),
        )
        measure(f"`filter` {task} {name}", texts, *filtering)
        measure(
            f"`generate` {task} {name}",
            [1],
            lambda own: ["generate", path, "--seed=1"],
            lambda own: model.generate(seed=1),
        )
    measure(f"`export` {task} {name}", [path], lambda own: ["export", own, fresh()], lambda own: model.save(fresh()))


def others(data):
    for task in ("lm", "tag", "forecast"):
        measure(f"`inspect` {task}", inputs(data, task, 1), lambda own: ["inspect", own], seqloom.inspect)
    texts, arpa = inputs(data, "lm", 1), data.scratch / "out.arpa"
    paths = [seqloom.train(own, models="kneser-ney", name="lm").models["kneser-ney"].path for own in texts]
    measure("`export` to ARPA", paths, lambda own: ["export", own, arpa], lambda own: seqloom.load(own).save(arpa))
    other, dev = data.scratch / "other", data("wikitext-2/wiki.valid.tokens")
    seqloom.KneserNey.fit(data("timemachine/timemachine.txt"), tokenizer="whitespace").save(other)
    measure(
        "`mix` and prune to ARPA",
        paths,
        lambda own: ["mix", own, other, "--dev", dev, "--out", arpa, "--max-ngrams=200000"],
        lambda own: seqloom.mix([own, other], arpa, dev=dev, max_ngrams=200_000),
    )
    measure("`promote`", [1], lambda own: ["promote", "lm", own], partial(seqloom.promote, "lm"))
    measure("`clean`", [1], lambda own: ["clean", "--dry-run"], lambda own: seqloom.clean(dry_run=True))


if __name__ == "__main__":
    main(__doc__, {own.__name__: own for own in (start, sentence, cached, train, apply, others)}, HEADER)
