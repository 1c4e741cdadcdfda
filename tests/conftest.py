import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpora():
    """The folder of real corpora. Tests that need it are skipped without it."""
    if not os.environ.get("SEQLOOM_TEST_DATA"):
        pytest.skip("SEQLOOM_TEST_DATA is not set")
    return Path(os.environ["SEQLOOM_TEST_DATA"])
