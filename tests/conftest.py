import gc
import os

import pytest
from hypothesis import Phase, settings

# Most draws are seeds, which gain nothing from minutes of shrinking.
settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=60, phases=[Phase.explicit, Phase.generate]
)
settings.load_profile("quick")
# The workers already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["ADAPTGEN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


def pytest_collection_finish():
    # Or every full collection walks all that sympy, pandas and matplotlib have imported.
    gc.freeze()
    gc.set_threshold(50_000)
