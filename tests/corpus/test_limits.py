"""Input past a limit is refused under a memory cap, and ordinary extremes are not."""

import gzip
import json
import resource
import subprocess
import sys

import pytest

import seqloom

WORDS = "".join(f"w{n} x{n}\n" + "\n" * (n % 9 == 0) for n in range(30_000))


@pytest.mark.parametrize(
    ("piece", "repeats", "options", "message"),
    [
        ("a" * 10**6, 3000, [], "line 1: the line is over 64 MB"),
        ("dog O\ncat B-X\n" * 10**5, 2000, [], "line 1: over 100,000 lines follow with no blank one"),
        ("a/X " * 200_000 + "\n", 1, [], "line 1: a sentence of over 100,000 tokens"),
        (WORDS, 3000, ["--label-column", "2"], "over 2,000 different labels, such as x0, x1"),
        (WORDS, 3000, ["--label-column", "1"], "column 1 holds the words"),
    ],
    ids=["line", "rows", "sentence", "labels", "words as labels"],
)
def test_gigabytes_past_a_limit_are_refused(file, piece, repeats, options, message, tmp_path):
    path = file(gzip.compress(piece.encode()) * repeats, "large.txt.gz")
    finished = subprocess.run(
        [sys.executable, "-P", "-m", "seqloom", "train", path, *options],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30)),
    )
    assert finished.returncode == 2 and message in finished.stderr


@pytest.mark.parametrize("kind", ["Hmm", "Crf", "KneserNey"])
def test_each_input_gets_one_output_whose_offsets_slice_it(kind, toy, command, tmp_path):
    is_tagger = kind != "KneserNey"
    model = getattr(seqloom, kind).fit(
        *((toy.words, toy.entities) if is_tagger else [toy.lines]), normalize={"lowercase": True}
    )
    model.save(tmp_path / "model")
    lines = [
        "",
        "the dog saw Oslo " * 1250,
        " ",
        "İİ\u200b 👩\u200d👩\u200d👧 ﬁ e\u0301 the dog saw New York.",
        "a\u2028b\x0cc\x85d",
        "",
    ]
    answers = [
        json.loads(own)
        for own in command(
            "tag" if is_tagger else "score", tmp_path / "model", input="\n".join(lines) + "\n"
        ).stdout.split("\n")[:-1]
    ]
    assert [len(own["tokens"]) if is_tagger else own["tokens"] - 1 for own in answers[:3]] == [0, 5000, 0] and len(
        answers
    ) == 6
    if is_tagger:
        assert [lines[3][own["start"] : own["end"]] for own in answers[3]["spans"]][-1] == "New York"
        with pytest.raises(seqloom.InputError, match="at most 1,000,000"):
            model.tag(["a" * 1_000_001])
