"""The stages from files to token shards, and a vocabulary."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from seqloom.corpus import reading, shards, splits
from seqloom.corpus.sentences import Sentences
from seqloom.corpus.vocabulary import Vocabulary
from seqloom.predictors import preparing, registry
from seqloom.predictors.base import Job
from seqloom.settings.errors import InputError
from seqloom.tasks.orchestration import stage
from seqloom.tasks.plan import Plan, Shard
from seqloom.tasks.run import Run
from seqloom.tasks.state.digests import content_digest
from seqloom.tasks.state.home import home_folder
from seqloom.tasks.state.store import Artifact, Facts, Store, digest_of

# Raise a stage's version when the same inputs and settings would give another artifact.
_VERSIONS = {"ingest": 3, "tokenize": 2, "vocabulary": 1}
_LONGEST_MEAN_WORD = 15  # characters; text whose "words" are longer has not been segmented
_EARLY_BYTES = 16 << 20
Blocks = tuple[Iterable[pl.DataFrame], Counter[str]]  # of sentences, and the lines that reading them skips
_early: dict[str, Blocks] = {}


class Part(NamedTuple):
    """A block of ingested sentences, and how to split it."""

    label: str
    shard: int  # its place in the plan
    ingested: Artifact
    file: str
    split: str
    holdout: splits.Holdout

    def read(self) -> pl.DataFrame:
        return pl.read_parquet(self.ingested.path / self.file, glob=False)


class Corpus:
    """Not a dataclass, or Prefect would draw an edge from each shard's tasks to every later one."""

    def __init__(self, parts: list[Part], tokenized: list[Artifact], sizes: dict[str, int], selects: bool) -> None:
        self.parts, self.shards = parts, tokenized  # a shard holds a part's tokens
        self.sizes = sizes  # tokens in each split
        self.selects = selects  # whether dev is large enough to choose by

    def holding(self, *wanted: str) -> list[Artifact]:
        return [shard for shard in self.shards if shard.facts.keys() & set(wanted)]

    def training_parts(self) -> tuple[list[Part], list[Artifact]]:
        return [
            part for part, shard in zip(self.parts, self.shards, strict=True) if "train" in shard.facts
        ], self.holding("train")

    def digest(self, *wanted: str) -> str:
        return digest_of([wanted, self.holding(*wanted)])

    def read(self, *wanted: str) -> Sentences:
        return shards.read_split([shard.path for shard in self.holding(*wanted)], *wanted)

    def stream(self, *wanted: str) -> shards.Split:
        tokens = sum(self.sizes.get(split, 0) for split in wanted)
        return shards.Split([shard.path for shard in self.holding(*wanted)], wanted, tokens)


@contextmanager
def read_early(plan: Plan) -> Iterator[None]:
    """Reads a small corpus while Prefect's server is still starting. `ingest` takes over the sentences, and reports
    any fault in them."""
    sizes = (source.path.stat().st_size for shard in plan.shards for source in shard.sources)
    store = Store(home_folder("artifacts"))
    with suppress(InputError, OSError):
        for shard in plan.shards if plan.recipe.task != "forecast" and sum(sizes) <= _EARLY_BYTES else ():
            if not store.has("ingest", _inputs_of(shard)):
                blocks, skipped = _read(shard)
                _early[digest_of(_inputs_of(shard))] = [*blocks], skipped
    try:
        yield
    finally:
        _early.clear()


def _inputs_of(shard: Shard) -> list[Any]:
    return [_VERSIONS["ingest"], [source[1:] for source in shard.sources]]


def _read(shard: Shard) -> Blocks:
    return reading.read_together([source[:2] for source in shard.sources], skipped := Counter[str]()), skipped


@stage("ingest {shard.label}")
def ingest(run: Run, shard: Shard) -> Artifact:
    def build(folder: Path) -> Facts:
        parts, sentences, characters = list[str](), 0, 0
        early = _early.pop(digest_of(_inputs_of(shard)), None)
        blocks, skipped = early or _read(shard)
        for block in blocks:
            parts.append(f"part{len(parts)}.parquet")
            block.write_parquet(folder / parts[-1], compression="lz4")
            sentences, characters = (
                sentences + len(block),
                characters + int(shards.plain_text(block).str.len_chars().sum()),
            )
        if changed := [path for path, _, digest in shard.sources if content_digest(path) != digest]:
            raise InputError.at(
                changed[0], None, "the file changed while it was being read. Run again when it is complete."
            )
        return {"parts": parts, "sentences": sentences, "characters": characters, "skipped": +skipped}

    return run.store.get("ingest", _inputs_of(shard), build)


