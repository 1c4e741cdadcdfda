import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import seqloom
from seqloom.settings.datasets import DATASETS
from seqloom.tasks import downloads

TEXT = b"the dog barks\nthe cat sleeps\n"


@pytest.fixture
def server(monkeypatch):
    """`answers` has, by path, what each request in turn gets: a status, a body, or None for half a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            made.requests.append(self.path)
            waiting = made.answers.get(self.path.partition("?")[0], [404])
            answer = waiting.pop(0) if len(waiting) > 1 else waiting[0]
            self.send_response(answer if isinstance(answer, int) else 200)
            body = answer if isinstance(answer, bytes) else b"half"
            self.send_header("Content-Length", str(len(body) + (answer is None)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    monkeypatch.setattr(downloads, "_WAITS", (0, 0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.url, made.answers, made.requests = f"http://127.0.0.1:{made.server_port}", {}, []
        monkeypatch.setenv("SEQLOOM_DATASET_MIRROR", made.url)
        threading.Thread(target=made.serve_forever, daemon=True).start()
        yield made
        made.shutdown()


def test_a_url_is_fetched_once_with_retries_and_checked(server, home):
    server.answers["/a%20b.txt"] = [503, None, TEXT]
    url = f"{server.url}/a%20b.txt#sha256={hashlib.sha256(TEXT).hexdigest()}"
    assert seqloom.inspect(url)["tokens"] == seqloom.inspect(url)["tokens"] == 6 and len(server.requests) == 3
    next(home.glob("downloads/*/a b.txt")).write_bytes(TEXT[:9])
    assert seqloom.inspect(url.partition("#")[0])["tokens"] == 6 and len(server.requests) == 4
    with pytest.raises(seqloom.InputError, match="has the SHA-256"):
        seqloom.inspect(f"{server.url}/a%20b.txt#sha256={'0' * 64}")


def test_a_missing_file_is_not_retried_and_a_failing_server_is_given_up(server):
    with pytest.raises(seqloom.InputError, match="404"):
        seqloom.inspect(f"{server.url}/missing.txt")
    server.answers["/down.txt"] = [500]
    with pytest.raises(seqloom.SeqloomError, match="cannot be downloaded"):
        seqloom.inspect(f"{server.url}/down.txt")
    assert len(server.requests) == 1 + 4


def test_secrets_in_an_address_are_not_recorded(server, home, file, capsys):
    server.answers["/signed.txt"] = [TEXT * 50]
    config = file(f"source: {server.url}/signed.txt?signature=hunter3\nmodels: laplace\n", "run.yaml")
    assert seqloom.train(config=config).name == "signed" and "hunter3" not in capsys.readouterr().err
    assert not [path for path in home.rglob("*") if path.is_file() and b"hunter3" in path.read_bytes()]
    with pytest.raises(seqloom.InputError, match="netrc") as refusal:
        seqloom.inspect(server.url.replace("//", "//me:hunter3@") + "/signed.txt")
    assert "hunter3" not in str(refusal.value)


def test_a_named_dataset_with_other_bytes_is_refused(server, home):
    server.answers["/timemachine/timemachine.txt"] = [TEXT]
    with pytest.raises(seqloom.InputError, match="has the SHA-256"):
        seqloom.inspect("timemachine")
    assert not [*home.glob("downloads/timemachine/[!.]*")]


@pytest.mark.parametrize("name", DATASETS)
def test_named_datasets_have_the_checksums_of_the_real_files(server, corpora, name):
    import lzma

    real = {
        hashlib.sha256(data := lzma.decompress(path.read_bytes())).hexdigest(): data
        for path in (corpora / name).iterdir()
    }
    server.answers |= {f"/{name}/{file}": [real[sha256]] for file, sha256 in DATASETS[name].files.values()}
    found = seqloom.inspect(name, statistics={"order": 1})
    assert found["files"] == len(real) and DATASETS[name].licence in " ".join(found["notes"])
    if "dev" in DATASETS[name].files:
        assert 0 < seqloom.inspect(f"{name}:dev")["tokens"] < found["tokens"] and len(server.requests) == len(real)
