"""Files on S3-compatible storage. The endpoint and credentials come from AWS_* variables, never from settings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from seqloom.settings.errors import SeqloomError

_PIECE_BYTES = 8 << 20


class Listed(NamedTuple):
    size: int
    modified: int


@cache
def _open(endpoint: str | None, region: str | None) -> Any:
    from pyarrow import fs

    return fs.S3FileSystem(endpoint_override=endpoint, region=region, retry_strategy=fs.AwsStandardS3RetryStrategy(5))


@contextmanager
def _reaching(uri: str) -> Iterator[tuple[Any, str]]:
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    try:
        yield (
            _open(endpoint, os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")),
            uri.removeprefix("s3://").rstrip("/"),
        )
    except OSError as error:
        if "AWS Error" not in str(error):
            raise
        cause = str(error).partition("AWS Error ")[2].partition(":")[0]
        raise SeqloomError(f"{uri} cannot be used ({cause}). Check the AWS_* variables, and the bucket.") from None


def listing(uri: str) -> dict[str, Listed]:
    """The files under a prefix, by their paths below it. A file's own address lists it under an empty path."""
    from pyarrow import fs

    with _reaching(uri) as (storage, path):
        own = storage.get_file_info(path)
        found = (
            [own] if own.is_file else storage.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
        )
        return {file.path[len(path) + 1 :]: Listed(file.size, file.mtime_ns or 0) for file in found if file.is_file}


def read(uri: str) -> bytes | None:
    with _reaching(uri) as (storage, path):
        try:
            with storage.open_input_stream(path, compression=None) as stream:
                return bytes(stream.read())
        except FileNotFoundError:
            return None


def download(uri: str, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with (
        _reaching(uri) as (storage, path),
        storage.open_input_stream(path, compression=None) as source,
        file.open("wb") as target,
    ):
        while piece := source.read(_PIECE_BYTES):
            target.write(piece)


def upload(file: Path, uri: str) -> None:
    with (
        _reaching(uri) as (storage, path),
        file.open("rb") as source,
        storage.open_output_stream(path, compression=None) as target,
    ):
        while piece := source.read(_PIECE_BYTES):
            target.write(piece)
            target.flush()