def parts_of(run: Run, ingested: list[Artifact]) -> list[Part]:
    pairs = list(zip(run.plan.shards, ingested, strict=True))
    characters = sum(artifact.facts["characters"] for shard, artifact in pairs if shard.split == "train")
    holdout = run.plan.holdout(characters)
    if held_out := run.plan.held_out:
        share = max(holdout.dev, holdout.test)
        run.say(f"Holding out {100 * share:.3g}% of the source for {' and as much for '.join(held_out)}.")
    return [
        Part(shard.label, number, artifact, file, shard.split, holdout if shard.split == "train" else splits.Holdout())
        for number, (shard, artifact) in enumerate(pairs)
        for file in artifact.facts["parts"]
    ]


@stage("learn subwords of {run.plan.name}")
def learn_subwords(run: Run, parts: list[Part]) -> Artifact:
    """From the training split. It becomes the run's tokenizer."""

    def training_rows(part: Part) -> pl.DataFrame:
        rows = part.read()
        return rows.filter(splits.assign(shards.plain_text(rows), part.holdout)["split"] == "train")

    def build(folder: Path) -> Facts:
        job = Job(run.recipe, map(training_rows, own))
        registry.model_class("subwords", "lm").learn(job, run.config.subword).save(folder / "model")
        return {"digest": content_digest(folder / "model")}

    own = [part for part in parts if part.split == "train"]
    inputs = [registry.MODELS["subwords"].version, [(part.ingested, part.file, vars(part.holdout)) for part in own]]
    learnt = run.store.get("subwords", [inputs, run.recipe.normalize, run.config.subword], build)
    run.segmenter, run.plan.digests["tokenizer"] = registry.load(learnt.path / "model"), learnt.facts["digest"]
    return learnt


@stage("tokenize {part.label}")
def tokenize(run: Run, part: Part) -> Artifact:
    def build(folder: Path) -> Facts:
        sentences = part.read().with_row_index("row")
        rows, words = preparing.cut(sentences, run.recipe, run.segmenter and run.segmenter.segment)
        return shards.write_shard(folder, rows, words, part.split, part.holdout)

    # A tagger's tokens are stored as written.
    cutting = (
        [run.recipe.tokenizer, run.recipe.normalize, run.plan.digests.get("tokenizer")]
        if run.recipe.task == "lm"
        else None
    )
    inputs = [_VERSIONS["tokenize"], part.ingested, part.file, part.split, vars(part.holdout), run.recipe.task, cutting]
    return run.store.get("tokenize", inputs, build)


def gather(run: Run, parts: list[Part], tokenized: list[Artifact]) -> Corpus:
    tokens, sentences = (Counter[str]() for _ in range(2))
    for shard in tokenized:
        tokens.update({split: size["tokens"] for split, size in shard.facts.items()})
        sentences.update({split: size["sentences"] for split, size in shard.facts.items()})
    if not tokens["train"]:
        remedy = (
            "Add data, or train on all of it with --dev none --test none."
            if tokens.total()
            else "Check the files and the normalization."
        )
        raise InputError(f"No tokens are left to train on. {remedy}")
    sizes = {split: tokens[split] for split in splits.SPLITS if tokens[split]}
    run.say(
        "; ".join(f"{split}: {sentences[split]:,} sentences, {size:,} tokens" for split, size in sizes.items()) + "."
    )
    corpus = Corpus(parts, tokenized, sizes, tokens["dev"] >= max(run.config.split.min_dev_tokens, 1))
    if not corpus.selects:
        run.say("There is too little dev data to choose by, so settings stay fixed.")
    return corpus


@stage("vocabulary of {run.plan.name}")
def build_vocabulary(run: Run, corpus: Corpus) -> Artifact:
    def build(folder: Path) -> Facts:
        train = corpus.holding("train")
        types = pl.concat(shards.scan_types(shard.path) for shard in train)
        words = types.group_by("token").agg(pl.col("count").sum()).collect()
        if run.recipe.task == "segment":
            _check_segmented(words)
        sentences = sum(shard.facts["train"]["sentences"] for shard in train)
        vocabulary = Vocabulary.build(
            words, sentences, settings, preparing.closed_words(settings, run.recipe, run.segmenter)
        )
        vocabulary.table.write_parquet(folder / "vocabulary.parquet")
        return {"size": len(vocabulary)}

    settings = run.config.vocabulary
    inputs = [_VERSIONS["vocabulary"], corpus.digest("train"), settings.but(words=run.plan.digests.get("vocabulary"))]
    return run.store.get("vocabulary", inputs, build)


def _check_segmented(words: pl.DataFrame) -> None:
    mean = int((words["token"].str.len_chars() * words["count"]).sum()) / int(words["count"].sum())
    if mean == 1:
        raise InputError("Every word here is one character. For characters with B, M, E and S labels, use --task tag.")
    if mean > _LONGEST_MEAN_WORD:
        raise InputError(
            f"Words here are {mean:.0f} characters long on average. A segmenter learns from words separated by spaces."
        )
