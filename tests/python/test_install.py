"""Installs from source, outside the checkout. The library's objects come from ccache.

tests/release has the sdist and the wheels.
"""

import os
import shutil
import subprocess
import sys

import pytest

USE = "import hbmfit, sys; print(hbmfit.__file__, hbmfit.explain(sys.argv[1]).findings[0].cause)"


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("install")


@pytest.fixture(scope="module")
def pip(scratch):
    # pip builds in TMPDIR. With that as its base, ccache sees the paths that it saw in build/.
    settings = {"TMPDIR": str(scratch), "CCACHE_BASEDIR": str(scratch), "CXX": "c++"}
    return lambda *words: run(sys.executable, "-m", "pip", *words, env=os.environ | settings)


@pytest.fixture(scope="module")
def checkout(root, scratch):
    """A repository of the working tree as it is, committed or not."""
    copy = scratch / "checkout"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=root)
    for name in listed.split("\0"):
        if (root / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(root / name, copy / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Copy"]):
        run("git", *words, cwd=copy)
    return copy


def test_it_installs_from_git_with_copies_of_the_systems_libraries(pip, checkout, scratch, root):
    folder, log = scratch / "from-git", root / "tests/golden/tpu-model-state.log"
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip("--python", folder / "bin" / "python", "install", f"git+file://{checkout}")
    assert run(folder / "bin" / "hbmfit", log).startswith("Out of memory")
    place, cause = run(folder / "bin" / "python", "-I", "-c", USE, log).split()
    assert place.startswith(str(folder))
    assert cause == "model-state"

    assert len(list(folder.glob("lib/*/site-packages/*.dist-info"))) == 1  # it needs no other
    (package,) = folder.glob("lib/*/site-packages/hbmfit")
    assert all((package / name).exists() for name in ("py.typed", "_core.pyi", "jax/__init__.py"))
    for binary in (package / "bin" / "hbmfit", *package.glob("_core*.so")):
        lines = run("ldd", binary).splitlines()
        ours = [line for line in lines if any(name in line for name in ("absl", "fmt", "re2"))]
        assert ours
        assert all(str(package) in line for line in ours)


def test_a_missing_library_is_named_with_its_package(root, tmp_path):
    result = subprocess.run(
        ["cmake", "-S", root, "-B", tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON"],
        env=os.environ | {"GIT_ALLOW_PROTOCOL": "file"},  # git refuses, without connecting
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode != 0
    assert "needs the C++ library fmt" in result.stderr
    assert "apt-get install libfmt-dev" in result.stderr


def test_a_program_builds_against_the_installed_library(root, tmp_path):
    run("cmake", "--install", root / "build", "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    build = tmp_path / "build"
    run("cmake", "-S", root / "examples/cpp", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    assert "\nmodel-state: " in run(build / "why", root / "tests/golden/tpu-model-state.log")
    headers = [path.relative_to(prefix / "include") for path in prefix.glob("include/**/*.h")]
    assert not {"xla", "read", "host"} & {path.parts[1] for path in headers}
    (tmp_path / "all.cc").write_text("".join(f"#include <{path}>\n" for path in headers))
    run("c++", "-std=c++20", "-fsyntax-only", f"-I{prefix}/include", tmp_path / "all.cc")
    assert run(prefix / "bin" / "hbmfit", "--version").startswith("hbmfit")
