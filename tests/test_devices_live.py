"""`hbmfit devices` on made-up machines, and on this one."""

import ctypes.util
import json
import os

import pytest
from machines import GIB, Machine
from pastes import MIB, nvidia_smi

GPU = f"gpu A100 {40 * GIB} {GIB // 2} {12 * GIB}\n"


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def look(hbmfit, machine):
    def run(as_json=True):
        flags = ["--json"] * as_json
        result = hbmfit("devices", "--root", machine.root, *flags, env=machine.environment)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout) if as_json else result.stdout

    return run


def holders(report):
    return [(p["device"], p["pid"], p["bytes"]) for p in report["processes"]]


def test_this_machine(hbmfit):
    host = json.loads(hbmfit("devices", "--json").stdout)["host"]
    assert 0 < host["available_bytes"] <= host["total_bytes"]
    assert host["total_bytes"] == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def test_no_accelerator(look):
    assert look(as_json=False) == (
        "This machine has no accelerator.\n\nHost RAM: 16.00 GiB of 64.00 GiB in use (25%)\n"
    )


def test_the_least_limit_among_a_cgroups_ancestors(machine, look):
    machine.write("proc/self/cgroup", "0::/a/b/c")
    machine.write("sys/fs/cgroup/a/b/c/memory.max", "max")
    machine.write("sys/fs/cgroup/a/b/memory.max", 16 * GIB)
    files = {"max": 8 * GIB, "current": 5 * GIB, "stat": f"file 9\ninactive_file {2 * GIB}"}
    machine.folder("sys/fs/cgroup/a", **{f"memory.{k}": v for k, v in files.items()})
    host = look()["host"]
    assert (host["cgroup_limit_bytes"], host["cgroup_used_bytes"]) == (8 * GIB, 3 * GIB)


@pytest.mark.parametrize(("limit", "expected"), [(4 * GIB, 4 * GIB), (2**63 - 4096, None)])
def test_version_1_in_a_container(machine, look, limit, expected):
    machine.write("proc/self/cgroup", "5:cpu:/x\n4:memory:/docker/abc\n0::/")
    machine.write("sys/fs/cgroup/memory/memory.limit_in_bytes", limit)
    assert look()["host"]["cgroup_limit_bytes"] == expected


