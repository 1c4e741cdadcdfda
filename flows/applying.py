"""From a folder of text to a folder of answers."""

from typing import Any

from prefect import flow

from seqloom.settings.batch import BatchConfig
from seqloom.tasks import applying
from seqloom.tasks.run import title


@flow(name="seqloom-apply", flow_run_name=title, persist_result=False)
def apply(config: BatchConfig) -> dict[str, Any]:
    """Tags or scores each file of a folder. A file that this model has already answered is passed over."""
    with applying.open_batch(config) as batch:
        failures = [fault for group in batch.groups() for fault in applying.answer_files(batch, group)]
        return applying.conclude(batch, failures)
