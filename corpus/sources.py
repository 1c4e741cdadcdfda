"""Finds the files behind a source, and the split that each belongs to."""

import glob
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from seqloom.settings.errors import InputError

_STRAY = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog|contributing|citation)([-_.][a-z]{2})*(\.\w+)?|thumbs\.db|desktop\.ini"
    r"|.*~|~\$.*|.*\.(part|partial|filepart|crdownload|tmp|bak)|dataset_(infos?|dict)\.json|state\.json|_success|_\w*metadata",
    re.I,
)
# These are strays beside other files, and are read, or refused with a reason, when they are all there is.
_UNLIKELY = re.compile(
    r".*\.(md|rst|html?|xml|log|py|sh|ipynb|ya?ml|toml|ini|cfg|pdf|docx?|xlsx?|png|jpe?g|gif|svg|zip|tar|tar\.\w+|tgz|md5|sha256)",
    re.I,
)
_SPLIT_WORDS = {
    "train": {"train", "training"},
    "dev": {"dev", "devel", "development", "val", "valid", "validation", "testa"},
    "test": {"test", "testing", "testb"},
}


@dataclass
class Files:
    found: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)  # strays in a folder or glob


def find_files(sources: Iterable[str]) -> Files:
    """Each source is a file, a folder or a glob. A file that is named twice is read once."""
    files, seen = Files(), set()
    for source in sources:
        kept, strays = _expand(source)
        files.skipped += strays
        for path in kept:
            if (real := path.resolve()) not in seen:
                seen.add(real)
                files.found.append(path)
    return files


def _expand(source: str) -> tuple[list[Path], list[Path]]:
    path = Path(source).expanduser()
    if path.is_file():
        return [path], []
    if path.exists() and not path.is_dir():
        raise InputError.at(source, None, "this is a pipe or device, and a corpus is read twice. Save it to a file.")
    matches = [path] if source and path.exists() else [*map(Path, glob.glob(str(path), recursive=True))]  # noqa: PTH207
    if not source or not matches:
        cause = "nothing matches this pattern" if glob.has_magic(source) else "there is no such file or folder"
        raise InputError.at(source, None, f"{cause}. Check the path.")
    listed = {file for match in matches for file in _walk(match)}
    strays = {file for file in listed if file.name.startswith((".", "__MACOSX")) or _STRAY.fullmatch(file.name)}
    if len(unlikely := {file for file in listed - strays if _UNLIKELY.fullmatch(file.name)}) < len(listed - strays):
        strays |= unlikely
    if listed == strays:
        raise InputError.at(source, None, "there are no corpus files here. Check the path.")
    return sorted(listed - strays, key=_natural), sorted(strays)


def _walk(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    hidden = (".", "__MACOSX")
    return [file for child in path.iterdir() for file in ([child] if child.name.startswith(hidden) else _walk(child))]


def _natural(path: Path) -> list[tuple[str, int]]:
    """Orders chapter2 before chapter10."""
    pieces = re.findall(r"(\D*)([0-9]*)", str(path))
    return [*((text, int(digits or -1)) for text, digits in pieces), (str(path), 0)]


def named_splits(files: list[Path]) -> dict[Path, str]:
    """The files whose names, or folders, mark them as train, dev or test. Words that all paths share do not count."""
    parts = {
        file: [set(re.findall("[a-z]+", part.lower())) for part in (file.name, file.parent.name)] for file in files
    }
    shared = [set.intersection(*level) for level in zip(*parts.values(), strict=True)]
    named = {}
    for file, levels in parts.items():
        for words, common in zip(levels, shared, strict=True):
            if splits := [split for split, marks in _SPLIT_WORDS.items() if marks & (words - common)]:
                named[file] = splits[0]
                break
    return named
