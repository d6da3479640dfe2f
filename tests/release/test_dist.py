"""What `make wheel` leaves in dist/: its tags and licences, and that it runs where nothing is."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest
from machines import Machine
from pastes import MIB, nvidia_smi
from release.bare_debian import DIST, PYTHONS, ROOT, TOOLS, in_debian

BIN = Path(sys.executable).parent
LOG = ROOT / "examples/train-step.log"
WHEELS = sorted(DIST.glob("hbmfit-*.whl"))
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
LIBRARIES = {"absl", "CLI11", "fmt", "nlohmann_json", "protozero", "re2", "utf", "yaml-cpp", "ZLIB"}

EXPLAIN_AND_FIT = """
if command -v cc c++ gcc g++ clang ld; then exit 1; fi
hbmfit /srv/train-step.log --json > log.json
gzip < /srv/train-step.log | hbmfit - --json > zipped.json
hbmfit estimate /srv/attention.mlir --on h100 --memory 160MiB --json > before.json
hbmfit fit /srv/attention.mlir --on h100 --memory 160MiB -o fitted.mlir > /dev/null
hbmfit estimate fitted.mlir --on h100 --memory 160MiB --json > after.json
echo "[$(cat log.json), $(cat zipped.json), $(cat before.json), $(cat after.json)]" > all.json
"""
USE_THE_MODULE = """
import json, hbmfit
assert hbmfit.explain("/srv/train-step.log").findings[0].cause == "logits"
fit = hbmfit.fit("/srv/attention.mlir", on="h100", memory="160MiB")
assert fit.program == open("fitted.mlir").read()
try:
    hbmfit.shape("f32[")
except hbmfit.Error:
    print(open("all.json").read())
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def check_answers(printed):
    log, zipped, before, after = json.loads(printed)
    assert log["findings"][0]["cause"] == zipped["findings"][0]["cause"] == "logits"
    assert (before["verdict"], after["verdict"]) == ("does-not-fit", "fits")


@pytest.fixture(scope="module")
def static(tmp_path_factory):
    folder = tmp_path_factory.mktemp("static")
    (archive,) = DIST.glob("hbmfit-*-linux-*.tar.gz")
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
    (command,) = folder.glob("*/hbmfit")
    return command


def test_every_supported_python_has_a_wheel():
    tags = [wheel.stem.split("-", 2)[2] for wheel in WHEELS]
    system = f"manylinux_2_28_{platform.machine()}"
    assert tags == [f"{python}-{system}" for python in ("cp310-cp310", "cp311-cp311", "cp312-abi3")]
    assert PROJECT["project"]["requires-python"] == ">=3.10"
    assert PROJECT["tool"]["cibuildwheel"]["build"] == [f"{tag[:5]}-*" for tag in tags]


def test_the_last_wheel_keeps_to_the_stable_abi():
    run(BIN / "abi3audit", "--strict", WHEELS[-1])


@pytest.mark.parametrize("wheel", WHEELS, ids=lambda path: path.stem.split("-")[2])
def test_a_wheel_has_every_library_linked_in_with_its_licence(wheel, tmp_path):
    shown = " ".join(run(BIN / "auditwheel", "show", wheel).split())
    assert int(re.search(r'platform tag: "manylinux_2_(\d+)_', shown)[1]) <= 28
    zipfile.ZipFile(wheel).extractall(tmp_path)
    (module,) = tmp_path.rglob("*.so*")
    for binary in (module, tmp_path / "hbmfit/bin/hbmfit"):
        needed = run(BIN / "patchelf", "--print-needed", binary).split()
        system = {"libc", "libm", "libdl", "librt", "libpthread", "libgcc_s", "ld"}
        assert {re.split("[.-]", name)[0] for name in needed} <= system
        assert run(BIN / "patchelf", "--print-rpath", binary).strip() == ""
        assert os.fsencode(ROOT) not in binary.read_bytes()
    licences = list(tmp_path.glob("*.dist-info/licenses/*/LICENSE*"))
    assert {path.parent.name for path in licences} == LIBRARIES | {"nanobind", "robin-map"}
    assert all("copyright" in path.read_text().lower() for path in licences)


@pytest.mark.parametrize("python", PYTHONS)
def test_a_wheel_installs_explains_and_fits_in_a_bare_debian(python):
    install = """
        python -m venv --without-pip env
        python -m pip --python env install --quiet --no-index --find-links /mnt hbmfit
        source env/bin/activate"""
    check_answers(in_debian(f"{install}{EXPLAIN_AND_FIT}python -c '{USE_THE_MODULE}'", python))


