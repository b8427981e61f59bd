"""Installing, the command, the cache, and bundles. Most of it runs in fresh processes, outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import moonkiln
import moonkiln.torch as mk
import pytest
import torch
from moonkiln import _build, _bundles, _library
from moonkiln._descriptor import Array, Descriptor
from moonkiln._operations import OPERATIONS
from moonkiln.torch import _launch
from reference import DEVICE, qkv

ROOT = Path(__file__).parents[2]
PIP_INSTALL = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--target"]
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")

PLAN_WITHOUT_A_FRAMEWORK = """
import sys
from moonkiln import _bundles, _descriptor, _operations

arrays = {"cu_seqlens": _descriptor.Array((3,), "int32")}
descriptor = _descriptor.Descriptor("thd", _operations.OPERATIONS["thd_ring_spans"].fields(arrays, {"ranks": 2}))
device = _bundles.planner()["mk_device_init"](90)
print(*(_bundles.try_plan(library, device, descriptor).kernel.decode() for library in _bundles.shipped()))
assert not {"torch", "jax"} & set(sys.modules)
"""


def run(*command, cwd=None, **environment):
    done = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def plan_of_installed(site):
    assert "attention_forward" in run(site / "bin/moonkiln", "list", cwd=site.parent, PYTHONPATH=str(site))
    return run(sys.executable, "-c", PLAN_WITHOUT_A_FRAMEWORK, cwd=site.parent, PYTHONPATH=str(site)).strip()


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    if not (shutil.which("lua5.4") and (ROOT / "pyproject.toml").exists()):
        pytest.skip("needs the sources, and Lua to build them")
    folder = tmp_path_factory.mktemp("sdist")
    run(sys.executable, "-m", "hatchling", "build", "--target", "sdist", "--directory", folder, cwd=ROOT)
    return next(folder.glob("*.tar.gz"))


def test_install_from_an_sdist(sdist, tmp_path):
    run(*PIP_INSTALL, tmp_path / "site", "--no-cache-dir", sdist, cwd=tmp_path, MOONKILN_WHEEL_KERNELS="none")
    assert plan_of_installed(tmp_path / "site") == ""


@needs_nvcc
def test_install_from_git_with_kernels(sdist, tmp_path):
    run("tar", "xf", sdist, "--strip-components=1", "--one-top-level=repository", cwd=tmp_path)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m test"):
        run("git", *command.split(), cwd=tmp_path / "repository")
    (manifest := tmp_path / "few.lua").write_text('return { arch = "sm_90a", kernels = { { op = "thd" } } }')
    url = f"git+file://{tmp_path}/repository"
    run(*PIP_INSTALL, tmp_path / "site", "--no-cache-dir", url, cwd=tmp_path, MOONKILN_WHEEL_KERNELS=str(manifest))
    assert plan_of_installed(tmp_path / "site").startswith("thd_index")


def test_the_wheel_has_a_true_manylinux_tag_and_the_licences():
    wheels = list(ROOT.glob("build/python/dist/*.whl"))
    if not (wheels and shutil.which("auditwheel")):
        pytest.skip("needs the wheel and the auditwheel of test_with_pytest")
    verdict = " ".join(run("auditwheel", "show", wheels[0]).split())
    assert f'consistent with the following platform tag: "{wheels[0].stem.split("-")[-1]}"' in verdict
    assert "-manylinux_2_" in wheels[0].name
    with zipfile.ZipFile(wheels[0]) as wheel:
        (notices,) = (wheel.read(name).decode() for name in wheel.namelist() if name.endswith("THIRD_PARTY_LICENSES"))
    for library in ("Lua ", "LuaFileSystem", "LPeg", "argparse", "dkjson", "libmd"):
        assert library in notices


def test_the_command_passes_on_the_status():
    done = subprocess.run(
        [sys.executable, "-m", "moonkiln", "list", "--op", "nonesuch"], capture_output=True, text=True
    )
    assert done.returncode == 2 and "nonesuch" in done.stderr


BUILD_SLOWLY = """
import os, sys, time
from moonkiln._cache import cached

def build(path):
    print("built", end=" ")
    path.write_text("half")
    if sys.argv[1] == "die":
        os._exit(1)
    time.sleep(0.3)
    path.write_text("whole")

