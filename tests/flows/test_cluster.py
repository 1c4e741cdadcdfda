"""Two Ray nodes with homes of their own, which share nothing but a real S3 server. All of it is on loopback."""

import json
import os
import random
import secrets
import shutil
import socket
from pathlib import Path

import polars as pl
import pytest

import seqloom

SECRET = f"secret-{secrets.token_hex(8)}"
SMALL_SHARDS = "from seqloom.tasks import plan, statistics; plan.SHARD_BYTES, statistics.PARTITION_ROWS = 1, 30_000; "
SMALL_SHARDS += "from seqloom.cli import main; main()"
MODELS = ["--models", "laplace,kneser-ney,mix", "--tokenizer", "whitespace"]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def storage(shared_site):
    from pyarrow import fs

    if not (weed := os.environ.get("SEQLOOM_TEST_WEED") or shutil.which("weed")):
        pytest.skip("there is no SeaweedFS")
    site, folder = shared_site, shared_site.folder / "s3"
    folder.mkdir()
    identity = {
        "name": "test",
        "credentials": [{"accessKey": "test", "secretKey": SECRET}],
        "actions": ["Admin", "Read", "List", "Write"],
    }
    (folder / "users.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, site.free_ports(len(names)), strict=True))
    options = [
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
    ]
    options += [
        "-s3",
        f"-s3.config={folder / 'users.json'}",
        "-s3.port.iceberg=0",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    site.start(weed, "server", *options).until(lambda: listens(ports["s3.port"]))
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    site.environment |= variables
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        bucket = fs.S3FileSystem(
            endpoint_override=variables["AWS_ENDPOINT_URL"], region="us-east-1", allow_bucket_creation=True
        )
        bucket.create_dir("team")
        rng = random.Random(0)
        (site.folder / "corpus").mkdir()
        for number in range(8):
            text = "".join(" ".join(f"w{int(rng.paretovariate(0.5))}" for _ in range(9)) + "\n" for _ in range(800))
            (site.folder / f"corpus/{number}.txt").write_text(text)
            with bucket.open_output_stream(f"team/corpus/{number}.txt") as stream:
                stream.write(text.encode())
        yield bucket


@pytest.fixture(scope="module")
def cluster(shared_site, storage, tmp_path_factory):
    """The head's address, and a way to start another node."""
    pytest.importorskip("prefect_ray")
    site, scratch = shared_site, tmp_path_factory.mktemp("ray", numbered=False)
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")  # without it, Ray asks for a cloud's metadata
    site.environment |= {
        "HOME": str(scratch),
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{site.free_port()}",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # this, or a node's own address, spares a route lookup
        "RAY_health_check_period_ms": "1000",
        "RAY_health_check_failure_threshold": "3",
        "PYTHONUNBUFFERED": "1",
    }
    port = site.free_port()

    def node(name, host, *options):
        common = [
            "--block",
            "--num-cpus=1",
            "--object-store-memory=100000000",
            f"--node-ip-address={host}",
            "--disable-usage-stats",
        ]
        started = site.start(
            "ray",
            "start",
            *common,
            *options,
            SEQLOOM_HOME=str(site.folder / name),
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1",
        )
        started.until("Ray runtime started")
        return started

    node(
        "head",
        "127.0.0.2",
        "--head",
        f"--port={port}",
        "--include-dashboard=false",
        f"--ray-client-server-port={site.free_port()}",
    )
    return f"127.0.0.2:{port}", lambda name, *more: node(
        name, "127.0.0.3", f"--address=127.0.0.2:{port}", "--dashboard-agent-listen-port=0", *more
    )


@pytest.fixture(scope="module")
def local(shared_site, storage):
    result = shared_site.python("-c", SMALL_SHARDS, "train", "corpus", *MODELS, "--json", SEQLOOM_HOME="local").result()
    assert result["models"]["mix"]["dev"]["tokens"] > 5000
    return essence(result, shared_site.folder / "local/artifacts")


def essence(result, artifacts):
    """The vocabulary, every count and every score."""
    scores = {name: (own["dev"], own["test"]) for name, own in result["models"].items()}
    parts = json.loads(max(artifacts.glob("statistics/*/parts.json"), key=lambda own: own.stat().st_mtime).read_text())
    tables = (
        pl.concat(pl.read_parquet(artifacts / own / f"{size}-grams.parquet") for own in parts["counts"])
        for size in (1, 2, 3)
    )
    return (
        seqloom.load(result["models"]["kneser-ney"]["path"]).vocabulary.table.rows(),
        [sorted(own.rows()) for own in tables],
        scores,
    )


def on_cluster(site, address, store, *options):
    where = ["--set", f"ray={address}", "--set", f"store=s3://team/{store}"]
    return site.python("-c", SMALL_SHARDS, "train", "s3://team/corpus", *where, "--json", *options)


def made_in(site, node, stage):
    return list((site.folder / node).glob(f"artifacts/{stage}/[!.]*"))


def test_two_nodes_give_what_one_machine_does_also_if_one_is_killed(shared_site, cluster, local):
    site, (address, add_node) = shared_site, cluster
    second = add_node("second")
    first = on_cluster(site, address, "calm", *MODELS)
    assert essence(first.result(), site.home / "artifacts") == local
    assert all(made_in(site, node, stage) for node in ("head", "second") for stage in ("tokenize", "count"))
    assert site.states() == (["COMPLETED"], ["FINISHED"]) and site.unfinished() == []

    shutil.rmtree(site.folder / "second")
    (run := on_cluster(site, address, "rough", *MODELS)).until(lambda: made_in(site, "second", "tokenize"))
    second.until(lambda: True)
    for process in second.survivors():
        process.kill()
    assert run.process.poll() is None and essence(run.result(), site.home / "artifacts") == local
    assert site.unfinished() == []

    stored = (path for path in site.folder.rglob("*") if path.is_file() and "s3" not in path.parts)
    assert SECRET not in first.said + run.said and not [path for path in stored if SECRET.encode() in path.read_bytes()]


def test_trials_run_on_the_cluster(shared_site, cluster):
    options = ["--models", "laplace", "--tokenizer", "whitespace", "--set", "sweep.space.laplace.order=1,3,4"]
    found = on_cluster(shared_site, cluster[0], "calm", *options).result()
    alone = seqloom.train(
        shared_site.folder / "corpus",
        models="laplace",
        tokenizer="whitespace",
        sweep={"space": {"laplace.order": [1, 3, 4]}},
    )
    assert found["chosen"] == alone.chosen and len(made_in(shared_site, "head", "trial")) == 4


def test_a_network_goes_to_the_node_that_offers_a_gpu(shared_site, cluster):
    """Ray takes a node's word for it, and without a card `auto` trains on the CPU."""
    cluster[1]("card", "--num-gpus=1")
    found = on_cluster(
        shared_site, cluster[0], "calm", "--models=window", "--tokenizer=whitespace", "--set=window.epochs=1"
    ).result()
    key = Path(found["models"]["window"]["path"]).parent.name
    assert [node for node in ("head", "card") if key in {own.name for own in made_in(shared_site, node, "train")}] == [
        "card"
    ]
    curve = "select count() from metrics where run_uuid = ? and key = 'curve/dev_perplexity'"
    assert shared_site.query("mlflow", curve, found["models"]["window"]["run_id"]) == [1]


def test_a_bucket_is_a_cache_for_other_homes_and_damage_is_repaired(storage, tmp_path, monkeypatch):
    from pyarrow import fs

    from seqloom.tasks.downloads import local_sources
    from seqloom.tasks.state.store import Store

    def get(home):
        monkeypatch.setenv("SEQLOOM_HOME", str(tmp_path / home))
        return Store(tmp_path, bucket="s3://team/plain").get(
            "stage", 0, lambda folder: {"size": (folder / "data").write_text("whole")}
        )

    assert not get("a").cached and (found := get("b")).cached and (found.path / "data").read_text() == "whole"
    (data,) = (
        own.path
        for own in storage.get_file_info(fs.FileSelector("team/plain", recursive=True))
        if own.base_name == "data"
    )
    with storage.open_output_stream(data) as stream:
        stream.write(b"who")
    assert not get("c").cached and (get("d").path / "data").read_text() == "whole"

    assert (
        seqloom.inspect("s3://team/corpus/[01].txt")["sentences"]
        == 2 * seqloom.inspect("s3://team/corpus/0.txt")["sentences"]
        == 1600
    )
    (copy,) = map(Path, local_sources(["s3://team/corpus"]))
    (copy / "gone.txt").write_text("no longer in the bucket")
    assert seqloom.inspect("s3://team/corpus")["files"] == 8
    with pytest.raises(seqloom.InputError, match="no such file or prefix"):
        seqloom.inspect("s3://team/nothing")
