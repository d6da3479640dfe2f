"""Each log in golden/ has its report beside it. `pytest --update-golden` rewrites the reports."""

import json
from pathlib import Path

import pytest

GOLDEN = Path(__file__).parent / "golden"
LOGS = sorted(path.stem for path in GOLDEN.glob("*.log"))

# Stated apart from the reports, so that rewriting those cannot hide a wrong diagnosis.
DIAGNOSES = {
    "cpu-allocation": ("allocation", "host-memory"),
    "gpu-async": ("allocation", "oversized-buffer"),
    "gpu-captured-constants": ("allocation", "captured-constants"),
    "gpu-context": ("device-busy", "other-process"),
    "gpu-oversized-buffer": ("allocation", "oversized-buffer"),
    "gpu-preallocation": ("allocation", "preallocation"),
    "gpu-resident-buffers": ("allocation", "resident-buffers"),
    "gpu-second-framework": ("allocation", "second-framework"),
    "gpu-shared-memory": ("kernel-scratch", "kernel-scratch"),
    "gpu-undetermined": ("allocation", "undetermined"),
    "host-kernel": ("host", "host-memory"),
    "host-killed": ("host", "host-memory"),
    "host-numpy": ("host", "host-memory"),
    "iree-input-mismatch": ("usage", "input-mismatch"),
    "iree-load": ("program-load", "other-process"),
    "iree-stack": ("kernel-scratch", "kernel-scratch"),
    "mesh-assignment": ("mesh", "mesh-topology"),
    "mesh-device-count": ("mesh", "mesh-topology"),
    "mesh-hybrid": ("mesh", "mesh-topology"),
    "mesh-indivisible": ("mesh", "indivisible-sharding"),
    "none-quota": ("none", None),
    "none-warnings": ("none", None),
    "pytorch-accumulated-results": ("allocation", "accumulated-results"),
    "pytorch-checkpoint-gather": ("allocation", "checkpoint-gather"),
    "pytorch-fragmentation": ("allocation", "fragmentation"),
    "pytorch-memory-growth": ("allocation", "memory-growth"),
    "pytorch-mps": ("allocation", "resident-buffers"),
    "pytorch-other-process": ("allocation", "other-process"),
    "pytorch-size-overflow": ("allocation", "size-overflow"),
    "tensorflow-tensor": ("allocation", "activations"),
    "tpu-2019": ("compile", "activations"),
    "tpu-activations": ("compile", "activations"),
    "tpu-attention-scores": ("compile", "attention-scores"),
    "tpu-busy": ("device-busy", "other-process"),
    "tpu-cpu-fallback": ("program-load", "resident-buffers"),
    "tpu-early-abort": ("compile", "over-capacity"),
    "tpu-fragmentation": ("allocation", "fragmentation"),
    "tpu-gathered-weights": ("compile", "gathered-weights"),
    "tpu-host-offload": ("host", "host-memory"),
    "tpu-kv-cache": ("compile", "kv-cache"),
    "tpu-layout-copy": ("compile", "layout-copy"),
    "tpu-logits": ("compile", "logits"),
    "tpu-missing-donation": ("compile", "missing-donation"),
    "tpu-missing-sync": ("compile", "missing-sync"),
    "tpu-model-state": ("compile", "model-state"),
    "tpu-over-capacity": ("compile", "over-capacity"),
    "tpu-padding": ("compile", "padding"),
    "tpu-recompilation": ("compile", "over-capacity"),
    "tpu-restore": ("allocation", "model-state"),
    "tpu-scoped-vmem": ("kernel-scratch", "kernel-scratch"),
    "tpu-smem": ("kernel-scratch", "kernel-scratch"),
    "tpu-sparse-core-total": ("compile", "over-capacity"),
    "tpu-sparse-core-words": ("kernel-scratch", "kernel-scratch"),
    "tpu-unsharded-gradient": ("compile", "unsharded-gradient"),
    "tpu-upfront-cast": ("compile", "upfront-cast"),
    "usage-api-misuse": ("usage", "api-misuse"),
    "vllm-cache": ("allocation", "kv-cache"),
    "vllm-share": ("allocation", "other-process"),
}


def compare(request, path, text):
    if request.config.getoption("--update-golden"):
        path.write_text(text)
    assert text == path.read_text()


@pytest.fixture(scope="module")
def reports(hbmfit):
    return {name: json.loads(hbmfit(GOLDEN / f"{name}.log", "--json").stdout) for name in LOGS}


@pytest.mark.parametrize("name", LOGS)
def test_text(hbmfit, request, name):
    text = hbmfit(f"{name}.log", cwd=GOLDEN).stdout
    compare(request, GOLDEN / f"{name}.txt", text)
    assert len(text.splitlines()) <= 50
    assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize(("flag", "suffix"), [("--json", "json"), ("--markdown", "md")])
def test_other_formats(hbmfit, request, flag, suffix):
    text = hbmfit("tpu-model-state.log", flag, cwd=GOLDEN).stdout
    compare(request, GOLDEN / f"tpu-model-state.{suffix}", text)


@pytest.mark.parametrize("name", LOGS)
def test_diagnosis(reports, name):
    report = reports[name]
    first = report["findings"][0]["cause"] if report["findings"] else None
    assert (report["failure"], first) == DIAGNOSES[name]


def test_every_cause_is_found_in_some_log(hbmfit, reports):
    known = {c["id"] for c in json.loads(hbmfit("list", "causes", "--json").stdout)["causes"]}
    known.remove("replicated-value")  # only an estimate can show it
    assert {f["cause"] for report in reports.values() for f in report["findings"]} == known


def test_rows_sum_to_the_total(reports):
    profiles = [report["memory"] for report in reports.values() if report["memory"]]
    assert len(profiles) > 10
    for memory in profiles:
        assert sum(row["bytes"] for row in memory["rows"]) == memory["total_bytes"]
        assert memory["low_bytes"] <= memory["total_bytes"] <= memory["high_bytes"]
        if "temp_bytes" in memory:
            parts = [memory.get(f"{key}_bytes", 0) for key in ("argument", "output", "temp")]
            assert sum(parts) - memory.get("alias_bytes", 0) == memory["total_bytes"]


def test_a_remedy_that_fits_is_within_the_capacity(reports):
    fitting = [r for r in reports.values() if r["remedy"] and r["remedy"]["verdict"] == "fits"]
    assert len(fitting) > 3
    for report in fitting:
        assert report["remedy"]["saves_bytes"] >= report["gap_bytes"]
        assert report["remedy"].get("total_bytes", 0) <= report["hardware"]["capacity_bytes"]
