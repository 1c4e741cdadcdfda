import bz2
import gzip
import json
import lzma
import re
import textwrap

import polars as pl
import pytest

import seqloom
from seqloom.corpus.sources import find_files, named_splits
from seqloom.corpus.tokenizers import guess_tokenizer

CLEAN = "Oslo NNP B-LOC\nwins VBZ O\n\nIt PRP O\nrains VBZ O\n\n"
EXPECTED = [(["Oslo", "wins"], ["B-LOC", "O"]), (["It", "rains"], ["O", "O"])]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n\n", "\n \t\n\n\n"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "   ").replace("O\n", "O  \n"),
        "\ufeff" + CLEAN,
        "-DOCSTART- -X- O\n\n" + CLEAN,
        "-DOCSTART-\n" + CLEAN,
        "# sent_id = 4\n" + CLEAN,
        "1\tOslo\tB-LOC\t-\n2\twins\tO\t-\n\n1\tIt\tO\t-\n2\trains\tO\t-\n",
    ],
)
@pytest.mark.parametrize("block_bytes", [7, 1 << 20])
def test_a_column_file_reads_the_same_however_it_was_saved(read, file, text, block_bytes):
    assert read(file(text), block_bytes) == EXPECTED


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files(read, file, suffix, module):
    packed = module.compress(CLEAN.encode())
    assert read(file(packed, f"a.txt.{suffix}")) == EXPECTED
    with pytest.raises(seqloom.InputError, match="cannot be unpacked"):
        read(file(packed[:-9], f"b.txt.{suffix}"))


def test_tokens_stay_as_typed(read, file):
    tokens = ["#sale", "#", "NA", "null", "007", '"', "New York", "a\xa0b"]
    assert read(file("".join(f"{token}\tO\n" for token in tokens) + "x\tB-X\n"))[0][0] == [*tokens, "x"]


def test_conllu_reads_words_only(read, file):
    rest = "\t_" * 6
    text = f"# text = don't _\n1-2\tdon't\t_\t_{rest}\n1\tdo\t_\tAUX{rest}\n2\tn't\t_\tPART{rest}\n"
    text += f"2.1\tx\t_\tX{rest}\n3\t_\t_\tSYM{rest}\n"
    assert read(file(text)) == [(["do", "n't", "_"], ["AUX", "PART", "SYM"])]


def test_the_tag_follows_the_last_slash(read, file):
    text = "19980101-01-001-001/m  1/2/m  //w  [中央/n  电视台/n]nt\n"
    assert read(file(text)) == [(["1/2", "/", "中央", "电视台"], ["m", "w", "n", "n"])]


def test_only_line_feeds_and_returns_end_a_line(read, file):
    assert read(file("a\u2028b\x85c\x0cd\ne\n")) == ["a\u2028b\x85c\x0cd", "e"]


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_another_encoding_must_be_named(read, file, encoding):
    path = file("one\n中文\n".encode(encoding))
    with pytest.raises(seqloom.InputError, match=r"corpus.txt, line \d.*--encoding"):
        read(path)
    assert read(path, encoding=encoding) == ["one", "中文"]


def test_a_ragged_row_is_named(read, file):
    with pytest.raises(seqloom.InputError, match="line 7: expected 3 columns but found 2"):
        read(file(CLEAN + "Bergen B-LOC\n"))


def test_doubtful_labels_show_each_column(read, file):
    with pytest.raises(seqloom.InputError, match=r"(?s)--label-column.*2: N V.*3: 4 7"):
        read(file("dogs N 4\nbark V 7\n", "a.conll"))


def test_a_folder_skips_strays_and_names_its_splits(file, tmp_path):
    for name in ("x-train.txt", "x-dev.txt", "x-test.txt", "README.md", ".DS_Store"):
        file("a", name)
    files = find_files([str(tmp_path)])
    assert [path.name for path in files.skipped] == [".DS_Store", "README.md"]
    assert {path.stem: split for path, split in named_splits(files.found).items()} == {
        f"x-{own}": own for own in ("dev", "test", "train")
    }
    assert len(find_files([f"{tmp_path}/x-t*", f"{tmp_path}/x-test.txt"]).found) == 2


