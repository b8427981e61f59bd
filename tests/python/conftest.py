"""The suite runs on the emulator if MOONKILN_EMULATE is set, and otherwise on a GPU."""

import os
import zlib

import pytest
import torch
from reference import DEVICE

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
if DEVICE == "cpu":
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a real GPU")


def pytest_runtest_setup(item):
    if DEVICE == "cpu" and item.get_closest_marker("gpu"):
        pytest.skip("needs a GPU")
    torch.manual_seed(zlib.crc32(item.name.encode()))
