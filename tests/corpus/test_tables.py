import json

import polars as pl
import pytest

import seqloom

TOKENS = [["NA", "null", "007", "1e5", '"', "New York"], ["#", "it's", "a,b"]]
TAGS = [["O", "O", "B-N", "I-N", "O", "B-LOC"], ["O", "O", "B-N"]]
EXPECTED, NAMES = list(zip(TOKENS, TAGS, strict=True)), ["O", "B-N", "I-N", "B-LOC"]
ROWS = 'sentence_id,word,tag\n1,NA,O\n1,null,O\n1,007,B-N\n1,1e5,I-N\n1,"""",O\n1,New York,B-LOC\n'
ROWS += '2,#,O\n2,it\'s,O\n2,"a,b",B-N\n'
RAW_TSV = "".join("".join(f"{token}\t{tag}\n" for token, tag in zip(*row, strict=True)) + "\n" for row in EXPECTED)
TEXTS = ["The dog barks, and runs.", 'She said "no"; he left.', "NA"]
CSV = 'id,text\n1,"The dog barks, and runs."\n2,"She said ""no""; he left."\n3,NA\n'


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("a.csv", "\ufeff" + CSV.replace("\n", "\r\n").rstrip()),
        ("a.csv", "Reviews of March\n\n" + CSV.replace("id,text", "ID, Text ").replace("\n2", "\n,\n\n2")),
        ("a.csv", "Reviews of March,\nExported,today\n" + CSV),
        ("a.csv", 'sep=;\nid;text\n1;The dog barks, and runs.\n2;"She said ""no""; he left."\n3;NA\n'),
        ("a.csv", CSV.replace("id,text", "nr,review")),
        ("a.csv", CSV.removeprefix("id,text\n")),
        ("a.csv", 'text\n"The dog barks, and runs."\n"She said ""no""; he left."\nNA\n'),
        ("a.tsv", "id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(TEXTS))),
        ("a.tsv", "".join(f"{text}\t{n % 2}\n" for n, text in enumerate(TEXTS))),
        ("a.tsv", pl.DataFrame({"text": ["\n".join(TEXTS[:2]), "NA"], "id": [1, 2]}).write_csv(separator="\t")),
        ("a.tsv", CSV),
        ("a.tsv", pl.DataFrame({"id": [1, 2, 3], "text": TEXTS}).write_csv(separator="\t", quote_style="always")),
        ("a.jsonl", lines({"Text": text, "label": 1, "meta": {"a": 1}} for text in [*TEXTS, None])),
        ("a.txt", lines({"body": text} for text in TEXTS)),
    ],
)
def test_a_text_column(read, file, name, content):
    assert read(file(content, name)) == TEXTS
    assert seqloom.inspect(file(content, name))["task"] == "lm"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", ROWS),
        ("a.csv", ROWS.replace("New York,", " New York , ")),
        ("a.csv", "My labels\n" + ROWS.upper().splitlines()[0] + ROWS[20:].replace("\n1,null", "\n,,\n1,null")),
        ("a.csv", ROWS.replace(",", ";").replace('"a;b"', "a,b")),
        ("a.csv", ROWS.replace("sentence_id", "Sentence #").replace("\n1,", "\n,").replace(",NA", "Sentence: 1,NA")),
        ("a.tsv", ROWS.replace(",", "\t").replace('"a\tb"', "a,b")),
        ("a.tsv", ROWS.replace(",", "\t").replace('"a\tb"', "a,b").replace('""""', '"')),
        ("a.tsv", RAW_TSV),
        ("a.tsv", "Word\tTag\n" + RAW_TSV),
        ("a.txt", "word\ttag\n-DOCSTART-\tO\n\n" + RAW_TSV),
        (
            "a.jsonl",
            lines({"id": "x", "tokens": tokens, "pos": ["N"] * len(tags), "ner": tags} for tokens, tags in EXPECTED),
        ),
        ("a.jsonl", lines({"words": tokens, "labels": tags} for tokens, tags in EXPECTED).replace('"1e5"', "1e5")),
        ("a.csv", pl.DataFrame({"tokens": [*map(repr, TOKENS)], "tags": [*map(json.dumps, TAGS)]}).write_csv()),
        (
            "a.csv",
            pl.DataFrame(
                {"tokens": [" ".join(map(repr, own)).join("[]") for own in TOKENS], "tags": [*map(" ".join, TAGS)]}
            ).write_csv(),
        ),
    ],
)
def test_labelled_tables_keep_tokens_as_typed(read, file, name, content):
    assert read(file(content, name)) == EXPECTED
    assert seqloom.inspect(file(content, name))["task"] == "tag"


def test_words_and_tags_between_spaces(read, file):
    assert read(file("text,labels\nOslo wins,B-LOC O\nIt rains,O O\n", "a.csv"))[0] == (
        ["Oslo", "wins"],
        ["B-LOC", "O"],
    )


