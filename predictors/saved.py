"""The saved-model format: a folder of JSON, safetensors and Parquet. Loading one runs no code."""

import json
import shutil
import tempfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from seqloom.models import paging
from seqloom.settings.errors import InputError

FORMAT_VERSION = 1
MANIFEST, _WEIGHTS = "model.json", "weights.safetensors"
_CHECKED_BYTES = 16 << 20


@dataclass
class Bundle:
    """All that a model stores. Each part is a bundle in a subfolder."""

    facts: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    parts: dict[str, "Bundle"] = field(default_factory=dict)

    def __or__(self, other: "Bundle") -> "Bundle":
        return Bundle(*(vars(self)[name] | vars(other)[name] for name in vars(self)))


def write(bundle: Bundle, folder: Path) -> None:
    """The folder appears whole or not at all. It may replace a saved model, but never other files."""
    if folder.exists() and not _holds_only_a_model(folder):
        raise InputError.at(folder, None, "this exists and holds more than a saved model. Choose another path.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".saving-", dir=folder.parent))
    try:
        _write(bundle, scratch / "new")
        if folder.exists():
            folder.rename(scratch / "old")
        (scratch / "new").rename(folder)
    finally:
        shutil.rmtree(scratch)


def _holds_only_a_model(folder: Path) -> bool:
    try:
        if not (names := {path.name for path in folder.iterdir()}):
            return True
        manifest = _read_manifest(folder)
        own = names <= {MANIFEST, *manifest["files"], *manifest["parts"]}
        return own and all(_holds_only_a_model(folder / part) for part in manifest["parts"])
    except (InputError, OSError):
        return False


def _write(bundle: Bundle, folder: Path) -> None:
    folder.mkdir()
    _write_arrays(bundle.arrays, folder / _WEIGHTS)
    for name, table in bundle.tables.items():
        table.write_parquet(folder / f"{name}.parquet")
    files = {path.name: _checksum(path) for path in sorted(folder.iterdir())}
    for name, part in bundle.parts.items():
        _write(part, folder / name)
    manifest = {"format": FORMAT_VERSION, **bundle.facts, "files": files, "parts": list(bundle.parts)}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1, ensure_ascii=False), "utf-8")


def _write_arrays(arrays: dict[str, NDArray[Any]], path: Path) -> None:
    """As safetensors, in pieces, since an array may be larger than memory. Wide types first keeps all aligned."""
    names = sorted(arrays, key=lambda name: (-arrays[name].itemsize, name))
    entries, size = {}, 0
    for name in names:
        array, kind = arrays[name], arrays[name].dtype
        spelt = "BOOL" if kind == np.bool_ else f"{kind.kind.upper()}{8 * kind.itemsize}"
        entries[name] = {"dtype": spelt, "shape": array.shape, "data_offsets": [size, size := size + array.nbytes]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as stream:
        stream.write(len(header).to_bytes(8, "little") + header)
        for name in names:
            for piece in paging.pieces(arrays[name].ravel()):
                stream.write(piece.data)


def read(folder: Path) -> Bundle:
    facts = _read_manifest(folder)
    files, parts, _ = (facts.pop(key) for key in ("files", "parts", "format"))
    for name, checksum in files.items():
        if not (folder / name).is_file() or _checksum(folder / name) != checksum:
            raise damaged(folder, f"{name} is missing or has changed")
    tables = {Path(name).stem: pl.read_parquet(folder / name, glob=False) for name in files if name != _WEIGHTS}
    return Bundle(facts, _mapped(folder / _WEIGHTS), tables, {name: read(folder / name) for name in parts})


def _mapped(path: Path) -> dict[str, NDArray[Any]]:
    """Memory-mapped, so that only the pages in use are read, and processes share them. Writes stay private."""
    data = np.asarray(np.memmap(path, np.uint8, "c"))
    start = 8 + int(data[:8].view("<u8")[0])
    entries = json.loads(data[8:start].tobytes()).items()
    return {
        name: data[start:][slice(*own["data_offsets"])].view(_numpy_type(own["dtype"])).reshape(own["shape"])
        for name, own in entries
    }


def _numpy_type(name: str) -> str:
    """`<f4` for safetensors' `F32`."""
    return "?" if name == "BOOL" else f"<{name[0].lower()}{int(name[1:]) // 8}"


def _read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise InputError.at(folder, None, f"there is no {MANIFEST} here. Give a folder that `seqloom train` printed.")
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT_VERSION:
            cause = f"the model has format {manifest['format']}, and this seqloom reads up to {FORMAT_VERSION}"
            raise InputError.at(folder, None, f"{cause}. Upgrade seqloom.")
        names = [*manifest["files"].keys(), *manifest["parts"]]
        if _WEIGHTS not in names or not all(
            name.partition(".")[0].isidentifier() and Path(name).name == name for name in names
        ):
            raise ValueError
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError):
        raise damaged(folder, f"{MANIFEST} cannot be read") from None
    return manifest


def damaged(folder: Path, cause: str) -> InputError:
    return InputError.at(folder, None, f"the model is damaged: {cause}. Copy it again, or retrain it.")


def _checksum(path: Path) -> int:
    """Of the size and the bytes; of a large file only those at both ends, so that loading need not read it all."""
    size = path.stat().st_size
    with path.open("rb") as stream:
        checksum = zlib.crc32(stream.read(_CHECKED_BYTES), zlib.crc32(str(size).encode()))
        stream.seek(max(size - _CHECKED_BYTES, stream.tell()))
        return zlib.crc32(stream.read(), checksum)
