"""Searches settings with Optuna. Trials see dev only, and weak ones are stopped early."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import optuna

from seqloom.models.progress import Progress
from seqloom.predictors import registry
from seqloom.settings.config import Config
from seqloom.settings.errors import InputError, SeqloomError
from seqloom.settings.loading import load_config
from seqloom.settings.sweep import Range
from seqloom.tasks import scoring, training
from seqloom.tasks.orchestration import stage
from seqloom.tasks.plan import Plan, make_plan, swept_model
from seqloom.tasks.reports.data import Table
from seqloom.tasks.run import Run
from seqloom.tasks.state.store import Artifact, Facts
from seqloom.tasks.training import Materials

_VERSION = 1
_RISING = ("accuracy", "f1")


class Sweep:
    def __init__(self, run: Run) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.run, self.space, self.model = run, run.config.sweep.space, swept_model(run.plan)
        self.changes_data = any(key.partition(".")[0] not in registry.MODELS for key in self.space)
        # Perplexities over unlike vocabularies say nothing about each other.
        can_prune = not (self.changes_data and run.recipe.task == "lm")
        self.study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(n_startup_trials=5, seed=run.config.seed),
            pruner=optuna.pruners.MedianPruner(3, n_warmup_steps=2) if can_prune else optuna.pruners.NopPruner(),
        )
        self.last: Artifact | None = None
        self.results: list[tuple[optuna.Trial, Facts]] = []

    def trials(self) -> Iterator[tuple[optuna.Trial, Plan]]:
        """The first has the settings as they are. Few enough choices are each tried once."""
        yield self.study.ask(), self.run.plan
        count = self.run.config.sweep.trials
        if not any(map(Range.of, self.space.values())) and (size := prod(map(len, self.space.values()))) <= count:
            count = size
            for values in product(*self.space.values()):
                self.study.enqueue_trial(dict(zip(self.space, values, strict=True)))
        for _ in range(count):
            trial = self.study.ask()
            try:
                plan = self._plan({key: self._suggest(trial, key, values) for key, values in self.space.items()})
            except InputError as error:  # settings that are fine alone, but not together
                self.tell(trial, {"state": "failed", "error": str(error), "score": None})
            else:
                yield trial, plan

    def _suggest(self, trial: optuna.Trial, key: str, values: list[str]) -> Any:
        if not (bounds := Range.of(values)):
            return trial.suggest_categorical(key, values)
        if isinstance(_value(load_config(self.run.config, {key: bounds.low}), key), int):
            return trial.suggest_int(key, int(float(bounds.low)), int(float(bounds.high)), log=bounds.log)
        return trial.suggest_float(key, float(bounds.low), float(bounds.high), log=bounds.log)

    def _plan(self, values: dict[str, Any]) -> Plan:
        plan = make_plan(load_config(self.run.config, values), self.run.store, like=self.run.plan)
        plan.notes = [plan.notes[0], *self.run.plan.notes[1:]]
        return plan

    def tell(self, trial: optuna.Trial, facts: Facts) -> None:
        self.results.append((trial, facts))
        if facts["state"] == "finished":
            self.study.tell(trial, facts["score"] * (1 if facts["measure"] in _RISING else -1))
        else:
            self.study.tell(trial, state=optuna.trial.TrialState["PRUNED" if facts["state"] == "pruned" else "FAIL"])
        outcome = (
            f"{facts['measure']} {facts['score']:.4f}"
            if facts["score"] is not None
            else facts.get("error", "stopped early")
        )
        self.run.say(f"Trial {trial.number} ({_told(trial.params)}): {outcome}")

    def best(self) -> tuple[dict[str, Any], Plan]:
        if not any(facts["state"] == "finished" for _, facts in self.results):
            raise SeqloomError(f"No trial finished. The first ended with: {self.results[0][1]['error']}")
        values = self.study.best_params
        self.run.say(f"Best: trial {self.study.best_trial.number} ({_told(values)}).")
        plan = self._plan(values)
        return {key: _value(plan.config, key) for key in values}, plan

    def table(self) -> Table:
        measure = next(facts["measure"] for _, facts in self.results if facts["state"] == "finished")
        rows = [
            [trial.number, *(trial.params.get(key, "as set") for key in self.space), facts["score"], facts["state"]]
            for trial, facts in self.results
        ]
        return Table(f"Trials of {self.model}", ["trial", *self.space, f"dev {measure}", "outcome"], rows)


def _value(config: Config, key: str) -> Any:
    value: Any = config
    for part in key.replace("-", "_").split("."):
        value = getattr(value, part)
    return value


def _told(values: dict[str, Any]) -> str:
    return (
        ", ".join(
            f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}" for key, value in values.items()
        )
        or "as set"
    )


def start_trial(run: Run, sweep: Sweep, trial: optuna.Trial, materials: Materials) -> Callable[[], None]:
    """Returns the way to wait for the trial, record it and tell the sweep."""
    if not materials.corpus.selects:
        raise InputError("A sweep chooses on dev, and there is too little dev data. Add some.")
    model, arguments = sweep.model, (run, sweep.model, Judge(trial), materials, sweep.last)
    if all(training.is_portable(run, own) for own in run.plan.models):
        pending = run.workers.start(run_trial, *arguments, wants_gpu=training.wants_gpu(run, model))
    else:
        pending = partial(run_trial, *arguments)

    def finish() -> None:
        with run.tracked.child(f"trial {trial.number}") as tracked:
            sweep.last = pending()
            facts = sweep.last.facts
            with warnings.catch_warnings(action="ignore"):  # of epochs that a trial in this process has reported
                for point in facts["curves"]:
                    _report(trial, point)
            params = scoring.params_of(run, model, facts.get("tuned", {})) | {"device": facts.get("device", "-")}
            metrics = {f"dev_{key}": value for key, value in facts.get("dev", {}).items()}
            tags = {
                "seqloom.trial": facts["state"],
                "seqloom.swept": _told({key: _value(run.config, key) for key in sweep.space}),
            }
            tracked.log(params, metrics | {"train_seconds": facts.get("train_seconds")}, tags)
            tracked.log_curves(facts["curves"])
        sweep.tell(trial, facts)

    return finish


class Judge:
    """Stops a weak trial. On another machine it has a copy of the study as it was when the trial started."""

    def __init__(self, trial: optuna.Trial) -> None:
        self.trial, self.number, self.curves = trial, trial.number, list[dict[str, float]]()

    def watch(self, step: Progress) -> None:
        if step.metrics:
            self.curves.append({"epoch": step.epoch, **step.metrics})
            if _report(self.trial, self.curves[-1]) and step.done < 1 and self.trial.should_prune():
                raise optuna.TrialPruned


@stage("trial {judge.number} of {model} on {run.plan.name}")
def run_trial(run: Run, model: str, judge: Judge, materials: Materials, earlier: Artifact | None) -> Artifact:
    """Whether it is stopped depends on the trials before it, so it is stored under the last of them."""
    corpus = materials.corpus

    def build(folder: Path) -> Facts:
        try:
            parts = [training.train_model.fn(run, part, materials, []) for part in run.plan.parts_of(model)]
            trained = training.train_model.fn(run, model, materials, parts, None, judge.watch)
        except optuna.TrialPruned:
            return {"state": "pruned", "score": None, "curves": judge.curves}
        except SeqloomError as error:
            return {"state": "failed", "score": None, "curves": judge.curves, "error": str(error)}
        found = run.load(trained.path / "model").evaluate(corpus.read("dev"))
        measure = "bits_per_character" if run.recipe.task == "lm" else found.headline
        facts = {key: trained.facts[key] for key in ("curves", "tuned", "device", "train_seconds")}
        return facts | {"state": "finished", "measure": measure, "score": found.scores[measure], "dev": found.scores}

    versions = [_VERSION, *(registry.MODELS[own].version for own in run.plan.models)]
    settings = run.config.model_dump(
        mode="json",
        include={"processes", "device", "seed", "vocabulary", *(own.replace("-", "_") for own in run.plan.models)},
    )
    inputs = [versions, run.recipe, settings, run.plan.digests, corpus.digest("train"), corpus.digest("dev"), earlier]
    return run.store.get("trial", inputs, build)


def _report(trial: optuna.Trial, point: dict[str, float]) -> bool:
    """Tells Optuna an epoch's dev score, if it has one."""
    for name, value in point.items():
        if name.startswith("dev_"):
            trial.report(value if name.removeprefix("dev_") in _RISING else -value, int(point["epoch"]))
            return True
    return False
