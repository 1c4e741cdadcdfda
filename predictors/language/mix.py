"""The `mix` language model."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from seqloom.corpus.vocabulary import END_ID, UNKNOWN_ID, Vocabulary
from seqloom.models.kernels import Floats, Ints
from seqloom.models.ngrams import merging
from seqloom.predictors import registry
from seqloom.predictors.base import Job
from seqloom.predictors.language.backoff import Arpa
from seqloom.predictors.language.base import LanguageModel, State
from seqloom.predictors.language.text import Texts
from seqloom.predictors.saved import Bundle
from seqloom.settings.errors import InputError
from seqloom.settings.language_models import MixSettings

_RAREST = 1e-10


class Mix(LanguageModel[MixSettings]):
    """A weighted mean of other language models' probabilities, over the union of their vocabularies."""

    name, settings_class = "mix", MixSettings
    components: Sequence[LanguageModel[Any]]

    @classmethod
    def of(
        cls, models: Sequence[LanguageModel[Any]], dev: Texts | None = None, weights: Sequence[float] | None = None
    ) -> Self:
        """Weights that are not given are fitted on dev, or without dev are equal."""
        mix = cls._joining(models, MixSettings.parse({"weights": weights}))
        mix._weigh(None if dev is None else mix.stream_of(mix._prepare(dev)))
        return mix

    @classmethod
    def learn(cls, job: Job, settings: MixSettings) -> Self:
        mix = cls._joining(job.components, settings)
        mix._weigh(mix.stream_of(job.dev) if job.dev else None)
        return mix

    def _learn(self, train: Ints, dev: Ints | None, job: Job) -> None:
        raise InputError("A mix is made of trained models: Mix.of(models, dev).")

    @classmethod
    def _joining(cls, models: Sequence[Any], settings: MixSettings) -> Self:
        if not models or any(model.recipe.task != "lm" for model in models):
            raise InputError("A mix is made of trained language models: Mix.of(models, dev).")
        # A plain ARPA file does not say how its text was cut, so it is read as the other models read theirs.
        telling = [
            model for model in models if not (isinstance(model, Arpa) and model.recipe.tokenizer == "whitespace")
        ] or models
        leader = next((model for model in telling if model.recipe.tokenizer != "whitespace"), telling[0])
        differences = {
            "contexts": {model.recipe.context for model in models},
            "units (words and characters)": {model.recipe.tokenizer == "char" for model in telling},
            "subwords": {tuple(getattr(model.cutter, "pieces", ())) for model in telling},
            "normalization": {model.recipe.settled().normalize for model in telling},
        }
        if unlike := [name for name, values in differences.items() if len(values) > 1]:
            raise InputError(f"These models differ in their {unlike[0]}, so they cannot be mixed. Train them alike.")
        mix = cls(leader.recipe, settings)
        mix.components = models
        mix.cutter = leader.cutter
        tables = [model.vocabulary.table for model in models]
        mix.vocabulary = Vocabulary(pl.concat(tables).unique("token", keep="first", maintain_order=True))
        return mix

    def _weigh(self, dev: Ints | None) -> None:
        weights = np.array(self.settings.weights or [1.0] * len(self.components))
        if len(weights) != len(self.components):
            raise InputError(
                f"There are {len(self.components)} models to mix and {len(weights)} weights. Give one each."
            )
        if dev is not None and not self.settings.weights:
            if not len(dev):
                raise InputError("There is no dev text to fit the weights on.")
            weights = merging.fit_weights(self._read_each(dev, None)[0])
        self.tuned["weights"] = (weights / weights.sum()).tolist()
        self.notes.append(
            "Weights: "
            + ", ".join(f"{own.name} {weight:.3f}" for own, weight in zip(self.components, self.weights, strict=True))
            + "."
        )

    def perplexities(self, text: Texts) -> list[float]:
        """Each model's, over the mix's vocabulary, so that they compare with each other and with the mix's own."""
        log_probs, _ = self._read_each(self.stream_of(self._prepare(text)), None)
        return [*np.exp(-log_probs.mean(axis=1, dtype=np.float64)).tolist()]

    @property
    def weights(self) -> list[float]:
        return list(self.tuned["weights"])

    @cached_property
    def _mappings(self) -> list[merging.Mapping]:
        """A word's frequency is its highest under any model, and that of words unknown to all the lowest."""
        lookups, frequency = [], np.full(len(self.vocabulary) + 1, _RAREST)
        for model in self.components:
            ids = np.append(model.index.ids_of(self.vocabulary.tokens), model.vocabulary.start_id).astype(np.int32)
            ids[END_ID] = END_ID
            lookups.append(ids)
            frequency = np.maximum(frequency, np.append(model.word_shares(), 0)[ids] * (ids != UNKNOWN_ID))
        frequency[UNKNOWN_ID] = max(min(model.word_shares()[UNKNOWN_ID] for model in self.components), _RAREST)
        return [merging.Mapping.by_frequency(ids, frequency) for ids in lookups]

    def _each(self, state: State) -> "zip[tuple[LanguageModel[Any], merging.Mapping, State]]":
        return zip(self.components, self._mappings, state or [None] * len(self.components), strict=True)

    def _read_each(self, stream: Ints, state: State) -> tuple[Floats, State]:
        found = [(model.read(ids[stream], own), shares[stream]) for model, (ids, shares), own in self._each(state)]
        return np.stack([log_probs + shares for (log_probs, _), shares in found]), [own for (_, own), _ in found]

    def _mean(self, log_probs: Floats) -> Floats:
        top = log_probs.max(axis=0)
        return np.asarray(top + np.log(np.einsum("m,mt->t", self.weights, np.exp(log_probs - top))))

    def read(self, stream: Ints, state: State) -> tuple[Floats, State]:
        log_probs, state = self._read_each(stream, state)
        return self._mean(log_probs), state

    def read_apart(self, stream: Ints, offsets: Ints) -> Floats:
        each = [model.read_apart(ids[stream], offsets) + shares[stream] for model, (ids, shares), _ in self._each(None)]
        return self._mean(np.stack(each))

    def next_log_probs(self, state: State) -> Floats:
        return self._mean(
            np.stack(
                [model.next_log_probs(own)[ids[:-1]] + shares[:-1] for model, (ids, shares), own in self._each(state)]
            )
        )

    def use_device(self, device: str) -> None:
        for model in self.components:
            model.use_device(device)

    def limit_memory(self, size: int) -> None:
        for model in self.components:
            model.limit_memory(size // len(self.components))

    def as_backoff(self) -> Arpa:
        tables = [model.as_backoff().table for model in self.components]
        return Arpa.like(self, merging.merge(tables, self._mappings, self.weights, UNKNOWN_ID))

    def _pack(self) -> Bundle:
        return Bundle(parts={f"model{number}": model.to_bundle() for number, model in enumerate(self.components, 1)})

    def _unpack(self, bundle: Bundle) -> None:
        self.components = [registry.from_bundle(bundle.parts[f"model{n + 1}"]) for n in range(len(self.weights))]
