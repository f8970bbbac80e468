import logging

import numpy as np
import pytest
import torch
from support import blobs

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    np.savez(root / "blobs.npz", **blobs())
    return root


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test reads the user's data or cache, or writes into the checkout."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLLIGHT_DATA", str(tmp_path / "user data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    torch.manual_seed(0)
    logging.getLogger("cllight").setLevel(logging.NOTSET)  # a table's cell that runs in this process raises it


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
