"""Openly licensed corpora that can be named as a source. Each address is pinned to one commit."""

import re
from pathlib import Path
from typing import NamedTuple


class Dataset(NamedTuple):
    credit: str
    licence: str
    folder: str  # on GitHub
    files: dict[str, tuple[str, str]]  # by split: the name, and the SHA-256


HOST = "https://raw.githubusercontent.com"
DATASETS = {
    "timemachine": Dataset(
        "H. G. Wells, The Time Machine",
        "public domain",
        "d2l-ai/d2l-zh/592fbef84a684e752393edbf267c07dbc53e082b/data",
        {"train": ("timemachine.txt", "8424dbd9532ac81f7e5f0b6add90e6952baea29158309d7d1bf3884f4e12c516")},
    ),
    "wikitext-2": Dataset(
        "Merity, Xiong, Bradbury and Socher, from Wikipedia",
        "CC BY-SA 3.0",
        "pytorch/examples/77f55b912142e11fcfdf5b530231fb9c52f181e8/word_language_model/data/wikitext-2",
        {
            "train": ("train.txt", "9e9fa1ad55b1c2c95b08e37dd8e653f638fac2c6de904b79e813611eefbc985f"),
            "dev": ("valid.txt", "f0737ed31fc1329026e95cb8b98e19c2a182c39c240ab909dc31abf2f8af58e8"),
            "test": ("test.txt", "d790b833ef8cf03a90db7bf1271b7520b83c45ce07ba3c1a9699df81e239eca0"),
        },
    ),
    "ud-english-ewt": Dataset(
        "Universal Dependencies 2.16, English EWT",
        "CC BY-SA 4.0",
        "UniversalDependencies/UD_English-EWT/4c89b5833a70aa5ed3a00bad2f23f57992cc7df8",
        {
            "train": ("en_ewt-ud-train.conllu", "3fb78e2b55482c8ee00caa653af436c88c9e5bc9a73ce26e4ae3ddc79d2b7e7b"),
            "dev": ("en_ewt-ud-dev.conllu", "531a54ff90d6ab12201c5a50c3e78e6ddac4de69abc4bce5d275d3cd29efe2b6"),
            "test": ("en_ewt-ud-test.conllu", "e266e515a0a7547657ed3d90d9ba46487d6bd251f27ad4269d4e8a427c8555cd"),
        },
    ),
    "ud-chinese-gsd": Dataset(
        "Universal Dependencies 1.4, Chinese GSD",
        "CC BY-NC-SA 4.0, non-commercial use only",
        "UniversalDependencies/UD_Chinese-GSD/1daf680fe41f39e71cfe83311121cbd13f954d2e",
        {
            "train": ("zh-ud-train.conllu", "94c1ad7f8f7d545169bafbef367852b965ec5eada13d614d8e8b6b9297ee6d0d"),
            "dev": ("zh-ud-dev.conllu", "574a2c826fc4207530be65b9cd9d8d9611a9749716ab1e3349ec681b93c7a42f"),
            "test": ("zh-ud-test.conllu", "c5fe2733ca4a118725fc06d6a7dbce9952254a4a174f3bd75e13ab4d504e9970"),
        },
    ),
    "ud-chinese-gsdsimp": Dataset(
        "Universal Dependencies 2.16, Chinese GSDSimp",
        "CC BY-SA 4.0",
        "UniversalDependencies/UD_Chinese-GSDSimp/9b1fc1d388b8f4ac7cf12a704995618571454b80",
        {
            "dev": ("zh_gsdsimp-ud-dev.conllu", "342a2969df6d6d08bdc25dbc067c93c86ab3099bb054a9921ae7067cbc2c53ad"),
            "test": ("zh_gsdsimp-ud-test.conllu", "573f59b799b499a920d2d5bdc0e3c1dbd7bcacf86bdece4334ecbd03e21b6150"),
        },
    ),
    "uner-chinese-gsdsimp": Dataset(
        "Universal NER v1, Chinese GSDSimp",
        "CC BY-SA 4.0",
        "UniversalNER/UNER_Chinese-GSDSIMP/1f0307599dece7b83f4cba90ce9b63ef37a7b162",
        {
            "train": ("zh_gsdsimp-ud-train.iob2", "a03b5260c3d960aa711ff5f12b797de5c7d7f412563593c173cd0e7135001db5"),
            "dev": ("zh_gsdsimp-ud-dev.iob2", "8aeab3ac662468e258a65f887844c50cee8311cb080b60a421ff7aa8a05e8032"),
            "test": ("zh_gsdsimp-ud-test.iob2", "f1d8faa790d914fe01a24627874c8e7fad9c40b54742f5aefab5ba3f7c8edede"),
        },
    ),
}


def is_url(source: str) -> bool:
    return bool(re.match(r"(?i)https?://", source))


def is_s3(source: str) -> bool:
    return source.startswith("s3://")


def is_named(source: str, beside: Path = Path()) -> bool:
    """`NAME`, or `NAME:test` for one split. A file or folder of that name wins."""
    return source.partition(":")[0] in DATASETS and not (beside / source).exists()


def redacted(text: str) -> str:
    """Without the passwords and queries of any addresses in it."""
    return re.sub(r"(?<=://)(?:[^/\s]*@)?([^?\s]*)(?:\?[^\s#]*)?", r"\1", text)
