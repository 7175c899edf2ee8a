"""The package installs from a wheel and from a git URL, and runs outside the checkout."""

import shutil
import subprocess
import sys
import zipfile

import pytest
import verified_pool
from harness import ROOT, run_command

PROGRAM = """
import sys, verified_pool
assert verified_pool.__file__.startswith(sys.prefix)
assert not [name for name in sys.modules if name.startswith(("verified_pool.model", "verified_pool.specs"))]
with verified_pool.ThreadPoolExecutor(2) as pool:
    print(sum(pool.map(abs, range(5))))
"""
PIP = [sys.executable, "-m", "pip", "--quiet"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the working tree, so uncommitted changes count and the checkout gets no build artifacts."""
    copy = tmp_path_factory.mktemp("source")
    for name in ("pool", "specs", "model"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "--message", "copy"]):
        run_command("git", *command, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_command(*PIP, "wheel", "--no-deps", "--wheel-dir", directory, source)
    return next(directory.glob("*.whl"))


def test_wheel_is_complete_typed_and_has_one_top_level_package(source, wheel):
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert {name.partition("/")[0] for name in shipped} == {"verified_pool"}
    assert "verified_pool/py.typed" in shipped
    assert wheel.name.split("-")[1] == verified_pool.__version__
    for directory, package in [("pool", ""), ("specs", "specs/"), ("model", "model/")]:
        modules = [module.relative_to(source / directory) for module in (source / directory).rglob("*.py")]
        assert {f"verified_pool/{package}{module}" for module in modules} <= shipped


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_package_runs_without_extras(source, wheel, tmp_path, origin):
    run_command(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    python = tmp_path / "bin/python"
    run_command(*PIP, "--python", python, "install", wheel if origin == "wheel" else f"git+{source.as_uri()}")
    installed = {path.name.partition("-")[0] for path in tmp_path.glob("lib/*/site-packages/*.dist-info")}
    if sys.version_info < (3, 11):
        installed.remove("exceptiongroup")
        installed.discard("typing_extensions")  # its dependency
    assert installed == {"verified_pool"}
    assert run_command(python, "-I", "-c", PROGRAM, cwd=tmp_path).stdout == "10\n"
    fuzz = subprocess.run(
        [tmp_path / "bin/verified-pool", "fuzz"], capture_output=True, text=True, cwd=tmp_path
    )
    assert fuzz.returncode == 2
    assert "[verify]" in fuzz.stderr
    assert "Traceback" not in fuzz.stderr
