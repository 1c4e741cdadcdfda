"""The raw text behind gold tokens, and where each token lies in it."""

import re
from typing import NamedTuple

import numpy as np

from seqloom.corpus.sentences import Sentences
from seqloom.corpus.spacing import gaps_before, join_tokens
from seqloom.models.kernels import Ints
from seqloom.predictors.tagging.characters import squeezed

_WORD_END = re.compile(r"\w+|\S")
_MOST_WORDS = 5  # in one contraction


class Alignment(NamedTuple):
    """`sizes` counts each token's characters in the text, without white space.

    The words of a contraction, such as `del` for `de el`, share one stretch: the first has it all and the rest 0.
    """

    texts: list[str]
    sizes: Ints
    contractions: list[tuple[str, tuple[str, ...]]]


def align(sentences: Sentences) -> Alignment:
    """Sentences that come without a text, or with one that does not fit, get a likely one."""
    bare = sentences.words.mapped(squeezed)
    sizes = np.fromiter(map(len, bare.values), np.int64)[bare.ids]
    texts, contractions = join_tokens(sentences, gaps_before(sentences, natural=True)), []
    for row, (text, tokens) in enumerate(zip(sentences.texts or (), sentences.nested(bare.strings()), strict=False)):
        if text and squeezed(text) == "".join(tokens):
            texts[row] = text
        elif text and (fitted := _fit(text, tokens)):
            texts[row], sizes[sentences.offsets[row] : sentences.offsets[row + 1]] = text, fitted[0]
            contractions += fitted[1]
    return Alignment(texts, sizes, contractions)


def _fit(text: str, tokens: list[str]) -> tuple[list[int], list[tuple[str, tuple[str, ...]]]] | None:
    """Walks the text word by word. A word that the next tokens do not spell stands for two or more of them."""
    pieces = _WORD_END.findall(text)
    bare, ends = "".join(pieces), set(np.cumsum([len(piece) for piece in pieces]).tolist())

    def spelt(at: int, first: int) -> int:
        """How many tokens spell the text from `at` up to the end of a word; 0 if they do not."""
        for last in range(first, len(tokens)):
            if not bare.startswith(tokens[last], at):
                break
            if (at := at + len(tokens[last])) in ends:
                return last + 1 - first
        return 0

    sizes: list[int] = []
    contractions, at = [], 0
    while (first := len(sizes)) < len(tokens) and at < len(bare):
        if count := spelt(at, first):
            own = [len(token) for token in tokens[first : first + count]]
        else:
            end = next(end for end in range(at + 1, len(bare) + 1) if end in ends)
            fits = (
                n
                for n in (*range(2, _MOST_WORDS + 1), 1)
                if spelt(end, first + n) or (end, first + n) == (len(bare), len(tokens))
            )
            count = next(fits, 2)
            own = [end - at] + [0] * (count - 1)
            contractions.append((bare[at:end], tuple(tokens[first : first + count])))
        sizes, at = sizes + own, at + sum(own)
    return (sizes, contractions) if len(sizes) == len(tokens) and at == len(bare) == len(squeezed(text)) else None
