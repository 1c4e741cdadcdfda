"""The scripts that people would otherwise run. `python peers.py NAME ARGUMENT...` runs one."""

import json
import sys


def kenlm_score(binary, text):
    import kenlm

    model = kenlm.Model(binary)
    with open(text, encoding="utf-8") as lines:  # noqa: PTH123  importing pathlib would count against the peer
        sys.stdout.writelines(json.dumps({"log_prob": model.score(line)}) + "\n" for line in lines)


def crfsuite_train(train, model):
    from pathlib import Path

    from tagger_speed import train_peer

    train_peer(Path(train), model, "lbfgs")


def crfsuite_tag(model, text):
    from pathlib import Path

    import pycrfsuite
    from tagger_speed import peer_features, read_rows

    (tagger := pycrfsuite.Tagger()).open(model)
    for rows in read_rows(Path(text)):
        sys.stdout.writelines(map("{} {}\n".format, (row[0] for row in rows), tagger.tag(peer_features(rows))))


def empty_flow():
    import mlflow
    from prefect import flow

    @flow
    def empty():
        with mlflow.start_run():
            pass

    empty()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
