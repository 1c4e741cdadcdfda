import polars as pl
import pytest

from seqloom.corpus import layouts, reading
from seqloom.settings.data import Reading


@pytest.fixture(scope="session")
def read():
    """A file's lines of text, or the tokens and labels of each sentence."""

    def sentences(path, block_bytes=1 << 20, **asked):
        frame = pl.concat(reading.read_sentences(path, layouts.settle([path], Reading(**asked)), block_bytes))
        return frame.select("tokens", "labels").rows() if "tokens" in frame else frame["text"].to_list()

    return sentences