def test_class_numbers_get_their_names_from_wherever_they_are(read, file, tmp_path):
    from pyarrow import parquet

    frame = pl.DataFrame(
        {"tokens": TOKENS, "pos_tags": [[0] * 6, [0] * 3], "ner_tags": [[*map(NAMES.index, own)] for own in TAGS]}
    )
    features = {"features": {"ner_tags": {"feature": {"names": NAMES, "_type": "ClassLabel"}, "_type": "Sequence"}}}
    parquet.write_table(
        frame.to_arrow().replace_schema_metadata({"huggingface": json.dumps({"info": features})}),
        tmp_path / "a.parquet",
    )
    assert read(tmp_path / "a.parquet") == EXPECTED
    path = file(frame.write_ndjson(), "set/train.jsonl")
    assert read(path, label_names=",".join(NAMES)) == EXPECTED and read(path)[1][1] == ["0", "0", "1"]
    assert any("--label-names" in note for note in seqloom.inspect(path)["notes"])
    with pytest.raises(seqloom.InputError, match="line 1: the label 3 has no name"):
        read(path, label_names=NAMES[:3])
    file(json.dumps(features), "set/dataset_info.json")
    assert read(path) == EXPECTED and seqloom.inspect(path.parent)["scheme"] == "IOB2"


@pytest.mark.parametrize(
    "spell",
    [
        lambda spans: {"label": spans},
        lambda spans: {
            "spans": [dict(zip(("start", "end", "label"), own, strict=True)) for own in spans],
            "tokens": [{"id": 0}],
        },
        lambda spans: {
            "entities": [dict(zip(("start_offset", "end_offset", "type"), own, strict=True)) for own in spans]
        },
    ],
)
def test_spans_are_kept_and_misfits_are_counted(read, file, spell):
    rows = [
        ("No names.", []),
        ("😀 İ\u200b New York's 北京大学\nwins", [[4, 13, "LOC"], [16, 20, "ORG"], [16, 18, "LOC"]]),
        ("", []),
    ]
    path = file(lines({"text": text, **spell(spans)} for text, spans in rows), "a.jsonl")
    tokens, labels = read(path)[1]
    assert tokens[3:] == ["New", "York", "'s", *"北京大学", "wins"]
    assert labels == ["O"] * 3 + ["B-LOC", "I-LOC", "O", "B-ORG", "I-ORG", "I-ORG", "I-ORG", "O"]
    found = seqloom.inspect(path, dev="none", test="none")["splits"]["train"]
    assert found["cut_spans"] == found["nested_spans"] == {"count": 1, "places": [f"{path}, line 2"]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CSV + "4,one, two\n", "line 5: expected 2 columns but found 3"),
        ("a.csv", CSV + '4,"never closed\n5,x\n', "line 5: unexpected end of data"),
        ("a.csv", ROWS + '2,",O\n2,x,O\n2,",O\n', "line 11: 'word' is empty, or runs over several lines"),
        ("a.csv", ROWS + "2,x,\n", "line 11: a label in 'tag' is empty"),
        ("a.csv", "title,summary\nA b c,D e f\nG h i,J k l\n", "(?s)--text-column.*A b c"),
        (
            "a.jsonl",
            lines([{"tokens": ["a"], "tags": ["O"]}, {"tokens": ["a", "b"], "tags": ["O"]}]),
            "line 2: 'tokens' has 2 items and 'tags' 1",
        ),
        ("a.jsonl", lines([{"text": "a"}, {"txt": "b"}]), "line 2: 'text' is missing"),
        ("a.jsonl", lines([{"text": "Oslo", "label": [[0, 9, "LOC"]]}]), "line 1: the span .* covers nothing"),
        (
            "a.jsonl",
            lines([{"text": "😀 Oslo wins", "spans": [{"start": 3, "end": 7, "label": "L", "text": "Oslo"}]}]),
            "covers 'slo '",
        ),
        ("a.xlsx", "PK", "Save it as CSV"),
    ],
)
def test_what_is_wrong_is_named(file, name, content, message):
    with pytest.raises(seqloom.InputError, match=message):
        seqloom.inspect(file(content, name))


def test_a_sentence_may_cross_blocks(read, file, monkeypatch):
    monkeypatch.setattr("seqloom.corpus.tables._BLOCK_BYTES", 200)
    assert read(file(ROWS, "a.csv")) == read(file("word\ttag\n" + RAW_TSV, "a.tsv")) == EXPECTED


def test_a_tagger_learns_from_a_table_and_answers_one(toy, held_out, file, command):
    def table(own):
        return lines({"tokens": tokens, "ner_tags": tags} for tokens, tags in zip(own.words, own.entities, strict=True))

    model = seqloom.train(file(table(toy), "train.jsonl"), models="crf").models["crf"].path
    assert seqloom.evaluate(model, file(held_out.conll(), "gold.conll")).scores["f1"] == 1
    tagged = command("tag", model, "--format", "jsonl", input=table(held_out) + '{"tokens": []}\n').stdout
    assert [json.loads(line)["tags"] for line in tagged.splitlines()] == [*held_out.entities, []]
    rows = command("tag", model, file('id,text\n1,"Oslo saw\nUnesco."\n2,\n', "new.csv")).stdout.splitlines()
    assert [[span["text"] for span in json.loads(row)["spans"]] for row in rows] == [["Oslo", "Unesco"], []]
    spans = file(lines([{"text": "Oslo saw Unesco.", "label": [[0, 4, "LOC"], [9, 12, "ORG"]]}]), "spans.jsonl")
    assert seqloom.evaluate(model, spans).scores["cut_spans"] == 1
