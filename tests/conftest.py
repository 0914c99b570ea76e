from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=50, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def get_shared_data_directory(name):
    directory = Path(__file__).resolve().parents[2] / "shared" / "data" / name
    if not directory.is_dir():
        pytest.skip(f"needs the real data in ../shared/data/{name}")
    return directory


@pytest.fixture(scope="session")
def crema_d():
    return get_shared_data_directory("crema-d")


@pytest.fixture(scope="session")
def studyforrest():
    return get_shared_data_directory("studyforrest")
