import bz2
import gzip
import lzma

import polars as pl
import pytest

import seqloom
from seqloom.corpus import reading
from seqloom.corpus.sources import find_files, named_splits
from seqloom.corpus.tokenizers import guess_tokenizer
from seqloom.settings.data import Reading

CLEAN = "Oslo NNP B-LOC\nwins VBZ O\n\nIt PRP O\nrains VBZ O\n\n"
EXPECTED = [(["Oslo", "wins"], ["B-LOC", "O"]), (["It", "rains"], ["O", "O"])]


def read(path, block_bytes=1 << 20, **asked):
    frame = pl.concat(reading.read_sentences(path, reading.settle([path], Reading(**asked)), block_bytes))
    return frame.select("tokens", "labels").rows() if "tokens" in frame else frame["text"].to_list()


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
def test_a_column_file_reads_the_same_however_it_was_saved(file, text, block_bytes):
    assert read(file(text), block_bytes) == EXPECTED


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files(file, suffix, module):
    packed = module.compress(CLEAN.encode())
    assert read(file(packed, f"a.txt.{suffix}")) == EXPECTED
    with pytest.raises(seqloom.InputError, match="cannot be unpacked"):
        read(file(packed[:-9], f"b.txt.{suffix}"))


def test_tokens_stay_as_typed(file):
    tokens = ["#sale", "#", "NA", "null", "007", '"', "New York", "a\xa0b"]
    assert read(file("".join(f"{token}\tO\n" for token in tokens) + "x\tB-X\n"))[0][0] == [*tokens, "x"]


def test_conllu_reads_words_only(file):
    rest = "\t_" * 6
    text = f"# text = don't _\n1-2\tdon't\t_\t_{rest}\n1\tdo\t_\tAUX{rest}\n2\tn't\t_\tPART{rest}\n"
    text += f"2.1\tx\t_\tX{rest}\n3\t_\t_\tSYM{rest}\n"
    assert read(file(text)) == [(["do", "n't", "_"], ["AUX", "PART", "SYM"])]


def test_the_tag_follows_the_last_slash(file):
    text = "19980101-01-001-001/m  1/2/m  //w  [中央/n  电视台/n]nt\n"
    assert read(file(text)) == [(["1/2", "/", "中央", "电视台"], ["m", "w", "n", "n"])]


def test_only_line_feeds_and_returns_end_a_line(file):
    assert read(file("a\u2028b\x85c\x0cd\ne\n")) == ["a\u2028b\x85c\x0cd", "e"]


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_another_encoding_must_be_named(file, encoding):
    path = file("one\n中文\n".encode(encoding))
    with pytest.raises(seqloom.InputError, match=r"corpus.txt, line \d.*--encoding"):
        read(path)
    assert read(path, encoding=encoding) == ["one", "中文"]


def test_a_ragged_row_is_named(file):
    with pytest.raises(seqloom.InputError, match="line 7: expected 3 columns but found 2"):
        read(file(CLEAN + "Bergen B-LOC\n"))


def test_doubtful_labels_show_each_column(file):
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
