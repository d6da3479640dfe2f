"""Listings of our own making, in the layouts that the vendors' tools print."""

# ruff: noqa: E501  (rows are as wide as the tools print them)

import json

MIB, GIB = 2**20, 2**30
RULE = "+" + "-" * 89 + "+"


def nvidia_smi(*gpus, total=24564):
    """Each GPU is (used, holders), and each holder (pid, name, used), in MiB."""
    lines = [
        "Mon Jun  2 09:14:07 2025",
        RULE,
        "| NVIDIA-SMI 570.86.10              Driver Version: 570.86.10      CUDA Version: 12.8     |",
        "|" + "-" * 41 + "+" + "-" * 24 + "+" + "-" * 22 + "+",
        f"| {'GPU  Name                 Persistence-M'} | Bus-Id          Disp.A | {'':20} |",
        f"| {'Fan  Temp   Perf          Pwr:Usage/Cap'} | {'Memory-Usage':>22} | {'':20} |",
        "|" + "=" * 41 + "+" + "=" * 24 + "+" + "=" * 22 + "|",
    ]
    for i, (used, _) in enumerate(gpus):
        lines += [
            f"| {i:3}  {'NVIDIA GeForce RTX 4090':30} Off |   00000000:4{i}:00.0 Off | {'Off':>20} |",
            f"| 31%   44C    P2 {'71W /  450W':>23} | {used:8}MiB / {total:5}MiB | {'Default':>20} |",
            f"| {'':39} | {'':22} | {'N/A':>20} |",
            RULE,
        ]
    lines += ["", RULE, f"| {'Processes:':87} |"]
    lines += [f"| {' GPU   GI   CI        PID   Type   Process name':76} GPU Memory |"]
    lines += ["|" + "=" * 89 + "|"]
    lines += [
        f"| {i:4}   N/A  N/A {pid:9}      {'G' if 'Xorg' in name else 'C'}   {name:42} {size:6}MiB |"
        for i, (_, holders) in enumerate(gpus)
        for pid, name, size in holders
    ]
    return "\n".join([*lines, RULE]) + "\n"


def sized(value, unit):
    return {"value": value, "unit": unit}


AMD_JSON = [
    {
        "gpu": 1,
        "mem_usage": {
            "total_vram": sized(65520, "MB"),
            "used_vram": sized(4100, "MB"),
            "total_visible_vram": sized(256, "MB"),
            "used_gtt": sized(11, "MB"),
        },
        "process_list": [
            {
                "process_info": {
                    "name": "python3",
                    "pid": 77,
                    "memory_usage": {"gtt_mem": sized(9, "B"), "vram_mem": sized(4 * GIB, "B")},
                }
            }
        ],
    }
]
ROCM_JSON = {
    "card0": {"VRAM Total Memory (B)": str(16 * GIB), "VRAM Total Used Memory (B)": str(3 * GIB)},
    "system": {"PID51": "python3, 1, 2147483648, 0, unknown"},
}

