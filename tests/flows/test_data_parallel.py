import numpy as np
import pytest

import seqloom

EXACT = {"epochs": 2, "hidden": 8, "dropout": 0, "precision": "float32"}


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("gru", {"weight_dropout": 0, "batch_tokens": 96}),
        ("bigru-crf", {"word_dropout": 0, "sparse": 0, "batch_tokens": 100}),
    ],
)
def test_two_processes_match_one_with_the_same_global_batch(toy, file, model, settings):
    """Three lanes, and batches of uneven size, do not divide by two."""
    given = {"models": model, "device": "cpu", model: EXACT | settings}
    one, two = (
        seqloom.train(file(toy.conll(), "toy.conll"), **given, processes=count).models[model] for count in (1, 2)
    )
    assert one.path != two.path and two.train == pytest.approx(one.train, rel=1e-4)
    alone, together = (seqloom.load(own.path).to_bundle().arrays for own in (one, two))
    for name in alone:
        np.testing.assert_allclose(together[name], alone[name], atol=2e-4)


RESUMING = """
from pathlib import Path
from seqloom import Gru
from seqloom.corpus.sentences import Sentences
from seqloom.models.neural import checkpoints
from seqloom.models.progress import Checkpoint
from seqloom.predictors.base import Job
from seqloom.settings.data import Recipe

checkpoints._LEAST_SECONDS, checkpoints._OVERHEAD = 0, 1e9
text = Sentences.of([[str(n * m % 11) for m in range(7)] for n in range(60)])

def learn(checkpoint=None, until=2):
    def report(step):
        heard.append(step)
        if step.done > until:
            raise InterruptedError
    heard = []
    job = Job(Recipe(context="stream"), text, report=report, checkpoint=checkpoint, device="cpu")
    return Gru.learn(job, Gru.settings_class(epochs=3, hidden=8, dropout=0.3, steps=4, batch_tokens=16)), len(heard)

calm, steps = learn()
try:
    learn(Checkpoint(Path("saved")), 0.5)
except InterruptedError:
    import torch
    torch.distributed.barrier()
    resumed, rest = learn(Checkpoint(Path("saved")))
assert rest < 0.6 * steps and resumed.score(["1 2 3"]) == calm.score(["1 2 3"])
"""


def test_a_script_under_torchrun_resumes_with_each_process_as_it_was(site):
    (site.folder / "script.py").write_text(RESUMING)
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={site.free_port()}"]
    run = site.python("-m", "torch.distributed.run", *options, "script.py", GLOO_SOCKET_IFNAME="lo")
    assert run.end() == 0, run.said
