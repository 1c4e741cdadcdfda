"""The home's MLflow server with its UI. It is one process, where `mlflow server` starts sixteen."""

import os
import sys

from seqloom.tasks.servers import loopback
from seqloom.tasks.state.home import home_folder, home_path
from seqloom.tasks.tracking import connection


def mlflow_server(port: int) -> loopback.Server:
    own = {
        "SEQLOOM_HOME": str(home_path()),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
    }
    return loopback.Server("MLflow's server", __name__, port, os.environ | own, home_folder("mlflow") / "server.log")


def _serve(port: int) -> None:
    connection.connect()
    from mlflow.server import constants

    os.environ.update(
        {
            "MLFLOW_TRACKING_URI": connection.tracking_uri(),
            constants.BACKEND_STORE_URI_ENV_VAR: connection.tracking_uri(),
            constants.REGISTRY_STORE_URI_ENV_VAR: connection.tracking_uri(),
            constants.ARTIFACT_ROOT_ENV_VAR: "mlflow-artifacts:/",
            constants.SERVE_ARTIFACTS_ENV_VAR: "true",
            constants.ARTIFACTS_DESTINATION_ENV_VAR: (home_folder("mlflow") / "served").as_uri(),
        }
    )
    from mlflow.server.fastapi_app import create_fastapi_app

    # MLflow's assistant runs commands on this machine, and this server has no password.
    loopback.serve(create_fastapi_app(), port, home_folder("mlflow") / "mlflow.db", closed="/mlflow/assistant")


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
