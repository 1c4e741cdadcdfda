import pickle
import subprocess
import sys

import pytest

from seqloom.predictors.registry import model_class
from seqloom.settings.config import Config
from seqloom.settings.models import MODELS


@pytest.mark.parametrize(("name", "task"), [(name, task) for name, entry in MODELS.items() for task in entry.tasks])
def test_a_model_has_its_own_settings_under_its_name(name, task):
    kind, (plain,) = model_class(name, task), Config.__bases__
    assert (kind.name, kind.settings_class) == (name, type(Config().settings_of(name)))
    assert name in Config().model_dump() and name.replace("-", "_") not in plain.model_fields


def test_the_run_form_starts_with_the_source_and_ends_with_the_models():
    keys, models = list(Config.model_json_schema()["properties"]), [name for name in MODELS if MODELS[name].tasks]
    assert (keys[0], keys[-len(models) :]) == ("source", models)


def test_a_config_can_be_sent_to_another_process():
    config = Config.parse({"kneser-ney": {"order": 3}})
    assert pickle.loads(pickle.dumps(config)) == config


def test_loading_a_config_imports_no_model():
    code = "import sys, seqloom.settings.loading as own; own.load_config(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "numba", "numpy", "seqloom.predictors"} & set(loaded.split())