def test_a_wheels_command_runs_on_the_glibc_that_its_tag_names(tmp_path):
    command = Path(zipfile.ZipFile(WHEELS[0]).extract("hbmfit/bin/hbmfit", tmp_path))
    (loader,) = TOOLS.glob("tools/*/sysroot/lib64/ld-2.28.so")
    folders = f"{loader.parent}:{TOOLS}/tools/lib"  # the second for libgcc_s
    assert "Main cause: logits" in run(loader, "--library-path", folders, command, LOG)


@pytest.mark.parametrize("extra", PROJECT["project"]["optional-dependencies"])
@pytest.mark.parametrize("wheel", [0, -1], ids=["oldest", "newest"])
def test_each_extra_resolves(extra, wheel):
    if extra == "torch-xla" and platform.machine() != "x86_64":
        pytest.skip("PyTorch/XLA is only built for x86-64")
    python = TOOLS / f"python-{PYTHONS[wheel]}"
    result = subprocess.run(
        [BIN / "uv", "pip", "compile", "--python", python, "--no-header", "--no-annotate", "-"],
        input=f"hbmfit[{extra}] @ {WHEELS[wheel].as_uri()}",
        capture_output=True,
        text=True,
        check=False,
    )
    if extra == "verify-tpu" and result.returncode != 0 and "libtpu" in result.stderr:
        pytest.skip("this package index has no libtpu")
    assert result.returncode == 0, result.stderr
    releases = dict(re.findall(r"^(\S+)==(\d+\.\d+)", result.stdout, re.MULTILINE))
    needed = {
        "iree": "iree-base-runtime",
        "torch-xla": "torch-xla",
        "verify": "jax-cuda12-pjrt",
        "verify-tpu": "libtpu",
    }
    assert needed.get(extra, "jaxlib") in releases
    assert releases.get("torch") == releases.get("torch-xla")


def test_the_static_command_explains_and_fits_in_a_bare_debian():
    unpack = "tar -xf /mnt/hbmfit-*-linux-*.tar.gz; PATH=$PATH:$(echo $PWD/hbmfit-*)"
    check_answers(in_debian(f"{unpack}{EXPLAIN_AND_FIT}cat all.json"))


def test_the_static_command_needs_no_other_file(static, tmp_path):
    shutil.copy(static, tmp_path)
    alone = ["unshare", "--map-root-user", "--root", tmp_path, "/hbmfit"]
    assert "Main cause: logits" in run(*alone, "-", "--redact", input=LOG.read_text())
    assert "does not fit" in run(*alone, "estimate", "llama3-8b", "--on", "h100").replace("\n", " ")
    licences = {path.name for path in static.with_name("licenses").iterdir()}
    assert licences == LIBRARIES | {"glibc", "LICENSE"}


def test_the_static_command_asks_programs_where_it_cannot_load_libraries(static, tmp_path):
    machine = Machine(tmp_path)
    for pid, user in ((50, 0), (51, 1234567), (52, 7654321)):
        machine.process(pid, "python train.py")
        machine.write(f"proc/{pid}/status", f"Name:\tjob\nUid:\t{user}")
    machine.write("table", nvidia_smi((900, [(50 + i, "python", 400 - i) for i in range(3)])))
    machine.program("nvidia-smi", f"cat {tmp_path}/table")
    machine.program("getent", "test $2 = 1234567 && echo ada:x:$2:1::/home/ada:/bin/sh")
    # A real library under NVML's name: loaded, it would be found too old, and list nothing.
    machine.link("bin/libnvidia-ml.so.1", TOOLS / "tools/lib/libz.so.1")
    variables = {"PATH": f"{tmp_path}/bin:{os.defpath}", "LD_LIBRARY_PATH": f"{tmp_path}/bin"}
    report = json.loads(run(static, "devices", "--root", tmp_path, "--json", env=variables))
    assert [device["used_bytes"] for device in report["devices"]] == [900 * MIB]
    assert [process["user"] for process in report["processes"]] == ["root", "ada", "7654321"]


def test_the_static_command_watches_a_job(static):
    job = [static, "run", "--", "sh", "-c", f"cat {LOG}; exit 3"]
    result = subprocess.run(job, capture_output=True, text=True, timeout=60, check=False)
    assert (result.returncode, result.stdout) == (3, LOG.read_text())
    assert "Main cause: logits" in result.stderr
