"""The operation of examples/rms_norm, called through a loaded bundle."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import moonkiln
import numpy as np
import pytest
import torch
from moonkiln import _bundles
from moonkiln.jax import call as jax_call
from moonkiln.torch import call
from reference import DEVICE

EXAMPLE = Path(__file__).parents[2] / "examples/rms_norm/templates"
KERNEL = "rms_norm_w64_t{}_mma_portable"

pytestmark = pytest.mark.skipif(not EXAMPLE.exists(), reason="needs the examples")


def generate(folder, templates, flags):
    command = [sys.executable, "-m", "moonkiln", "generate", "--op", "rms_norm", "--arch", "portable", *flags.split()]
    subprocess.run([*command, "--templates", templates, "-o", folder, *["--embed"] * (DEVICE == "cuda")], check=True)
    return folder


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("own"), EXAMPLE, "--width 64 --threads 32,64 --prefix own")


@pytest.fixture(autouse=True)
def loaded(bundle, monkeypatch):
    monkeypatch.setitem(_bundles.loaded, DEVICE == "cpu", [])
    moonkiln.load_bundle(bundle)


def inputs(width=64):
    return {
        name: torch.randn(shape).to(DEVICE, torch.bfloat16) for name, shape in (("x", (5, width)), ("weight", width))
    }


def expect_normalised(out, x, weight, epsilon):
    exact = x.double() * weight.double() * (x.double().square().mean(-1, keepdim=True) + epsilon).rsqrt()
    torch.testing.assert_close(out.double(), exact, atol=0, rtol=2**-7)


def test_a_result_is_allocated_from_the_plan():
    given = inputs()
    expect_normalised(call("rms_norm", **given, epsilon=0.5, returns="out"), **given, epsilon=0.5)
    (out,) = call("rms_norm", **given, epsilon=2.0, kernel=KERNEL.format(64), returns=["out"])
    expect_normalised(out, **given, epsilon=2.0)


def test_a_passed_tensor_is_written_in_place_and_never_copied():
    given, wide = inputs(), torch.zeros(5, 128, dtype=torch.bfloat16, device=DEVICE)
    assert call("rms_norm", **given, epsilon=0.5, out=wide[:, 64:]) == ()
    expect_normalised(wide[:, 64:], **given, epsilon=0.5)
    assert not wide[:, :64].any()
    with pytest.raises(ValueError, match="out.stride"):
        call("rms_norm", **given, out=wide[:, ::2])


def test_jax_traces_it():
    given = inputs()
    arrays = {name: jnp.asarray(tensor.float().cpu().numpy(), jnp.bfloat16) for name, tensor in given.items()}
    traced = jax.jit(
        lambda arrays: jax_call("rms_norm", **arrays, epsilon=0.5, kernel=KERNEL.format(32), returns="out")
    )
    expect_normalised(torch.tensor(np.asarray(traced(arrays), np.float32), device=DEVICE), **given, epsilon=0.5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epsilom": 1.0}, "mk_rms_norm_desc has no field epsilom; it has size, epsilon,"),
        ({"epsilon": "small"}, "epsilon is 'small'; it must be float"),
        ({"epsilon": torch.ones(1, device=DEVICE)}, "epsilon is a tensor; it must be float"),
        ({"weight": 1.0}, "weight is 1.0; it must be mk_tensor"),
        ({"kernel": "nonesuch"}, 'kernel is "nonesuch"'),
        ({"kernel": "x" * 5000}, "passes 4096 bytes"),
        ({"returns": "x"}, "x is named twice"),
        ({"returns": ["out", "other"]}, "names 2 results, but the plan of rms_norm has 1"),
        ({"returns": ()}, "out is absent"),
        ({"weight": torch.ones(64, dtype=torch.bfloat16, device=DEVICE, requires_grad=True)}, "requires a gradient"),
        (inputs(128), 'add to the manifest: { op = "rms_norm", width = 128,'),
    ],
)
def test_a_bad_call_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        call("rms_norm", **{**inputs(), "returns": "out", **change})


def test_an_unknown_operation_is_refused():
    with pytest.raises(ValueError, match="no loaded bundle describes mk_layer_norm"):
        call("layer_norm", **inputs(), returns="out")


def test_an_earlier_bundle_serves_only_if_its_descriptor_is_the_same(tmp_path):
    given = inputs()
    moonkiln.load_bundle(generate(tmp_path / "same", EXAMPLE, "--width 8"))
    expect_normalised(call("rms_norm", **given, epsilon=0.5, returns="out"), **given, epsilon=0.5)

    header = Path(shutil.copytree(EXAMPLE, tmp_path / "changed"), "rms_norm/api.h")
    header.write_text(header.read_text().replace("float epsilon;", "int64_t inserted; float epsilon;"))
    moonkiln.load_bundle(generate(tmp_path / "other", tmp_path / "changed", "--width 8"))
    with pytest.raises(ValueError, match="width = 64"):
        call("rms_norm", **given, epsilon=0.5, returns="out")


def test_the_header_is_read_only_if_the_record_lacks_the_api(bundle, tmp_path):
    record = json.loads((bundle / "moonkiln.json").read_text())
    assert _bundles.record_of(bundle) == record and record["prefix"] == "own_"

    older = {key: value for key, value in record.items() if key not in ("prefix", "api")}
    (tmp_path / "moonkiln.json").write_text(json.dumps(older))
    shutil.copy(bundle / "moonkiln.h", tmp_path)
    assert _bundles.record_of(tmp_path) == {"prefix": "own_", "form": record["form"], "api": []}

    (tmp_path / "moonkiln.json").write_text("{")
    with pytest.raises(ValueError, match="moonkiln.json is damaged"):
        moonkiln.load_bundle(tmp_path)
