"""Mixes and prunes models that already exist."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from seqloom.corpus.lines import plain_suffix
from seqloom.predictors import files, registry
from seqloom.predictors.language.backoff import BackoffModel
from seqloom.predictors.language.mix import Mix
from seqloom.settings.data import Reading
from seqloom.settings.errors import InputError

_KEYS = ("perplexity", "bits_per_character", "tokens", "oov_rate")


def combine(
    paths: list[Path],
    out: Path,
    dev: list[str],
    reading: Reading,
    max_ngrams: int | None,
    weights: Sequence[float] | str | None,
    tokenizer: str | None,
) -> dict[str, Any]:
    """The scores that it returns are those of the written model, as it is read back."""
    if not paths or (len(paths) > 1 and not (dev or weights)):
        raise InputError("Mixing needs models, and --dev text to fit their weights on, or --weights.")
    if any(out.resolve() == path.expanduser().resolve() for path in paths):
        raise InputError.at(out, None, "this is one of the models to be read. Choose another --out.")
    models = [registry.load_for("lm", "be mixed or pruned", path, tokenizer) for path in paths]
    mixed = Mix.of(models)
    gold = files.read_gold(mixed, dev, reading) if dev else None
    made = mixed = Mix.of(models, gold, weights) if len(models) > 1 else models[0]  # type: ignore[arg-type]
    if max_ngrams or plain_suffix(out) == ".arpa":
        made = mixed.as_backoff().pruned(max_ngrams) if max_ngrams else mixed.as_backoff()
    made.save(out)

    def scores(model: Any) -> dict[str, Any]:
        found = model.evaluate(gold).scores if gold else {}
        return {key: found.get(key) for key in _KEYS} | {
            "ngrams": model.table.sizes if isinstance(model, BackoffModel) else None
        }

    shares = mixed.weights if len(models) > 1 else [1.0]
    parts = [
        {"path": str(path), "weight": share, **scores(model)}
        for path, share, model in zip(paths, shares, models, strict=True)
    ]
    if gold and len(models) > 1:
        for part, perplexity in zip(parts, mixed.perplexities(gold), strict=True):
            part["perplexity"] = perplexity
    return {"path": str(out), **scores(registry.load(out) if gold else made), "models": parts}
