"""Steps that read artifacts, call plain functions, write artifacts and record them."""

import os

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "RAY_USAGE_STATS_ENABLED": "0",
}
# Prefect and MLflow read these when they are first imported, which happens only from this package on.
os.environ.update(NO_TELEMETRY | {name: os.environ[name] for name in NO_TELEMETRY if name in os.environ})