@pytest.mark.parametrize(
    ("line", "tokenizer"),
    [
        ("no , it was n't <unk>", "whitespace"),
        ("No, it wasn't.", "word"),
        ("话说天下大势，分久必合。", "char"),
        ("天下 大势 ， 分 久", "whitespace"),
    ],
)
def test_the_tokenizer_is_picked_from_the_text(line, tokenizer):
    assert guess_tokenizer(pl.Series([line])) == tokenizer


def test_hash_rows_are_tokens_unless_they_are_metadata(read, file):
    text = "# sent_id = 4\n# SYM\n#sale O\n\n#sale O\n# SYM\nx B-X\n"
    assert [tokens for tokens, _ in read(file(text, "a.conll"))] == [["#", "#sale"], ["#sale", "#", "x"]]


def test_latin_1_is_refused_at_its_line_and_zstd_is_read(read, file):
    import pyarrow

    path = file(b"one\ntwo\ncaf\xe9\n")
    with pytest.raises(seqloom.InputError, match=r"corpus.txt, line 3.*--encoding"):
        read(path)
    assert read(path, encoding="latin-1")[2] == "café"
    assert read(file(pyarrow.compress(CLEAN.encode(), "zstd", asbytes=True), "a.conll.zst")) == EXPECTED


@pytest.mark.parametrize(
    "sentences",
    [
        [
            "Mr. J. R. Smith paid $3.50, e.g. in cash.",
            '"Why?" he asked.',
            "So did I.",
            "See No. 5 (p. 3)!",
            "It's gone…",
        ],
        ["他说：“你好！”", "今天是3.5号吗？", "是的。", "好!", "（完。）"],
    ],
)
@pytest.mark.parametrize("block_bytes", [50, 1 << 20])
def test_paragraphs_become_sentences(read, file, sentences, block_bytes):
    gap = " " * sentences[0].isascii()
    paragraph = gap.join(sentences)
    lines = textwrap.wrap(paragraph, 30) if gap else re.findall(".{1,7}", paragraph)
    assert read(file(f"{paragraph}\nA title\n"), sentences="split") == [*sentences, "A title"]
    wrapped = "A title\n\n" + "\n".join(lines) + "\n   " + "\n".join(lines)
    assert read(file(wrapped), block_bytes, sentences="wrapped") == ["A title", *sentences, *sentences]
    documents = json.dumps({"text": "A title\n\n" + "\n".join(lines)}) + '\n{"text": "The end"}'
    assert read(file(documents, "a.jsonl"), sentences="wrapped") == ["A title", *sentences, "The end"]


def test_a_release_folder_is_read_for_its_labelled_files(toy, held_out, file, tmp_path):
    for name in ("README.md", "LICENSE.txt", "stats.xml", "eval.log", ".DS_Store", "x-ud-train.txt", "x-ud-dev.txt"):
        file("Not the corpus.\n", f"ud/{name}")
    (
        file(toy.conllu(), "ud/x-ud-train.conllu"),
        file(held_out.conllu(), "ud/x-ud-dev.conllu"),
        file(held_out.conllu(), "ud/x-ud-test.conllu"),
    )
    found = seqloom.inspect(tmp_path / "ud")
    assert [own["sentences"] for own in found["splits"].values()] == [400, 60, 60] and found["splits"]["test"][
        "overlap"
    ]["count"] == 60
    assert all(
        name in " ".join(found["notes"]) for name in ("stats.xml", ".DS_Store", "x-ud-train.txt", "x-ud-dev.txt")
    )


def test_every_line_is_used_or_counted(file):
    text = "-DOCSTART- O\n\n# sent_id = 1\nOslo B-LOC\nwins O\n\n\n" + "Oslo B-LOC\nwins O\n\n" * 20 + "Oslo LOC\n"
    found = seqloom.inspect(file(text), dev="none", test="none")
    assert found["skipped"] == {"blank": 23, "comment": 1, "document mark": 1}
    assert found["tokens"] + 25 == text.count("\n")
    assert (
        found["splits"]["train"]["ill_formed"]["places"][0].endswith("line 68")
        and "mark no span: LOC." in found["notes"][1]
    )
    text = seqloom.inspect(file("one\n\n42\n"), normalize={"letters_only": True})
    assert text["skipped"] == {"blank": 1, "without a token after normalization": 1}
