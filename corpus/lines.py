"""Turns a file into frames of numbered lines, a block at a time."""

import bz2
import codecs
import gzip
import lzma
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any

import polars as pl

from seqloom.settings.errors import InputError

STDIN = Path("-")
BLOCK_BYTES = 16 << 20
_PIECE_BYTES = 1 << 20  # splitting is twice as fast while its text stays in the cache
MAX_LINE_BYTES = 64_000_000


def _open_zstd(path: Path, mode: str = "rb") -> Any:
    import pyarrow

    return (pyarrow.input_stream if mode == "rb" else pyarrow.output_stream)(path, compression="zstd")


_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": _open_zstd}


_NOT_TEXT = {
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".rar"), "Unpack it, and give its folder."),
    **dict.fromkeys((".xls", ".xlsx", ".ods"), "Save it as CSV."),
    **dict.fromkeys((".pdf", ".doc", ".docx", ".odt"), "Save it as plain text."),
    ".arrow": "Save it as Parquet.",
}


def compression(path: Path) -> str:
    return path.suffix.lower() if path.suffix.lower() in _OPENERS else ""


def plain_suffix(path: Path) -> str:
    """`.conllu` for `a.conllu.gz`."""
    return (path.with_suffix("") if compression(path) else path).suffix.lower()


def display_name(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def read_lines(path: Path, encoding: str, block_bytes: int = BLOCK_BYTES) -> Iterator[pl.DataFrame]:
    """Frames of `line` (its number) and `text`. A line ends at LF, CRLF or CR, and nowhere else."""
    pieces = _read_pieces(path, encoding, min(block_bytes, _PIECE_BYTES))
    while block := list(islice(pieces, max(block_bytes // _PIECE_BYTES, 1))):
        yield pl.concat(block)


def _read_pieces(path: Path, encoding: str, piece_bytes: int) -> Iterator[pl.DataFrame]:
    if remedy := _NOT_TEXT.get(plain_suffix(path)):
        raise InputError.at(path, None, f"this is no text file. {remedy}")
    name, number, unfinished = display_name(path), 1, list[bytes]()
    for block in _as_utf_8(_read_blocks(path, piece_bytes), encoding):
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if (end := block.rfind(b"\n") + 1) or (unfinished and not block):
            lines = _split(b"".join([*unfinished, memoryview(block)[: max(end - 1, 0)]]), name, number, encoding)
            yield lines.to_frame().with_row_index("line", number)
            number, unfinished = number + len(lines), []
        unfinished += [block[end:]] * (end < len(block))
        if sum(map(len, unfinished)) > MAX_LINE_BYTES:
            raise InputError.at(name, number, f"the line is over {MAX_LINE_BYTES // 10**6} MB long. Break it up.")


def _as_utf_8(blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    """No block ends inside a CRLF, and only the last is empty. What cannot be decoded becomes an invalid byte."""
    decoder, held = codecs.getincrementaldecoder(encoding)(), b""
    for block in blocks:
        try:
            own = held + (
                block if codecs.lookup(encoding).name == "utf-8" else decoder.decode(block, final=not block).encode()
            )
        except UnicodeError as error:
            before = error.object[: error.start].count(b"\n") if isinstance(error, UnicodeDecodeError) else 0
            own = b"\n" * before + b"\xff\n"
        own, held = (own[:-1], b"\r") if block and own.endswith(b"\r") else (own, b"")
        yield from [own] * bool(own)
    yield b""


def _split(data: bytes, name: str, first: int, encoding: str) -> pl.Series:
    try:
        lines = pl.Series("text", [data], pl.Binary).cast(pl.String)
    except pl.exceptions.ComputeError:
        line = first + next(n for n, own in enumerate(data.split(b"\n")) if own.decode(errors="ignore").encode() != own)
        remedy = "Name the file's encoding with --encoding, such as gbk, latin-1 or utf-16."
        raise InputError.at(name, line, f"this is not {encoding} text. {remedy}") from None
    if b"\0" in data:
        line = first + data.count(b"\n", 0, data.index(b"\0"))
        raise InputError.at(name, line, "text holds no NUL bytes. If this file is UTF-16, say so with --encoding.")
    lines = lines.str.split("\n").explode()
    # A byte-order mark opens the file, or any line of files that were joined with cat.
    return lines.str.strip_prefix("\ufeff") if lines.str.starts_with("\ufeff").any() else lines


def _read_blocks(path: Path, size: int) -> Iterator[bytes]:
    """Ends with an empty block. Standard input yields what has arrived, so that a pipe is answered as it fills."""
    try:
        opener = _OPENERS.get(compression(path), lambda plain: plain.open("rb"))
        with nullcontext(sys.stdin.buffer) if path == STDIN else opener(path) as stream:
            read = stream.read1 if path == STDIN else stream.read  # type: ignore[union-attr]
            while block := read(size):
                yield block
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        cause = getattr(error, "strerror", None)
        message = f"{cause}. Check the path." if cause else f"it cannot be unpacked ({error}). Copy it again."
        raise InputError.at(display_name(path), None, message) from None
    yield b""


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears whole or not at all, compressed if its name says so."""
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _OPENERS.get(compression(path), open)(scratch, "wb") as stream:
            yield stream
        scratch.replace(path)
    except OSError as error:
        raise InputError.at(path, None, f"{error.strerror}. Choose another path.") from None
    finally:
        with suppress(OSError):
            scratch.unlink()


def is_blank() -> pl.Expr:
    return pl.col("text").str.strip_chars() == ""


def whole_sentences(blocks: Iterator[pl.DataFrame], name: str, most_lines: int) -> Iterator[pl.DataFrame]:
    """Cuts blocks again at blank lines, so that no sentence of a column file, and no paragraph, is torn."""
    waiting: list[pl.DataFrame] = []
    for block in blocks:
        last_blank = block.select(is_blank().arg_true().max()).item()
        if last_blank is not None:
            yield pl.concat([*waiting, block[: last_blank + 1]])
            waiting, block = [], block[last_blank + 1 :]
        waiting.append(block)
        if sum(map(len, waiting)) > most_lines:
            cause = f"over {most_lines:,} lines follow with no blank one"
            raise InputError.at(
                name, pl.concat(waiting)["line"][0], f"{cause}. End each sentence or paragraph with one."
            )
    if sum(map(len, waiting)):
        yield pl.concat(waiting)
