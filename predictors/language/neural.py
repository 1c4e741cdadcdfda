"""The `window`, `rnn` and `gru` language models."""

from dataclasses import asdict, replace
from typing import Any, TypeVar

import numpy as np
import torch

from seqloom.corpus.vocabulary import END_ID, UNKNOWN_ID
from seqloom.models import devices, paging
from seqloom.models.kernels import Floats, Ints
from seqloom.models.neural import cores, gradients
from seqloom.models.neural.language_model import Architecture, LanguageNetwork, NextToken
from seqloom.models.neural.shortlist import Shortlist, make_shortlist
from seqloom.models.neural.softmax import cluster_bounds
from seqloom.models.progress import Progress
from seqloom.predictors import neural
from seqloom.predictors.base import Job
from seqloom.predictors.language.base import LanguageModel
from seqloom.predictors.saved import Bundle
from seqloom.settings.networks import GruSettings, NetworkSettings, RnnSettings, WindowSettings

OwnSettings = TypeVar("OwnSettings", bound=NetworkSettings)
State = tuple[int, gradients.State | None]
"""The last class, which the network has yet to read, and its state before that."""


class NeuralLanguageModel(LanguageModel[OwnSettings]):
    def _learn(self, train: Ints, dev: Ints | None, job: Job) -> None:
        settings, train = self.settings, train[: self.settings.train_tokens]
        counts = np.zeros(len(self.vocabulary), np.int64)
        for piece in paging.pieces(train):
            counts += np.bincount(piece, minlength=len(counts))
        self.shortlist = classes, log_shares = make_shortlist(counts, settings.shortlist, UNKNOWN_ID, END_ID)
        class_counts = np.bincount(classes, counts)
        chosen = neural.choose(
            self,
            _sized_to(len(train), len(class_counts), settings.hidden, devices.pick_device(job.device).type == "cuda"),
        )
        core, by_sentence = neural.core_shape(self.name, chosen), self.recipe.context == "sentence"
        architecture = Architecture(
            core, cluster_bounds(len(class_counts)), int(classes[END_ID]), by_sentence, settings.tied
        )

        def build() -> LanguageNetwork:
            network = LanguageNetwork(architecture)
            network.softmax.start_from(torch.from_numpy(class_counts + 1))
            return network

        def report(step: Progress) -> bool | None:
            perplexity = {"train_perplexity": float(np.exp(step.metrics["train_loss"]))} if step.metrics else {}
            return job.report(replace(step, metrics=step.metrics | perplexity))

        shares = float(counts @ log_shares / len(train)), 0.0 if dev is None else float(log_shares[dev].mean())
        batching = chosen["steps"], chosen["batch_tokens"], settings.batching == "sequential"
        course = NextToken(
            train, None if dev is None else classes[dev], shares, architecture, *batching, classes=classes
        )
        self.network, self.tuned["epochs"] = neural.train_network(
            build, course, settings, chosen["epochs"], replace(job, report=report)
        )

    def read(self, stream: Ints, state: State | None) -> tuple[Floats, State]:
        network, targets = self.network, self.shortlist.classes[stream]
        last, hidden = state or (network.architecture.end, None)
        inputs = np.concatenate([[last], targets[:-1]])
        # Whole sentences are independent, so they are read side by side. Anything else is one lane.
        independent = network.architecture.by_sentence and last == targets[-1] == network.architecture.end
        starts = network.lane_starts(inputs) if independent else np.zeros(1, np.int64)
        log_probs, hidden = network.score(inputs, targets, starts, None if independent else hidden)
        return log_probs + self.shortlist.log_shares[stream], (int(targets[-1]), None if independent else hidden)

    def read_apart(self, stream: Ints, offsets: Ints) -> Floats:
        if self.recipe.context == "sentence":
            return super().read_apart(stream, offsets)
        targets = self.shortlist.classes[stream]
        log_probs, _ = self.network.score(np.roll(targets, 1), targets, offsets[:-1], None)
        return np.asarray(log_probs + self.shortlist.log_shares[stream])

    @torch.no_grad()
    def next_log_probs(self, state: State | None) -> Floats:
        last, hidden = state or (self.network.architecture.end, None)
        features, _ = self.network(torch.tensor([[last]], device=self.network.softmax.weight.device), hidden)
        by_class: Floats = self.network.softmax.distribution(features[0, 0]).cpu().numpy()
        return by_class[self.shortlist.classes] + self.shortlist.log_shares

    def use_device(self, device: str) -> None:
        super().use_device(device)
        devices.place(self.network, device)

    def _pack(self) -> Bundle:
        arrays = neural.weights_of(self.network) | self.shortlist._asdict()
        return Bundle({"architecture": asdict(self.network.architecture)}, arrays)

    def _unpack(self, bundle: Bundle) -> None:
        self.shortlist = Shortlist(bundle.arrays["classes"], bundle.arrays["log_shares"])
        saved = bundle.facts["architecture"]
        architecture = Architecture(**saved | {"core": cores.CoreShape(**saved["core"])})
        self.network = neural.restore(lambda: LanguageNetwork(architecture), bundle.arrays)


class Window(NeuralLanguageModel[WindowSettings]):
    """A feed-forward network over the last few tokens."""

    name, settings_class = "window", WindowSettings


class Rnn(NeuralLanguageModel[RnnSettings]):
    """A plain recurrent network."""

    name, settings_class = "rnn", RnnSettings


class Gru(NeuralLanguageModel[GruSettings]):
    """A gated recurrent network."""

    name, settings_class = "gru", GruSettings


def _sized_to(tokens: int, classes: int, hidden: int | None, on_gpu: bool) -> dict[str, Any]:
    """Small corpora get a small network and many epochs. Dropout falls as the text per parameter grows."""
    scale = 2 if on_gpu and tokens > 500_000 else 1
    hidden = hidden or (128 if tokens < 100_000 else 256 * scale)
    dropout = float(np.clip(0.15 + 0.08 * np.log(hidden * (classes + 6 * hidden) / tokens), 0.0, 0.5))
    sizes = {"hidden": hidden, "size": 4, "steps": 32, "batch_tokens": int(np.clip(tokens // 64, 32, 1024 * scale))}
    epochs = int(np.clip(12_000_000 * scale**2 // tokens, 1, 30))
    return {**sizes, "dropout": round(dropout, 2), "weight_dropout": round(dropout * 0.75, 2), "epochs": epochs}
