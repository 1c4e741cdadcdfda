"""The whole `train` command on 100 MB and 1 GB under a memory budget, beside `lmplz`. It needs 40 GB of disk."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import growing_text
import psutil
from timing import in_new_process, main, row, watched


def train(text, dev, home, memory, use=None):
    """The result, seconds and MB, and the model's own record with the hash of its files."""
    options = ["--models=kneser-ney", "--tokenizer=whitespace", f"--dev={dev}", "--test=none", f"--memory={memory}"]
    environment = os.environ | {"SEQLOOM_HOME": str(home)}
    out, seconds, peak = watched(
        sys.executable, "-P", "-m", "seqloom", "train", text, *options, "--json", env=environment
    )
    result = json.loads(out)
    model = Path(result["models"]["kneser-ney"]["path"])
    facts = json.loads((model.parent / "manifest.json").read_text())["facts"]
    facts["ngrams"] = json.loads((model / "model.json").read_text())["ngrams"]
    if use:
        use(model)
    for folder in ("artifacts", "mlflow/artifacts"):
        shutil.rmtree(home / folder)
    return result, seconds, peak, facts


def apply(model, text, out):
    """With a model that is larger than the budget."""
    for name, more in (("score", []), ("filter", ["--out", out])):
        _, seconds, peak = watched(
            sys.executable, "-P", "-m", "seqloom", name, model, text, "--memory=2GB", *more, stdout=subprocess.DEVNULL
        )
        print(f"| {name}, {text.stat().st_size / 1e6:.0f} MB | {seconds:.3g} s | | | {peak:.0f} MB |", flush=True)


def budget(data):
    seed = data("wikitext-2/wiki.train.tokens").read_text().replace("<unk>", "UNK").replace(" . ", " .\n")
    dev, home, stages = data("wikitext-2/wiki.valid.tokens"), data.scratch / "home", {}
    train(dev, data("wikitext-2/wiki.test.tokens"), home, "20MB")  # compiles the kernels and creates the databases
    for size in (10**8, 10**9):
        in_new_process(growing_text.write, seed, text := data.scratch / f"{size}.txt", size)
        use = partial(apply, text=data.scratch / f"{10**8}.txt", out=data.scratch / "kept") if stages else None
        result, seconds, peak, facts = train(text, dev, home, "2GB", use)
        stages[size] = {own["name"]: own["seconds"] for own in result["stages"]}
        arpa = data.scratch / "peer.arpa"
        _, theirs, their_peak = watched(
            "lmplz", "-o", 5, "-S", "2G", "-T", data.scratch, "--text", text, "--arpa", arpa
        )
        arpa.unlink()
        note = f"{peak:.0f} and {their_peak:.0f} MB; n-grams {facts['ngrams']}; {facts['bytes'] / 1e6:.0f} MB on disk"
        row(f"Text to a 5-gram model, {size / 1e6:.0f} MB", seconds, "lmplz -S 2G", theirs, note)
        if psutil.virtual_memory().available > 20 * size:
            _, seconds, peak, plain = train(text, dev, home, "1TB")
            note = f"{peak:.0f} MB; the same model: {plain['digest'] == facts['digest']}"
            row("The same without a budget", seconds, "lmplz -S 2G", theirs, note)
    print("\n| Stage | Task seconds, 100 MB | 1 GB | Ratio |\n|---|---|---|---|")
    for name, small in stages[10**8].items():
        print(f"| {name} | {small:.1f} | {stages[10**9][name]:.1f} | {stages[10**9][name] / small:.1f} |")


if __name__ == "__main__":
    main(__doc__, {"budget": budget})
