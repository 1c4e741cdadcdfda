"""Settings of the flow that tags or scores a folder."""

from typing import Literal

from pydantic import Field

from seqloom.settings.base import OnePath, Paths
from seqloom.settings.data import Reading
from seqloom.settings.schedule import Scheduled


class BatchConfig(Scheduled, Reading):
    """What to tag or score, and with which model."""

    model: OnePath = Field(description="NAME@champion, NAME/3, a model's folder or an ARPA file.")
    source: Paths = Field(min_length=1, description="Files, folders or globs to tag or score.")
    out: OnePath = Field(description="The folder that gets a file of answers for each file.")
    to: Literal["jsonl", "conll", "conllu", "slash", "segmented"] = Field(
        "jsonl", description="A tagger's output format."
    )