print(cached("slow", ["input"], build).read_text())
"""


def test_processes_share_one_build_and_survive_a_dead_one(tmp_path, monkeypatch):
    monkeypatch.setenv("MOONKILN_CACHE", str(tmp_path))
    assert subprocess.run([sys.executable, "-c", BUILD_SLOWLY, "die"]).returncode == 1
    racers = [subprocess.Popen([sys.executable, "-c", BUILD_SLOWLY, "live"], stdout=subprocess.PIPE) for _ in range(4)]
    assert sorted(racer.communicate()[0] for racer in racers) == [b"built whole\n"] + [b"whole\n"] * 3


def odd_call():
    arrays = {"q": Array((1, 1, 2, 24), "float16"), **dict.fromkeys("kv", Array((1, 9, 1, 24), "float16"))}
    return Descriptor("attention_decode", OPERATIONS["decode"].fields(arrays, {})), _bundles.planner()[
        "mk_device_init"
    ](90)


@needs_nvcc
def test_a_missing_kernel_is_built_once_or_explained(tmp_path, monkeypatch):
    """Planning needs no GPU, so this follows the GPU's path on any machine."""
    (descriptor, device), nvcc = odd_call(), shutil.which("nvcc")
    monkeypatch.setenv("MOONKILN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NVCC", str(tmp_path / "no-nvcc"))
    with pytest.raises(ValueError, match="(?s)no kernel in this bundle fits.*load_bundle") as refusal:
        _bundles.build_for(descriptor, device, emulated=False)

    monkeypatch.setenv("NVCC", nvcc)
    built = _bundles.build_for(descriptor, device, emulated=False)
    (command,) = (line.split() for line in str(refusal.value).splitlines() if line.startswith("    moonkiln generate"))
    run(sys.executable, "-m", *command, cwd=tmp_path)

    monkeypatch.setenv("NVCC", str(tmp_path / "no-nvcc"))
    _bundles.on_demand.cache_clear()
    assert _bundles.build_for(descriptor, device, emulated=False).path == built.path
    monkeypatch.setitem(_bundles.loaded, False, [])
    moonkiln.load_bundle(tmp_path / "DIR")
    for library in (built, *_bundles.loaded[False]):
        assert _bundles.try_plan(library, device, descriptor).kernel.startswith(b"attention_decode_d")


def test_the_plan_names_the_missing_entry():
    descriptor, device = odd_call()
    plan, _ = _bundles.plan_of(_bundles.planner(), device, descriptor)
    assert plan.missing.startswith(b'{ op = "attention_decode", head_dim = ')
    assert plan.missing.endswith(b'arch = "sm_90a" }')


def test_configure_reaches_the_device_of_later_calls():
    inputs = qkv((1, 9), (1, 9))

    def sm_count_and_result():
        result = mk.attention(*inputs)
        (call,) = _launch.prepared.values()
        return _library.API.type("mk_device").from_address(call.library["mk_device_of"](call.context)).sm_count, result

    moonkiln.configure()
    all_sms, before = sm_count_and_result()
    try:
        moonkiln.configure(sm_margin=1, dependent_launch=False)
        fewer_sms, after = sm_count_and_result()
    finally:
        moonkiln.configure(sm_margin=0, dependent_launch=True)
    assert fewer_sms == all_sms - 1 and sm_count_and_result()[0] == all_sms
    torch.testing.assert_close(after, before)
    with pytest.raises(ValueError, match="sm_margin is -1"):
        moonkiln.configure(sm_margin=-1)


def test_a_loaded_bundle_comes_first(tmp_path, monkeypatch):
    inputs = qkv((1, 9), (1, 9))
    before = mk.attention(*inputs)
    entry = "--op attention_forward --head-dim 64 --dtype bf16 --arch sm_80 --tile-m 64 --prefix mine".split()
    run(
        sys.executable, "-m", "moonkiln", "generate", *entry, "-o", tmp_path, *(["--embed"] if DEVICE == "cuda" else [])
    )
    monkeypatch.setitem(_bundles.loaded, DEVICE == "cpu", [])
    moonkiln.load_bundle(tmp_path)
    moonkiln.preload()
    with pytest.raises(ValueError, match="device_ordinal is 99"):
        moonkiln.preload(99)
    torch.testing.assert_close(mk.attention(*inputs), before, atol=2e-2, rtol=2e-2)
    assert [call.library.prefix for call in _launch.prepared.values()] == ["mine_"]
    _launch.prepared.clear()


@pytest.mark.parametrize(
    ("dim", "way", "kernel"),
    [(56, "", "d64"), (48, "", "d48"), (48, "turned off", "d64"), (48, "no compiler", "d64")],
)
def test_a_padded_head_dim_gets_its_exact_kernel(dim, way, kernel, monkeypatch):
    def planned(dim):
        arrays = dict.fromkeys("qkv", Array((1, 9, 2, dim), "bfloat16"))
        descriptor = Descriptor("attention_forward", OPERATIONS["attention"].fields(arrays, {}))
        return _bundles.serve(descriptor, _bundles.EMULATOR if DEVICE == "cpu" else 0)

    def fail(*arguments):
        attempts.append(arguments)
        raise _build.BuildError("cannot run nvcc")

    wheel, attempts = [planned(64)[0]], []
    monkeypatch.setattr(_bundles, "shipped", lambda: wheel)
    monkeypatch.setattr(_bundles, "at_hand", lambda _: wheel)
    monkeypatch.setattr(_bundles, "unbuildable", set())
    monkeypatch.setitem(_bundles.choices, "exact_kernels", True)
    moonkiln.configure(exact_kernels=way != "turned off")
    if kernel == "d64":
        monkeypatch.setattr(_bundles, "on_demand", fail)
    assert [planned(dim)[1].kernel.decode().split("_")[2] for _ in range(2)] == [kernel] * 2
    assert len(attempts) == (way == "no compiler")


def test_a_source_bundle_is_refused_for_a_gpu(tmp_path, monkeypatch):
    run(sys.executable, "-m", "moonkiln", "generate", "--op", "thd", "--arch", "sm_90a", "-o", tmp_path)
    monkeypatch.delenv("MOONKILN_EMULATE", raising=False)
    with pytest.raises(ValueError, match="is in source form; run: moonkiln generate .* --embed"):
        moonkiln.load_bundle(tmp_path)
