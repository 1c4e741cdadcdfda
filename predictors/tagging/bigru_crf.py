"""The `bigru-crf` tagger."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from seqloom.corpus.sentences import Sentences
from seqloom.corpus.vectors import read_vectors
from seqloom.models import chain, devices
from seqloom.models.kernels import Floats
from seqloom.models.neural.tagger import Architecture, Labelling, TaggerNetwork
from seqloom.models.progress import silent
from seqloom.predictors import neural
from seqloom.predictors.base import Job
from seqloom.predictors.saved import Bundle
from seqloom.predictors.tagging.base import Tagger
from seqloom.predictors.tagging.crf import Crf
from seqloom.predictors.tagging.encoder import Encoder, input_templates
from seqloom.predictors.tagging.features import Features, are_characters
from seqloom.predictors.tagging.lesson import Lesson
from seqloom.predictors.tagging.templates import Templates
from seqloom.settings.taggers import BigruCrfSettings, FeatureSettings, LinearSettings

_TOKENS_TO_READ = 4_000_000  # by default, training reads about this many, in 3 to 25 epochs
_SPARSE_SHARES = (0.5, 0.4, 0.6, 0.3, 0.7, 0.0)  # of equals on dev the earlier wins; the first serves without dev


class BigruCrf(Tagger[BigruCrfSettings]):
    """A bidirectional GRU over word and character encoders, mixed with a sparse CRF where dev says that wins."""

    name, settings_class = "bigru-crf", BigruCrfSettings
    sparse: Crf | None = None
    shares: tuple[float, ...] = (1.0, 0.0)  # of the network's scores and of the sparse ones

    def _learn(self, lesson: Lesson, job: Job) -> None:
        settings, train = self.settings, lesson.train
        features = Features.plan(settings, train, self.recipe, None)
        self.notes += features.notes(train)
        features.templates = Templates(input_templates(train, [*features.columns(train.take(np.arange(1)))][1:]))
        words, vectors = self._pretrained()
        self.encoder, counts = Encoder.learn(features, train, words)
        architecture = Architecture(
            attributes=len(counts),
            characters=self.encoder.characters,
            tags=len(self.tagset),
            character_size=0 if are_characters(train) else settings.character_size,
            vectors=(len(vectors), vectors.shape[1]),
            **settings.model_dump(include={"word_size", "hidden", "layers", "dropout"}),
        )

        def build() -> TaggerNetwork:
            network = TaggerNetwork(architecture, self.tagset.allowed)
            network.pretrained.copy_(torch.from_numpy(vectors))
            return network

        hiding = settings.word_dropout / (settings.word_dropout + np.maximum(counts, 1))
        dev = (self.encoder.encode(lesson.dev), lesson.examine) if lesson.dev else None
        batch_tokens = settings.batch_tokens or min(
            max(512, 16 * train.tokens // len(train)), max(train.tokens // 16, 16)
        )
        course = Labelling(self.encoder.encode(train), lesson.gold, hiding, batch_tokens, dev, job.device == "triton")
        epochs = settings.epochs or int(np.clip(_TOKENS_TO_READ // train.tokens, 3, 25))
        self.network, self.tuned["epochs"] = neural.train_network(build, course, settings, epochs, job)
        self._mix(lesson, job)

    def _pretrained(self) -> tuple[list[str], Floats]:
        """Row 0 is for words without a vector. One scale for all brings any vectors to the size of the other inputs."""
        if not self.settings.vectors:
            return [], np.zeros((1, 0), np.float32)
        wanted = {*self.known_words, *map(str.lower, self.known_words)}
        words, vectors = read_vectors(Path(self.settings.vectors).expanduser(), self.settings.max_vectors, wanted)
        return words, np.concatenate([np.zeros_like(vectors[:1]), vectors / (2 * vectors.std() or 1)])

    def _blank_sparse(self) -> Crf:
        sparse = Crf(self.recipe, LinearSettings.parse(self.settings.subset(FeatureSettings)).but(sharpness=1.0))
        sparse.tagset, sparse.feature_count = self.tagset, self.feature_count
        return sparse

    def _mix(self, lesson: Lesson, job: Job) -> None:
        """The two are trained apart: trained together, the sparse features would leave the network little to learn."""
        settings, sparse = self.settings, self._blank_sparse()
        share = _SPARSE_SHARES[0] if settings.sparse is None else settings.sparse
        if share:
            sparse._learn(lesson, replace(job, report=silent))
        if lesson.dev:
            sides = [self.scores(lesson.dev), *([sparse.scores(lesson.dev)] if share else [])]
            if settings.sparse is None:
                share = max(_SPARSE_SHARES, key=lambda own: lesson.examine(self._mixed(sides, (1 - own, own)))[0])
            self.tuned["sharpness"] = settings.sharpness or lesson.calibration(self._mixed(sides, (1 - share, share)))
        factor, self.tuned["sparse"] = self.tuned.get("sharpness", settings.sharpness or 1.0), share
        self.shares = factor * (1 - share), factor * share
        if share:
            self.sparse, self.insights = sparse, sparse.insights

    def _mixed(self, sides: list[chain.Scores], shares: tuple[float, ...]) -> chain.Scores:
        emissions, transitions = np.zeros_like(sides[0].emissions), self.tagset.barrier.copy()
        for side, share in zip(sides, shares, strict=False):
            emissions += share * side.emissions
            transitions += share * np.where(self.tagset.allowed, side.transitions, 0)
        return chain.Scores(emissions, sides[0].offsets, transitions)

    def scores(self, units: Sentences) -> chain.Scores:
        sparse = [self.sparse.scores(units)] if self.sparse else []
        return self._mixed([self.network.scores(self.encoder.encode(units)), *sparse], self.shares)

    def use_device(self, device: str) -> None:
        super().use_device(device)
        devices.place(self.network, device)

    def _pack(self) -> Bundle:
        facts = {"architecture": asdict(self.network.architecture), "shares": self.shares}
        parts = {"sparse": self.sparse._pack()} if self.sparse else {}
        return self.encoder.to_bundle() | Bundle(facts, neural.weights_of(self.network), parts=parts)

    def _unpack(self, bundle: Bundle) -> None:
        self.encoder, self.shares = Encoder.from_bundle(bundle), tuple(bundle.facts["shares"])
        architecture = Architecture(**bundle.facts["architecture"])
        self.network = neural.restore(lambda: TaggerNetwork(architecture, self.tagset.allowed), bundle.arrays)
        if "sparse" in bundle.parts:
            self.sparse = self._blank_sparse()
            self.sparse._unpack(bundle.parts["sparse"])
