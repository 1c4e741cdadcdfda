"""The mathematics: arrays in, arrays out. Nothing here imports Polars, pydantic, Prefect or MLflow."""
