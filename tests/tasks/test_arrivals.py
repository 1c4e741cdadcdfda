import threading
import time

from seqloom.tasks.arrivals import corpus_files
from seqloom.tasks.state import digests


def test_files_that_grow_are_held_open_or_are_named_as_partial_wait(file, tmp_path):
    whole, growing, held, _ = (file("some text\n", name) for name in ("a.txt", "b.txt", "c.txt", "d.txt.crdownload"))
    copier = threading.Timer(0.2, growing.write_text, ["some text\nand more\n"])
    with held.open("a"):
        copier.start()
        assert corpus_files([str(tmp_path)], "utf-8", 2, notes := []) == [whole]
        assert corpus_files([str(held)], "utf-8", 2, []) == [held]
    assert "d.txt.crdownload" in notes[0] and f"{growing}, {held}" in notes[1]
    assert corpus_files([str(tmp_path)], "utf-8", 0.1, []) == [whole, growing, held]


def test_an_unchanged_file_is_hashed_once_across_processes(file, monkeypatch, home):
    path, now = file("some text"), time.time()
    monkeypatch.setattr(time, "time", lambda: now + 10)
    first = digests.content_digest(path)
    digests.remember()
    monkeypatch.setattr(digests, "_known", {})
    digests.recall()
    with monkeypatch.context() as patch:
        patch.delattr("hashlib.file_digest")
        assert digests.content_digest(path) == first
    assert digests.content_digest(file("other text")) != first
