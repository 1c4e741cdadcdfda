"""A registered name stands for one task and one kind of label."""

import json
from collections.abc import Collection
from typing import Any

from seqloom.corpus.columns import CONLLU_COLUMNS
from seqloom.predictors import saved
from seqloom.settings.data import Recipe
from seqloom.settings.errors import InputError
from seqloom.tasks.tracking.registry import MODEL, Registry

KIND = "seqloom.kind"


def kind_of(recipe: Recipe) -> dict[str, Any]:
    layout = recipe.layout
    column = layout.label_column if recipe.task in ("tag", "forecast") else None
    if column and layout.format == "conllu" and column.isdecimal():
        column = CONLLU_COLUMNS[int(column) - 1]
    return {"task": recipe.task, "label_column": column, "layout": f"{layout.format} {layout.width}"}


def check_kind(models: Registry, recipe: Recipe, labels: Collection[str] = ()) -> None:
    """Columns of files that are laid out differently cannot be compared, so there the `labels` must mostly agree."""
    if not (entry := models.entry()):
        return
    old, new = json.loads(entry.tags.get(KIND, "{}")), kind_of(recipe)
    is_alike = old.get("layout") == new["layout"] or recipe.task == "forecast"
    if old.get("task") != new["task"]:
        cause = f"a model of the task '{old['task']}', not '{new['task']}'" if old else "a model that is not seqloom's"
    elif is_alike and str(old["label_column"]).lower() != str(new["label_column"]).lower():
        cause = f"a model of the label column {old['label_column']}, not {new['label_column']}"
    elif (
        not is_alike and labels and (known := _labels_of_champion(models)) and 2 * len(known & {*labels}) <= len(known)
    ):
        cause = f"a model of other labels, such as {', '.join(sorted(known - {*labels})[:3])}"
    else:
        return
    raise InputError(f"The name '{models.name}' belongs to {cause}. Choose another --name.")


def _labels_of_champion(models: Registry) -> set[str]:
    if not (champion := models.champion()):
        return set()
    from seqloom.corpus.schemes import TagSet

    return set(TagSet.from_json(saved.read(models.folder_of(champion) / MODEL).facts["tagset"]).labels.values)
