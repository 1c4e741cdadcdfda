"""The code of a logged MLflow model. MLflow stores a copy of this file and runs it, so nothing is pickled."""

from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel

import seqloom


class SeqloomModel(PythonModel):
    """Takes lines of raw text, and answers as `seqloom tag` or `seqloom score` does. A forecaster's are numbers."""

    def load_context(self, context: Any) -> None:
        self.model = seqloom.load(context.artifacts["model"])

    def predict(self, model_input: list[str], params: dict[str, Any] | None = None) -> list[dict[str, Any]]:  # type: ignore[override]
        if self.model.recipe.task == "forecast":
            return [
                {"forecast": self.model.forecast([*map(float, line.replace(",", " ").split())], 64)}
                for line in model_input
            ]
        answer = self.model.score if self.model.recipe.task == "lm" else self.model.tag
        return [result.to_dict() for result in answer(model_input)]


set_model(SeqloomModel())
