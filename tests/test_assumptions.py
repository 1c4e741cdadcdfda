"""A library ignores a variable that it has renamed, so each one that seqloom sets must still be known to it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def variables(prefix):
    sources = (
        path.read_text("utf-8") for folder in ("seqloom", "flows", "tasks") for path in (ROOT / folder).rglob("*.py")
    )
    names = {name for source in sources for name in re.findall(rf'"({prefix}_[A-Z_]+)"', source)}
    assert len(names) > 1
    return names


def test_prefect_knows_each_of_its_variables():
    from prefect.settings import Settings
    from prefect.settings.legacy import _get_valid_setting_names

    assert variables("PREFECT") <= _get_valid_setting_names(Settings)


def test_mlflow_knows_each_of_its_variables():
    from mlflow import environment_variables

    assert variables("MLFLOW") <= {getattr(own, "name", "") for own in vars(environment_variables).values()}


def test_ray_reads_each_of_its_variables():
    folder = Path(pytest.importorskip("ray").__file__).parent
    read = "".join(
        path.read_text("utf-8") for part in ("_common", "_private") for path in (folder / part).rglob("*.py")
    )
    assert not {name for name in variables("RAY") if name not in read}
