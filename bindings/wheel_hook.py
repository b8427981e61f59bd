"""Builds what a wheel holds beside its Python code, all of which goes under moonkiln/native/."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NEEDS = """Building Moonkiln needs a C compiler, ninja and Lua 5.4. On Debian or Ubuntu:
  apt-get install {packages}"""
GLIBC_PARTS = re.compile(r"lib(c|m|dl|pthread|rt)\.so\.\d|ld-linux.*")
OLDEST_GLIBC_MINOR = 17


def platform_tag(binaries: list[Path]) -> str:
    """manylinux, from the newest glibc that they need, unless they need any other library too."""
    platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
    command = ["readelf", "--wide", "--dynamic", "--version-info", *map(str, binaries)]
    listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    minors = [int(minor) for minor in re.findall(r"\bGLIBC_2\.(\d+)", listing)]
    minors += [36] if "GLIBC_ABI_DT_RELR" in listing else []  # the one version that is not named by its number
    if not minors or not all(map(GLIBC_PARTS.fullmatch, re.findall(r"\(NEEDED\).*\[(.*)\]", listing))):
        return platform
    return platform.replace("linux", f"manylinux_2_{max(OLDEST_GLIBC_MINOR, *minors)}")


class NativeParts(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("Moonkiln has compiled parts, so it cannot be installed in editable mode")
        self.scratch = tempfile.TemporaryDirectory()
        root, native = Path(self.root), Path(self.scratch.name, "native")
        native.mkdir()
        self.build_generator(native / "moonkiln")
        self.build_planner(native / "planner.so")
        self.build_kernels(native / "kernels.so")
        shutil.copytree(root / "tests/emulator", native / "emulator")
        files = (path for path in sorted(native.rglob("*")) if path.is_file())
        build_data["force_include"] |= {str(path): f"moonkiln/{path.relative_to(native.parent)}" for path in files}
        # Nothing links to Python or to a framework, so only the platform counts.
        build_data["tag"] = "py3-none-" + platform_tag([native / "moonkiln", *native.glob("*.so")])
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()

    def run(self, *command: str | Path) -> None:
        subprocess.run(command, cwd=self.root, check=True)

    def compile(self, bundle: Path, library: Path) -> None:
        flags = ("-O2", "-shared", "-fPIC", "-s", "-DMOONKILN_IMPLEMENTATION", "-xc")
        self.run(os.getenv("CC", "cc"), *flags, bundle / "moonkiln.h", "-ldl", "-lm", "-o", library)

    def build_generator(self, program: Path) -> None:
        try:
            self.run("ninja", "build/moonkiln", "build/script")
        except (OSError, subprocess.CalledProcessError) as error:
            packages = Path(self.root, "tools/build/packages.txt").read_text()
            raise RuntimeError(NEEDS.format(packages=" ".join(packages.split()))) from error
        shutil.copy(Path(self.root, "build/moonkiln"), program)

    def build_planner(self, library: Path) -> None:
        bundle = Path(self.scratch.name, "planner")
        self.run("build/script", "bindings/planner.lua", bundle)
        self.compile(bundle, library)
        shutil.copy(bundle / "api.json", library.parent)

    def build_kernels(self, library: Path) -> None:
        """Those of the manifest that MOONKILN_WHEEL_KERNELS names or, where there is nvcc, of the default one."""
        toolkit = Path(os.getenv("CUDA_HOME", "/usr/local/cuda"), "bin")
        has_nvcc = os.getenv("NVCC") or shutil.which("nvcc") or shutil.which("nvcc", path=toolkit)
        manifest = os.getenv("MOONKILN_WHEEL_KERNELS") or ("templates/default.lua" if has_nvcc else "none")
        if manifest != "none":
            bundle = Path(self.scratch.name, "bundle")
            self.run("build/moonkiln", "generate", manifest, "--embed", "-o", bundle)
            if json.loads((bundle / "moonkiln.json").read_bytes())["prefix"]:
                raise RuntimeError(f"{manifest} has a prefix; the kernels of a wheel take none")
            self.compile(bundle, library)
