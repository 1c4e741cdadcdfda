"""The `gru` language model."""

from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor

from seqloom.corpus.vocabulary import END_ID, UNKNOWN_ID
from seqloom.models.kernels import Floats, Ints
from seqloom.models.neural.language_model import Architecture, NextToken, RecurrentNetwork
from seqloom.models.neural.shortlist import Shortlist, make_shortlist
from seqloom.models.neural.softmax import cluster_bounds
from seqloom.predictors import neural
from seqloom.predictors.base import Job
from seqloom.predictors.language.base import LanguageModel
from seqloom.predictors.saved import Bundle
from seqloom.settings.language_models import GruSettings

_TOKENS_TO_READ = 12_000_000  # by default, training reads about this many, in 1 to 30 epochs

State = tuple[int, Tensor | None]
"""The last class, which the network has yet to read, and its hidden state before that."""


class Gru(LanguageModel[GruSettings]):
    """A gated recurrent network with a two-level softmax."""

    name, settings_class = "gru", GruSettings

    def _learn(self, train: Ints, dev: Ints | None, job: Job) -> None:
        counts = np.bincount(train, minlength=len(self.vocabulary))
        self.shortlist = classes, log_shares = make_shortlist(counts, self.settings.shortlist, UNKNOWN_ID, END_ID)
        class_counts, settings = np.bincount(classes, counts), self.settings
        sized = _sized_to(len(train), len(class_counts))
        self.tuned = {key: value for key, value in sized.items() if getattr(settings, key) is None}
        chosen = settings.model_dump() | self.tuned
        architecture = Architecture(
            cluster_bounds(len(class_counts)),
            int(classes[END_ID]),
            self.recipe.context == "sentence",
            **{key: chosen[key] for key in ("hidden", "layers", "reset", "tied", "dropout", "weight_dropout")},
        )

        def build() -> RecurrentNetwork:
            network = RecurrentNetwork(architecture)
            network.softmax.start_from(torch.from_numpy(class_counts + 1))
            return network

        held_out, offset = (None, 0.0) if dev is None else (classes[dev], float(log_shares[dev].mean()))
        course = NextToken(classes[train], held_out, offset, settings.window, settings.batch_tokens, architecture)
        self.network, self.tuned["epochs"] = neural.train_network(build, course, settings, chosen["epochs"], job)

    def read(self, stream: Ints, state: State | None) -> tuple[Floats, State]:
        network, targets = self.network, self.shortlist.classes[stream]
        last, hidden = state or (network.architecture.end, None)
        inputs = np.concatenate([[last], targets[:-1]])
        # Whole sentences are independent, so they are read side by side. Anything else is one lane.
        independent = network.architecture.by_sentence and last == targets[-1] == network.architecture.end
        starts = network.lane_starts(inputs) if independent else np.zeros(1, np.int64)
        log_probs, hidden = network.score(inputs, targets, starts, None if independent else hidden)
        return log_probs + self.shortlist.log_shares[stream], (int(targets[-1]), None if independent else hidden)

    @torch.no_grad()
    def next_log_probs(self, state: State | None) -> Floats:
        last, hidden = state or (self.network.architecture.end, None)
        features, _ = self.network(torch.tensor([[last]]), hidden)
        by_class: Floats = self.network.softmax.distribution(features[0, 0]).numpy()
        return by_class[self.shortlist.classes] + self.shortlist.log_shares

    def _pack(self) -> Bundle:
        arrays = neural.weights_of(self.network) | self.shortlist._asdict()
        return Bundle({"architecture": asdict(self.network.architecture)}, arrays)

    def _unpack(self, bundle: Bundle) -> None:
        self.shortlist = Shortlist(bundle.arrays["classes"], bundle.arrays["log_shares"])
        architecture = Architecture(**bundle.facts["architecture"])
        self.network = neural.restore(lambda: RecurrentNetwork(architecture), bundle.arrays)


def _sized_to(tokens: int, classes: int) -> dict[str, float]:
    """Small corpora get a small network and many epochs. Dropout falls as the text per parameter grows."""
    hidden = 128 if tokens < 100_000 else 256
    parameters = hidden * (classes + 6 * hidden)
    dropout = float(np.clip(0.15 + 0.08 * np.log(parameters / tokens), 0.0, 0.5))
    return {"hidden": hidden, "dropout": round(dropout, 2), "epochs": int(np.clip(_TOKENS_TO_READ // tokens, 1, 30))}
