"""Test scores with default settings, each from one `seqloom.train` run."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import seqloom

TAGGERS = "hmm,maxent,crf,bigru-crf"


def runs(data, scratch):
    wave = scratch / "wave.csv"
    np.savetxt(wave, np.sin(0.01 * np.arange(1, 1001)) + np.random.default_rng(0).normal(0, 0.2, 1000))
    pku = {"task": "segment", "test": data / "sighan2005-pku/pku_test_gold.utf8.xz", "models": "hmm,maxent,crf"}
    return {
        "ud-english-ewt": {"models": TAGGERS},
        "ud-chinese-gsd": {"models": TAGGERS},
        "conll2000": {"models": TAGGERS, "feature_columns": "2"},
        "conll2003": {"models": TAGGERS},
        "pku": {"source": data / "peoples-daily-199801/199801.txt.xz", **pku},
        "ptb": {"context": "stream"},
        "timemachine": {"config": Path(__file__).parents[1] / "examples/timemachine-textbook.yaml"},
        "wave": {"source": wave, "models": "window", "window": {"size": 4}},
        "sunspots": {},
        "melbourne-temperatures": {},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of corpora, as NAME/FILE.xz")
    parser.add_argument("corpora", nargs="*", help="default: all")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        os.environ.setdefault("SEQLOOM_HOME", scratch)
        every = runs(arguments.data, Path(scratch))
        for name in arguments.corpora or every:
            started = time.perf_counter()
            result = seqloom.train(**{"source": arguments.data / name, "name": name} | every[name])
            print(f"{name}: {time.perf_counter() - started:.0f} s in all")
            for model, own in result.models.items():
                scores = ", ".join(
                    f"{key} {value:.5g}" for key, value in (own.test or own.train).items() if value is not None
                )
                print(f"  {model} ({own.train_seconds:.1f} s): {scores}", flush=True)


if __name__ == "__main__":
    main()
