"""Fetches sources that are URLs, named datasets or files in a bucket, once, into the home."""

import glob
import hashlib
import netrc
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from filelock import FileLock

from seqloom.settings.base import suggest
from seqloom.settings.datasets import DATASETS, HOST, is_named, is_s3, is_url, redacted
from seqloom.settings.errors import InputError, SeqloomError
from seqloom.tasks.state import buckets
from seqloom.tasks.state.digests import content_digest
from seqloom.tasks.state.home import home_folder

_WAITS = (1, 3, 9)  # seconds before each further try


def local_sources(sources: list[str], notes: list[str] | None = None) -> list[str]:
    """Paths stay as they are."""
    found = []
    for source in sources:
        if is_url(source):
            found.append(str(_from_url(source)))
        elif is_s3(source):
            found.append(_from_bucket(source))
        elif is_named(source):
            found += map(str, _from_name(source, [] if notes is None else notes))
        else:
            found.append(source)
    return found


def _from_url(source: str) -> Path:
    url, _, fragment = source.partition("#")
    if not (pinned := re.fullmatch(r"(?:sha256=([0-9a-f]{64}))?", fragment.lower())):
        raise InputError.at(redacted(url), None, "after # comes sha256= and the file's 64 hexadecimal digits.")
    name = re.sub(r"[\\/\x00-\x1f]", "_", unquote(urlsplit(url).path.rpartition("/")[2])).lstrip(".")[-150:]
    folder = _folder_of(url)
    return _fetch(url, folder / (name or "download"), pinned[1])


_NO_WORDS = str.maketrans("abcdef", "012345")  # a folder's name may mark a split, so it holds no letters


def _from_bucket(source: str) -> str:
    """Keeps a copy of a file or prefix in step with the bucket. A pattern is matched in the copy of its folder."""
    fixed = re.split(r"[*?\[]", source)[0]
    uri = source.rstrip("/") if fixed == source else fixed.rpartition("/")[0]
    if not (listed := buckets.listing(uri)):
        raise InputError.at(source, None, "there is no such file or prefix. Check the address.")
    folder = _folder_of(uri)
    copy = folder / (uri.rpartition("/")[2].lstrip(".") or "bucket")
    files = {
        copy / name: (name, own)
        for name, own in listed.items()
        if ".." not in name.split("/") and not name.startswith("/")
    }
    folder.mkdir(exist_ok=True)
    with FileLock(folder / ".lock"):
        for gone in {path for path in copy.rglob("*") if path.is_file()} - files.keys():
            gone.unlink()
        for path, (name, own) in files.items():
            if not (path.exists() and (path.stat().st_size, path.stat().st_mtime_ns) == own):
                buckets.download(f"{uri}/{name}", scratch := folder / ".part")
                os.utime(scratch, ns=(own.modified, own.modified))
                path.parent.mkdir(parents=True, exist_ok=True)
                scratch.replace(path)
    return str(copy) if fixed == source else glob.escape(str(copy)) + source.removeprefix(uri)


def _from_name(source: str, notes: list[str]) -> list[Path]:
    name, _, split = source.partition(":")
    dataset, mirror = DATASETS[name], os.environ.get("SEQLOOM_DATASET_MIRROR")
    if split and split not in dataset.files:
        raise InputError(f"{name} has no split '{split}'. {suggest(split, [*dataset.files])}")
    notes.append(f"{name}: {dataset.credit} ({dataset.licence}).")
    base = f"{mirror.rstrip('/')}/{name}" if mirror else f"{HOST}/{dataset.folder}"
    files = [own for key, own in dataset.files.items() if split in ("", key)]
    return [_fetch(f"{base}/{file}", home_folder("downloads") / name / file, sha256) for file, sha256 in files]


def _fetch(url: str, path: Path, sha256: str | None) -> Path:
    """A copy that no longer has the checksum of its download is fetched again."""
    path.parent.mkdir(exist_ok=True)
    receipt, scratch = (path.with_name(f".{path.name}.{ending}") for ending in ("sha256", "part"))
    with FileLock(path.with_name(".lock")):
        expected = sha256 or (receipt.read_text() if receipt.exists() else "")
        if path.exists() and expected.startswith(content_digest(path)):
            return path
        try:
            found = _download_patiently(url, scratch)
            if sha256 and found != sha256:
                raise InputError.at(
                    redacted(url), None, f"the download has the SHA-256 {found}, not {sha256}. Check the address."
                )
            receipt.write_text(found)
            return scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def _download_patiently(url: str, path: Path) -> str:
    import httpx

    from seqloom.tasks.reports.display import say

    say(f"Downloading {redacted(url)}")
    for wait in (*_WAITS, 0):
        try:
            return _download(url, path)
        except httpx.HTTPStatusError as error:
            cause = f"the server answers {error.response.status_code} {error.response.reason_phrase}"
            if error.response.status_code < 500 and error.response.status_code not in (408, 429):
                raise InputError.at(redacted(url), None, f"{cause}. Check the address.") from None
        except (httpx.InvalidURL, httpx.TooManyRedirects, httpx.UnsupportedProtocol, httpx.DecodingError) as error:
            raise InputError.at(
                redacted(url), None, f"{redacted(str(error)).rstrip('.')}. Check the address."
            ) from None
        except httpx.TransportError as error:
            cause = redacted(str(error)) or type(error).__name__
        time.sleep(wait)
    raise SeqloomError(f"{redacted(url)} cannot be downloaded ({cause}). Try again later, or give a local copy.")


def _download(url: str, path: Path) -> str:
    import httpx

    auth = None
    with suppress(OSError, netrc.NetrcParseError):
        auth = httpx.NetRCAuth(os.environ.get("NETRC"))
    digest = hashlib.sha256()
    with httpx.stream("GET", url, auth=auth, follow_redirects=True, timeout=60) as response, path.open("wb") as stream:
        response.raise_for_status()
        if response.headers.get("content-type", "").startswith("text/html") and not re.search(
            r"\.html?$", response.url.path
        ):
            raise InputError.at(redacted(url), None, "this is a web page. Give the address of the file itself.")
        # Some servers call a .gz file's own compression a transfer encoding.
        is_packed = urlsplit(url).path.endswith(".gz")
        for chunk in response.iter_raw() if is_packed else response.iter_bytes():
            digest.update(chunk)
            stream.write(chunk)
    return digest.hexdigest()


def _folder_of(address: str) -> Path:
    return home_folder("downloads") / hashlib.sha256(address.encode()).hexdigest()[:16].translate(_NO_WORDS)
