import logging
import os

import numpy as np
import pytest
import torch
from support import blobs

torch.set_num_threads(1)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import ONNX Runtime themselves


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    np.savez(root / "blobs.npz", **blobs())
    return root


@pytest.fixture(scope="session", autouse=True)
def shared_graphs(tmp_path_factory):
    """Each backbone is converted to ONNX once, for all tests and all of xdist's workers."""
    root = tmp_path_factory.getbasetemp()
    os.environ["CLLIGHT_GRAPHS"] = str((root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "graphs")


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


@pytest.fixture(autouse=True)
def no_unasked_graphs(request, monkeypatch):
    """Converting an adapted learner takes seconds, so a test that wants that names the fixture ``converts``."""
    if "converts" not in request.fixturenames:
        monkeypatch.setattr("cllight.learner.learner_graph.keep_adapted_ready", lambda run: None)


@pytest.fixture
def converts():
    pass