def test_nvidia(machine, look):
    machine.nvml(GPU + f"compute 50 {8 * GIB}\ngraphics 50 {8 * GIB}\ncompute 51 {GIB}")
    machine.process(50, "python train.py")  # and 51 has vanished
    report = look()
    (gpu,) = report["devices"]
    assert (gpu["name"], gpu["total_bytes"], gpu["used_bytes"]) == ("A100", 40 * GIB, 12 * GIB)
    assert (gpu["reserved_bytes"], gpu["unaccounted_bytes"]) == (GIB // 2, 3 * GIB)
    assert [(p["user"], p["command"], p["age_seconds"]) for p in report["processes"]] == [
        ("root", "python train.py", 7200),
        (None, None, None),
    ]
    assert "    8.00 GiB  pid 50  root       2 h  python train.py\n" in look(as_json=False)


@pytest.mark.skipif(bool(ctypes.util.find_library("nvidia-ml")), reason="this machine has NVML")
def test_without_nvml_nvidia_smi_is_asked(hbmfit, machine):
    def look(lines):
        machine.program("nvidia-smi", lines)
        variables = {"PATH": f"{machine.root}/bin:{os.defpath}"}
        return json.loads(hbmfit("devices", "--root", machine.root, "--json", env=variables).stdout)

    machine.process(50, "python train.py")  # and 51 has vanished
    machine.write("table", nvidia_smi((0, []), (900, [(50, "...thon", 800), (51, "gone", 100)])))
    report = look(f"cat {machine.root}/table")
    assert [device["used_bytes"] for device in report["devices"]] == [0, 900 * MIB]
    assert holders(report) == [(1, 50, 800 * MIB), (1, 51, 100 * MIB)]
    assert [process["command"] for process in report["processes"]] == ["python train.py", None]
    report = look("echo 'No driver.'; echo 'Install one.'; exit 9")
    assert report["devices"] == []
    assert report["notes"] == ['NVIDIA\'s GPUs cannot be listed: nvidia-smi says "No driver.".']


LIST = "nvmlDeviceGetComputeRunningProcesses"


@pytest.mark.parametrize(
    "driver",
    ["record 24", "record 32", f"fail {LIST}_v3 13", f"fail {LIST}_v3 13\nfail {LIST}_v2 13"],
)
@pytest.mark.parametrize("count", [1, 2, 3, 40])
def test_each_length_of_record(machine, look, driver, count):
    expected = [(0, 100 + i, 1000 + i) for i in range(count)]
    machine.nvml(GPU + "".join(f"compute {pid} {size}\n" for _, pid, size in expected) + driver)
    assert holders(look()) == expected


def test_a_list_that_grows_between_calls(machine, look):
    machine.nvml(GPU + "compute 50 1\ngrow 30")
    assert len(look()["processes"]) == 61


def test_unknown_is_never_zero(machine, look):
    machine.nvml(GPU + f"compute 50 {2**64 - 1}")
    report = look()
    assert holders(report) == [(0, 50, None)]
    assert report["devices"][0]["unaccounted_bytes"] is None


def test_an_old_driver_counts_its_reserve_as_used(machine, look):
    machine.nvml(GPU + "fail nvmlDeviceGetMemoryInfo_v2 13")
    assert look()["devices"][0]["used_bytes"] == 12.5 * GIB


@pytest.mark.parametrize(
    ("failures", "totals", "note"),
    [
        (["nvmlInit_v2 9"], [], "driver is not loaded"),
        (["nvmlInit_v2 18"], [], "differ in version"),
        (["nvmlDeviceGetCount_v2 999"], [], "error 999"),
        (["nvmlDeviceGetHandleByIndex_v2 15"], [None], "fallen off the bus"),
        (["nvmlDeviceGetMemoryInfo_v2 3", "nvmlDeviceGetMemoryInfo 3"], [None], "share the host's"),
        ([f"{LIST}_v3 4"], [40 * GIB], "holders are unknown: this user has no permission"),
        ([f"{LIST}_v3 7"], [40 * GIB], "kept growing"),
    ],
)
def test_nvmls_errors(machine, look, failures, totals, note):
    machine.nvml(GPU + "".join(f"fail {failure}\n" for failure in failures))
    report = look()
    assert [device["total_bytes"] for device in report["devices"]] == totals
    assert note in report["notes"][0]


def test_mig(machine, look):
    machine.nvml(
        GPU + f"slice 1g {5 * GIB} 9 0\nslice 3g {20 * GIB} 2 {GIB}\ncompute 50 {GIB}\n" + GPU
    )
    report = look()
    assert [(d["index"], d["parent"]) for d in report["devices"]] == [
        ("0", None),
        ("0/9/0", 0),
        ("0/2/0", 0),
        ("1", None),
    ]
    assert holders(report) == [(2, 50, GIB)]


def test_in_a_container_a_pid_may_be_another_process(machine, look):
    machine.nvml(GPU + "compute 50 1\ncompute 51 1")
    machine.link("proc/self/ns/pid", "pid:[4026532999]")
    machine.process(50, "bash", "/dev/null")
    machine.process(51, "python", "/dev/nvidia0")
    assert [process["command"] for process in look()["processes"]] == [None, "python"]


def test_amd(machine, look):
    # Cards, addresses and KFD's nodes are each in another order.
    for card, address, total in [(0, "0000:c1:00.0", 0), (1, "0000:03:00.0", 16 * GIB)]:
        sizes = {"mem_info_vram_total": total, "mem_info_vram_used": total // 2}
        machine.folder(f"sys/devices/{address}", vendor="0x1002", device="0x740f", **sizes)
        for name in (f"card{card}", f"card{card}-DP-1", f"renderD{128 + card}"):
            machine.link(f"sys/class/drm/{name}/device", f"../../../devices/{address}")
    nodes = "sys/class/kfd/kfd/topology/nodes"
    machine.folder(f"{nodes}/0", gpu_id=0, properties="drm_render_minor 0")
    machine.folder(f"{nodes}/1", gpu_id=777, properties="drm_render_minor 140\nlocation_id 49409")
    machine.write(f"{nodes}/1/mem_banks/0/properties", f"heap_type 1\nsize_in_bytes {192 * GIB}")
    machine.folder(f"{nodes}/2", gpu_id=555, properties="drm_render_minor 129")
    machine.folder("sys/class/kfd/kfd/proc/60", vram_555=6 * GIB, vram_777=0)
    machine.folder("sys/class/kfd/kfd/proc/61", vram_777=GIB)
    machine.process(60, "python", "/dev/kfd", "/dev/dri/renderD129")
    machine.process(62, "firefox", "/dev/dri/renderD129", "/dev/dri/renderD129")
    for pid, number in [(60, 4), (62, 3), (62, 4)]:
        info = f"drm-pdev:\t0000:03:00.0\ndrm-client-id:\t{pid}\ndrm-memory-vram:\t1048576 KiB"
        machine.write(f"proc/{pid}/fdinfo/{number}", info)
    report = look()
    sizes = [(d["total_bytes"], d["used_bytes"], d["unaccounted_bytes"]) for d in report["devices"]]
    assert sizes == [(16 * GIB, 8 * GIB, GIB), (192 * GIB, None, None)]
    assert holders(report) == [(0, 60, 6 * GIB), (1, 61, GIB), (0, 62, GIB)]


def add_tpus(machine, device, subsystem="0x0000"):
    bus = "sys/bus/pci/devices"
    machine.folder(f"{bus}/0000:00:03.0", vendor="0x1ae0", device="0x0042")  # a network card
    for slot in (4, 5):
        folder = f"{bus}/0000:00:0{slot}.0"
        machine.folder(folder, vendor="0x1ae0", device=device, subsystem_device=subsystem)
        machine.link(f"{folder}/iommu_group", f"../../kernel/iommu_groups/{slot + 6}")


@pytest.mark.parametrize(
    ("ids", "file", "names", "held"),
    [
        (["0x006f"], "/dev/vfio/11", ["TPU v6e"] * 2, [1]),
        (["0x0027", "0x004f"], "/dev/accel1", ["TPU v3"] * 4, [2, 3]),
    ],
)
def test_tpus(machine, look, ids, file, names, held):
    add_tpus(machine, *ids)
    machine.process(80, "python", "/dev/vfio/vfio", file, file)
    report = look()
    assert [(d["name"], d["used_bytes"]) for d in report["devices"]] == [(n, None) for n in names]
    assert holders(report) == [(device, 80, None) for device in held]


def test_another_users_tpu_job_shows_by_its_lock(machine, look):
    add_tpus(machine, "0x0063")
    machine.write("tmp/libtpu_lockfile", "")
    assert look()["processes"] == []
    file = (machine.root / "tmp/libtpu_lockfile").stat()
    place = f"{os.major(file.st_dev):02x}:{os.minor(file.st_dev):02x}:{file.st_ino}"
    machine.write("proc/locks", f"1: POSIX  ADVISORY  WRITE 81 {place} 0 EOF")
    assert holders(look()) == [(0, 81, None), (1, 81, None)]