# Each has its devices as (total, used) and its processes as (device, pid, size), in MiB.
PASTES = {
    "nvidia": (
        nvidia_smi((9000, [(41, "/usr/lib/xorg/Xorg", 96), (812, "python3", 8800)]), (3, [])),
        [(24564, 9000), (24564, 3)],
        [(0, 41, 96), (0, 812, 8800)],
    ),
    "nvidia-2012": (
        """\
| NVIDIA-SMI 3.295.59   Driver Version: 295.59         |
| Nb.  Name                     | Bus Id        Disp.  | Volatile ECC SB / DB |
| 0.  Tesla M2090               | 0000:0A:00.0  Off    |         0          0 |
|  N/A    N/A  P0    81W / 225W |   9%  484MB / 5375MB |   71%     Default    |
| Compute processes:                                               GPU Memory |
|  GPU  PID     Process name                                       Usage      |
|  0.  2210     ./solver                                               470MB  |
""",
        [(5375, 484)],
        [(0, 2210, 470)],
    ),
    "nvidia-windows-one-gpu-of-many": (
        r"""
| NVIDIA-SMI 551.23                 Driver Version: 551.23         CUDA Version: 12.4     |
|   3  NVIDIA GeForce RTX 3060 ...  WDDM  |   00000000:01:00.0  On |                  N/A |
|ERR!   51C    P8             ERR! /  80W |    1311MiB /   6144MiB |      4%      Default |
|  GPU   GI   CI        PID   Type   Process name                              GPU Memory |
|    3   N/A  N/A      5120    C+G   ...re\tools\new 2\x64\viewer.exe            N/A      |
""",
        [(6144, 1311)],
        [(0, 5120, None)],
    ),
    "nvidia-mig-in-a-container": (
        """\
| NVIDIA-SMI 535.54.03              Driver Version: 535.54.03    CUDA Version: 12.2     |
|   0  NVIDIA A100-SXM4-40GB          On  | 00000000:07:00.0 Off |                   On |
| N/A   33C    P0              51W / 400W |                  N/A |     N/A      Default |
|   1  NVIDIA A100-SXM4-40GB          On  | 00000000:0F:00.0 Off |                    0 |
| N/A   30C    P0              49W / 400W |      4MiB / 40960MiB |      0%      Default |
| MIG devices:                                                                          |
|  0    5   0   0  |            2100MiB /  9856MiB  | 28      0 |  2   0    1    0    0 |
|                  |               2MiB / 16383MiB  |           |                       |
|  GPU   GI   CI        PID   Type   Process name                            GPU Memory |
|    0    5    0        300      C   python                                     2070MiB |
""",
        [(None, None), (9856, 2100), (40960, 4)],
        [(1, 300, 2070)],
    ),
    "nvidia-shared-memory": (
        """\
| NVIDIA-SMI 540.2.0                Driver Version: N/A          CUDA Version: 12.2     |
|   0  Orin (nvgpu)                  N/A  | N/A              N/A |                  N/A |
| N/A   N/A  N/A               N/A /  N/A | Not Supported        |     N/A          N/A |
""",
        [(None, None)],
        [],
    ),
    "nvidia-grep": (
        """\
| N/A   61C    P0   280W / 300W |  31000MiB / 32510MiB |     99%      Default |
| N/A   35C    P0    41W / 300W |      0MiB / 32510MiB |      0%      Default |
|    0     90210      C   python                                     30989MiB |
""",
        [(32510, 31000), (32510, 0)],
        [(0, 90210, 30989)],
    ),
    "nvidia-only-processes": (
        "|    2   N/A  N/A     4004      C   ray::Worker.step 2       13974... |\n",
        [],
        [(None, 4004, 139740)],
    ),
    "nvidia-csv": (
        """\
index, name, uuid, memory.total [MiB], memory.used [MiB], utilization.gpu [%]
0, NVIDIA L4, GPU-aa, 23034 MiB, 0 MiB, 0 %
1, NVIDIA L4, GPU-bb, 23034 MiB, [N/A], 12 %
$ nvidia-smi --query-compute-apps=gpu_uuid,pid,name,used_memory --format=csv,noheader,nounits
GPU-bb, 640, python, 700
""",
        [(23034, 0), (23034, None)],
        [(1, 640, 700)],
    ),
    "nvidia-csv-in-a-loop": (
        """\
timestamp, memory.used [MiB], memory.total [MiB]
2025/06/02 09:14:07.100, 10, 8192
2025/06/02 09:14:08.100, 5000, 8192
""",
        [(8192, 5000)],
        [],
    ),
    "nvidia-csv-without-heading": ("0, Tesla T4, 15360 MiB, 512 MiB\n", [(15360, 512)], []),
    "nvidia-q": (
        """\
==============NVSMI LOG==============
Attached GPUs                             : 1
GPU 00000000:07:00.0
    Product Name                          : NVIDIA A30
    MIG Device
        Index                             : 0
        GPU Instance ID                   : 1
        Compute Instance ID               : 0
        FB Memory Usage
            Total                         : 11968 MiB
            Used                          : 900 MiB
    FB Memory Usage
        Total                             : 24576 MiB
        Reserved                          : 320 MiB
        Used                              : 930 MiB
        Free                              : 23326 MiB
    BAR1 Memory Usage
        Total                             : 32768 MiB
        Used                              : 1 MiB
    Processes
        GPU instance ID                   : 1
        Compute instance ID               : 0
        Process ID                        : 555
            Type                          : C
            Name                          : python
            Used GPU Memory               : 870 MiB
""",
        [(24576, 930), (11968, 900)],
        [(1, 555, 870)],
    ),
    "nvidia-xml": (
        """\
<nvidia_smi_log>
  <gpu id="00000000:07:00.0">
    <product_name>Tesla T4</product_name>
    <fb_memory_usage>
      <total>15360 MiB</total>
      <used>300 MiB</used>
    </fb_memory_usage>
    <bar1_memory_usage>
      <total>256 MiB</total>
    </bar1_memory_usage>
    <processes>
      <process_info>
        <pid>18</pid>
        <process_name>python</process_name>
        <used_memory>290 MiB</used_memory>
""",
        [(15360, 300)],
        [(0, 18, 290)],
    ),
    "nvidia-pmon": (
        """\
# gpu         pid   type     fb     sm    mem    enc    dec    command
# Idx           #    C/G     MB      %      %      %      %    name
    0       7001     C   1500     80     30      -      -    python
    1          -     -      -      -      -      -      -    -
""",
        [],
        [(None, 7001, 1500)],
    ),
    "rocm-several-commands": (
        f"""\
======================= ROCm System Management Interface =======================
GPU  Temp (DieEdge)  AvgPwr  SCLK    MCLK     Fan  Perf  PwrCap  VRAM%  GPU%
0    41.0c           90.0W   800Mhz  1600Mhz  0%   auto  560.0W    0%   0%
1    55.0c           N/A     800Mhz  1600Mhz  0%   auto  0.0W     50%   97%
GPU[0]\t\t: VRAM Total Memory (B): {64 * GIB}
GPU[0]\t\t: VRAM Total Used Memory (B): {10 * MIB}  <- 10 MB, idle
GPU[0]\t\t: VIS_VRAM Total Memory (B): {GIB}
GPU[0]\t\t: GTT Total Used Memory (B): {GIB}
GPU[1]\t\t: VRAM Total Memory (B): {64 * GIB}
GPU[1]\t\t: VRAM Total Used Memory (B): {32 * GIB}
PID  \tPROCESS NAME\tGPU(s)\tVRAM USED  \tSDMA USED\tCU OCCUPANCY\t
61001\tpython3     \t1     \t{31 * GIB}\t0        \t0           \t
61002\tmy server   \t0     \tUNKNOWN    \tUNKNOWN  \tUNKNOWN     \t
PID 61001 is using 1 DRM device(s):
1
PID 61002 is using 0 DRM device(s)
""",
        [(65536, 10), (65536, 32768)],
        [(1, 61001, 31744), (None, 61002, None)],
    ),
    "rocm-concise": (
        """\
Device  Node  IDs              Temp        Power     Partitions          SCLK    MCLK    Fan  Perf  PwrCap  VRAM%  GPU%
              (DID,     GUID)  (Junction)  (Socket)  (Mem, Compute, ID)
==================================================================================================
0       2     0x74a1,   28851  40.0°C      140.0W    NPS1, SPX, 0        132Mhz  900Mhz  0%   auto  750.0W  91%    0%
""",
        [(None, None)],
        [],
    ),
    "rocm-json": (json.dumps(ROCM_JSON), [(16384, 3072)], [(None, 51, 2048)]),
    "rocm-csv": (
        f"device,VRAM Total Memory (B),VRAM Total Used Memory (B)\ncard0,{8 * GIB},{GIB}\n",
        [(8192, 1024)],
        [],
    ),
    "amd": (
        """\
| BDF                        GPU-Name | Mem-Uti   Temp   UEC       Power-Usage |
| GPU  HIP-ID  OAM-ID  Partition-Mode | GFX-Uti    Fan               Mem-Usage |
|=====================================+========================================|
| 0000:c1:00.0    AMD Radeon Graphics | N/A        N/A   0             N/A/0 W |
|   0       0     N/A             N/A | N/A        N/A           3000/65536 MB |
+------------------------------------------------------------------------------+
|  GPU      PID  Process Name     GTT_MEM  VRAM_MEM  MEM_USAGE   CU %     SDMA |
|==============================================================================|
|    0     9100  python3.12       12.0 MB    2.5 GB     2.6 GB  N/A       0 us |
""",
        [(65536, 3000)],
        [(0, 9100, 2560)],
    ),
    "amd-monitor": (
        """\
GPU  XCP  POWER   GPU_T   MEM_T   GFX_CLK   GFX%   MEM%   ENC%   DEC%      VRAM_USAGE
  0    0   30 W   50 °C     N/A  1100 MHz    6 %    1 %    N/A    0 %    2.5/ 16.0 GB
""",
        [(16384, 2560)],
        [],
    ),
    "amd-old-monitor": (
        """\
GPU  POWER  GPU_TEMP  VRAM_USED  VRAM_TOTAL   PCIE_BW
  0  140 W     40 °C     290 MB   196300 MB  N/A Mb/s
""",
        [(196300, 290)],
        [],
    ),
    "amd-static-metric-process": (
        """\
GPU: 0
    ASIC:
        MARKET_NAME: AMD Instinct MI210
    VRAM:
        TYPE: HBM
        VENDOR: N/A
        SIZE: 65520 MB
GPU: 0
    MEM_USAGE:
        USED_VRAM: 1030 MB
        TOTAL_GTT: 257000 MB
GPU: 0
    PROCESS_INFO:
        NAME: python
        PID: 31
        MEMORY_USAGE:
            GTT_MEM: 2.0 MB
            VRAM_MEM: 1.0 GB
        MEM_USAGE: 0.0 B
""",
        [(65520, 1030)],
        [(0, 31, 1024)],
    ),
    "amd-json": (json.dumps(AMD_JSON, indent=4), [(65520, 4100)], [(0, 77, 4096)]),
    "amd-csv": ("gpu,total_vram,used_vram,free_vram\n0,512,100,412\n", [(512, 100)], []),
    "tpu-two-devices-to-a-chip": (
        """\
TPU Chips
┏━━━━━━━━━━━━━┳━━━━━━━━━━━━━┳━━━━━━━━━┳━━━━━━┓
┃ Chip        ┃ Type        ┃ Devices ┃ PID  ┃
┡━━━━━━━━━━━━━╇━━━━━━━━━━━━━╇━━━━━━━━━╇━━━━━━┩
│ /dev/accel0 │ TPU v3 chip │ 2       │ 606  │
│ /dev/accel1 │ TPU v3 chip │ 2       │ None │
└─────────────┴─────────────┴─────────┴──────┘
┃ Device ┃ Memory usage         ┃ Duty cycle ┃
│ 0      │ 1.00 GiB / 15.50 GiB │     40.00% │
│ 1      │ 2.00 GiB / 15.50 GiB │            │
│ 2      │ 0.00 GiB / 15.50 GiB │      0.00% │
│ 3      │ 0.00 GiB / 15.50 GiB │            │
""",
        [(15872, 1024), (15872, 2048), (15872, 0), (15872, 0)],
        [(0, 606, None), (1, 606, None)],
    ),
    "tpu-markdown": (
        """\
TPU Chips
| Chip        | Type         | Devices | PID  |
|-------------|--------------|---------|------|
| /dev/vfio/0 | TPU v6e chip | 1       | 4242 |
| /dev/vfio/1 | TPU v6e chip | 1       | N/A  |
TPU Runtime Utilization
| Chip | HBM Usage (GiB)      | Duty cycle |
|------|----------------------|------------|
| 8    | 9.50 GiB / 31.25 GiB |     99.00% |
| 12   | N/A                  | N/A        |
TensorCore Utilization
| Core ID | TensorCore Utilization |
| 0       | N/A                    |
""",
        [(32000, 9728), (None, None)],
        [(0, 4242, None)],
    ),
}
