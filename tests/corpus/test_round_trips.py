"""What is written can be read back, in every format. What is garbled gives a result or our own error."""

import csv
import io
import json
import random

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import seqloom
from seqloom.corpus import writers

AWKWARD = [
    "#",
    "#a",
    "NA",
    "null",
    "007",
    "1e5",
    '"',
    "'",
    "_",
    "/",
    "1/2",
    ",",
    ";",
    "\\",
    "[",
    "]",
    "中",
    "İ",
    "😀",
    "a\xa0b",
    "a\u2028b",
    "text",
]
TOKEN = st.sampled_from(AWKWARD) | st.text(st.characters(categories="LNPS"), min_size=1, max_size=4)
SENTENCES = st.lists(
    st.lists(st.tuples(TOKEN, st.sampled_from(["O", "B-X", "PRP$", ","])), min_size=1, max_size=4),
    min_size=1,
    max_size=4,
)


def delimited(rows, separator):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    return text.getvalue().encode()


def own_writer(kind):
    def write(rows):
        written = (
            writers.Sentence(tokens, tags, "x" * len(tokens), [(n, n + 1) for n in range(len(tokens))])
            for tokens, tags in rows
        )
        return "".join(writers.WRITERS[kind](own, 3) for own in written).encode()

    return write


def parquet(frame):
    frame.write_parquet(stream := io.BytesIO())
    return stream.getvalue()


def token_rows(rows):
    return [
        ["sentence_id", "word", "tag"],
        *([n, *pair] for n, row in enumerate(rows) for pair in zip(*row, strict=True)),
    ]


WRITERS = {
    **{kind: own_writer(kind) for kind in ("conll", "conllu", "slash")},
    "jsonl": lambda rows: "".join(
        json.dumps({"tokens": a, "tags": b}, ensure_ascii=False) + "\n" for a, b in rows
    ).encode(),
    "parquet": lambda rows: parquet(pl.DataFrame(rows, ["tokens", "tags"], orient="row")),
    "parquet rows": lambda rows: parquet(pl.DataFrame(token_rows(rows)[1:], token_rows(rows)[0], orient="row")),
    "csv lists": lambda rows: delimited([["tokens", "tags"], *rows], ","),
    "csv rows": lambda rows: delimited(token_rows(rows), ","),
    "csv semicolons": lambda rows: delimited(token_rows(rows), ";"),
    "tsv rows": lambda rows: delimited(token_rows(rows), "\t"),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("written") / "corpus"


@pytest.mark.parametrize("kind", WRITERS)
@given(sentences=SENTENCES)
def test_labelled_sentences(read, path, kind, sentences):
    rows = [tuple(map(list, zip(*own, strict=True))) for own in sentences]
    path.write_bytes(WRITERS[kind](rows))
    columns = {"text_column": "1", "label_column": "2"} if kind == "conll" else {}
    assert read(path, format=kind.split()[0], **columns) == rows


@pytest.mark.parametrize("kind", ["text", "segmented", "jsonl", "parquet", "csv", "tsv"])
@given(sentences=st.lists(st.lists(TOKEN, min_size=1, max_size=4), min_size=1, max_size=4))
def test_lines_of_text(read, path, kind, sentences):
    texts, table = (
        [*map(" ".join, sentences)],
        pl.DataFrame({"id": range(len(sentences)), "text": [*map(" ".join, sentences)]}),
    )
    written = {
        "text": "\n".join(texts).encode(),
        "segmented": own_writer("segmented")([(own, own) for own in sentences]),
        "jsonl": table.write_ndjson().encode(),
        "parquet": parquet(table),
    }
    path.write_bytes(written.get(kind) or delimited([table.columns, *table.rows()], "," if kind == "csv" else "\t"))
    assert read(path, format=kind.replace("segmented", "text")) == texts


@given(sentences=SENTENCES)
def test_spans(read, path, sentences):
    records = []
    for row in sentences:
        text, spans = "", []
        for token, tag in row:
            spans += [[len(text), len(text) + len(token), tag]] * (tag != "O")
            text += token + " " * (tag == ",")
        records.append({"text": text, "spans": spans})
    path.write_text("".join(json.dumps(own) + "\n" for own in records))
    for record, (tokens, labels) in zip(records, read(path, format="jsonl", label_column="spans"), strict=True):
        found = "".join(
            f"|{label[2:]}:" * (label[0] == "B") + token
            for token, label in zip(tokens, labels, strict=True)
            if label != "O"
        )
        assert found == "".join(
            f"|{tag}:{''.join(record['text'][start:end].split())}" for start, end, tag in record["spans"]
        )


def garbled(data, rng):
    pieces = [
        b"\t",
        b" ",
        b"\n",
        b"\n\n",
        b"#",
        b"/",
        b"\\",
        b"-",
        b"_",
        b'"',
        b",",
        b"[",
        b"]",
        b"1",
        b"nan",
        b"\xff",
        b"\0",
        b"\r",
        b"9" * 30,
    ]
    for _ in range(rng.randrange(1, 5)):
        at, size = rng.randrange(len(data) + 1), rng.choice([0, 1, 1, 3, 20, 300])
        data = (
            data[:at]
            + rng.choice([b"", rng.choice(pieces), data[rng.randrange(len(data) + 1) :][:20]])
            + data[at + size :]
        )
    return data


@pytest.mark.parametrize("kind", [*WRITERS, "spans", "arpa"])
def test_garbled_files_give_a_result_or_our_own_error(path, toy, kind, rounds=40):
    rng, outcomes = random.Random(kind), set()
    path = path.with_suffix({"slash": ".txt", "spans": ".jsonl"}.get(kind, "." + kind.split()[0]))
    if kind == "arpa":
        seqloom.KneserNey.fit(toy.lines[:2], order=3).save(path)
    elif kind == "spans":
        path.write_text('{"text": "Oslo wins", "spans": [{"start": 0, "end": 4, "label": "L"}, [5, 9, "V"]]}\n' * 3)
    else:
        path.write_bytes(WRITERS[kind](list(zip(toy.words, toy.entities, strict=True))[:3]))
    whole = path.read_bytes()
    for data in [whole, *(garbled(whole, rng) for _ in range(rounds))]:
        path.write_bytes(data)
        try:
            seqloom.load(path).score(["the dog saw"]) if kind == "arpa" else seqloom.inspect(path)
            outcomes.add("read")
        except seqloom.InputError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
