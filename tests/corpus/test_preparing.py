import re
import unicodedata
import zlib
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqloom.corpus import counts, splits
from seqloom.corpus.schemes import TagSet, ill_formed, read_spans
from seqloom.corpus.sentences import Column
from seqloom.corpus.vocabulary import Vocabulary
from seqloom.models import chain
from seqloom.predictors.language.word_index import WordIndex
from seqloom.settings.data import VocabularySettings

SHARDS = st.lists(st.lists(st.lists(st.integers(0, 2), max_size=4), min_size=1, max_size=3), min_size=1, max_size=4)


@given(SHARDS, st.sampled_from(["sentence", "stream"]), st.sampled_from([3, 33]))
def test_merged_shard_counts_equal_a_plain_count(shards, context, order):
    """N-grams of the higher order do not fit one number."""
    shards = [[[*sentence] * (1 if order == 3 else 10) for sentence in shard] for shard in shards]
    types = (pl.Series([*"abc"]) for _ in shards)
    lists = (pl.Series(own, dtype=pl.List(pl.Int32)) for own in shards)
    merged = counts.merge(
        counts.count_ngrams(own.explode().to_numpy(), own.list.len().to_numpy(), next(types), order, context)
        for own in lists
    )
    texts = ["".join("abc"[n] for n in sentence) for shard in shards for sentence in shard]
    for size, table in enumerate(map(merged.spelt, merged.tables), 1):
        plain = Counter(
            text[at : at + size]
            for text in (["".join(texts)] if context == "stream" else texts)
            for at in range(len(text) - size + 1)
        )
        assert {"".join(row[:-1]): row[-1] for row in table.rows()} == plain


def test_vocabulary_ranks_by_frequency_and_applies_its_limits():
    table = pl.DataFrame({"token": ["b", "c", "a", "d", "<unk>", "</s>", "c"], "count": [2, 2, 2, 1, 5, 1, 1]})
    assert Vocabulary.build(table, 3, VocabularySettings()).tokens == ["<unk>", "</s>", "c", "a", "b", "d"]
    assert Vocabulary.build(table, 3, VocabularySettings(min_count=2)).tokens[2:] == ["c", "a", "b"]
    capped = Vocabulary.build(table, 3, VocabularySettings(max_size=1))
    assert capped.table.rows() == [("<unk>", 11), ("</s>", 3), ("c", 3)]
    assert WordIndex(capped).ids_of(["c", "a", "</s>", "<s>", "c\0", ""]).tolist() == [2, 0, 0, 0, 0, 0]


def test_a_split_depends_on_the_bare_text_alone():
    text = pl.Series([f"sentence number {n}" for n in range(5000)])
    wide, narrow = (splits.assign(text, splits.Holdout(share, share))["split"] for share in (0.1, 0.05))
    assert 400 < (wide == "dev").sum() < 600 and 400 < (wide == "test").sum() < 600
    assert (narrow.filter(wide == "train") == "train").all()
    assert splits.assign(text.str.to_uppercase().str.replace(" ", "  ")[::-1], splits.Holdout(0.1, 0.1))["split"][
        ::-1
    ].equals(wide)


def test_the_split_hash_never_changes():
    assert splits.text_keys(pl.Series(["The dog barks."])).to_list() == [326935378837673744]


@given(st.lists(st.text("aAΣİé ．\u0301\t\n\x1c\x85\xa0\u2028中"), min_size=1))
def test_the_split_hash_sees_only_the_bare_text(lines):
    bare = [re.sub("[ \t\n\x85\u2028]", "", unicodedata.normalize("NFKC", line).lower()).encode() for line in lines]
    keys = splits.text_keys(pl.Series(lines)).to_list()
    for key, own in zip(keys, bare, strict=True):
        mixed = zlib.crc32(own) << 32 | zlib.adler32(own)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            mixed = (mixed ^ mixed >> shift) * factor % 2**64
        assert key == mixed


def test_running_text_is_held_out_in_blocks():
    split = splits.assign(
        pl.Series([f"line {n} of a running text" for n in range(50_000)]), splits.Holdout(0.1, 0.1, True)
    )["split"]
    assert set(split) == {"train", "dev", "test"}
    assert (split != split.shift()).sum() < 500


SCHEMES = {
    "IOB1": "I-A I-A I-A B-A O I-B",
    "IOB2": "B-A I-A I-A B-A O B-B",
    "BIOES": "B-A I-A E-A S-A O S-B",
    "BILOU": "B-A I-A L-A U-A O U-B",
    "BMES": "B-A M-A E-A S-A O S-B",
}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_scheme_is_recognised_and_never_broken(scheme):
    labels, offsets = Column.of(SCHEMES[scheme].split()), np.array([0, 6])
    tagset, spans = TagSet.learn(labels, offsets), read_spans(labels, offsets)
    assert tagset.scheme == scheme
    assert [*zip(spans.starts, spans.ends, spans.types.strings(), strict=True)] == [
        (0, 3, "A"),
        (3, 4, "A"),
        (5, 6, "B"),
    ]
    assert tagset.decode(tagset.encode(labels, offsets)).strings() == labels.strings()
    offsets, noise = np.arange(0, 3001, 6), np.random.default_rng(0).normal(size=(3000, len(tagset)))
    states, _ = chain.best_paths(chain.Scores(noise, offsets, tagset.barrier))
    assert tagset.encode(tagset.decode(states), offsets).tolist() == states.tolist()


def test_ill_formed_sentences_are_found():
    assert ill_formed(Column.of(["B-A", "I-A", "B-A", "O", "O", "I-A"]), np.array([0, 2, 4, 6])).tolist() == [2]
