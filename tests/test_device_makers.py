"""Advice names only what runs on the device in question."""

import json
import re

import pytest
from pages import LOWERED

ONLY_FOR_NVIDIA = "implementation='cudnn'|nvidia-smi"
ONLY_FOR_GPUS = "cudnn|nvte|cuda|XLA_PYTHON_CLIENT|for the driver|run on a GPU"
ONLY_FOR_TPUS = "custom_kernel|splash"


@pytest.fixture
def advice(hbmfit):
    """All that an estimate of a job too large, and a plan, say of a model."""

    def run(device, framework):
        job = ["llama3-8b", "--on", f"{device}:8", "--framework", framework, "--json"]
        dense = [] if framework == "vllm" else ["--attention=dense", "--batch=64"]
        results = [
            hbmfit("estimate", *job, "--seq=8192", *dense),
            hbmfit("plan", *job, "--seq=4096", "--batch=8", "--mesh=tensor=8"),
        ]
        assert [result.stderr for result in results] == ["", ""]
        assert json.loads(results[1].stdout)["plans"]
        return "".join(result.stdout for result in results)

    return run


@pytest.mark.parametrize("device", ["mi300x", "rx7900xtx", "v100-32gb", "trn2"])
def test_jax_attends_in_blocks_where_cudnn_cannot_run(advice, device):
    text = advice(device, "jax")
    assert not re.search(f"{ONLY_FOR_NVIDIA}|{ONLY_FOR_TPUS}", text)
    assert "q_blocks" in text


@pytest.mark.parametrize("framework", ["jax", "maxtext", "levanter", "torch-xla", "vllm"])
def test_trainium_gets_nothing_of_a_gpus_or_a_tpus(advice, framework):
    text = advice("trn3", framework)
    assert not re.search(f"{ONLY_FOR_GPUS}|{ONLY_FOR_TPUS}", text, re.IGNORECASE)


@pytest.mark.parametrize(
    ("device", "has_engine"), [("h100", True), ("mi300x", True), ("rx7900xtx", False)]
)
def test_transformer_engine_is_for_nvidia_and_instinct(advice, device, has_engine):
    assert ("cudnn_flash_te" in advice(device, "maxtext")) == has_engine


def test_pytorch_xlas_kernel_is_for_tpus(advice):
    assert "custom_kernel" not in advice("h100", "torch-xla")


SCORES = (
    "jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate "
    "4294967296 bytes.\nPeak buffers:\nBuffer 1:\nSize: 4.00GiB\n"
    'Operator: op_name="jit(f)/attention/dot_general"\nShape: bf16[2,16,8192,8192]\n'
)


@pytest.mark.parametrize("device", ["h100", "mi250x", "t4", "trn1"])
def test_a_log_too(hbmfit, device):
    text = hbmfit("-", "--on", device, "--json", stdin=SCORES).stdout
    assert ("cudnn" in text, "q_blocks" in text) == (device == "h100", device != "h100")


def test_a_neuron_core_is_all_the_jobs(hbmfit):
    report = json.loads(hbmfit("estimate", LOWERED, "--on=trn2:4", "--json").stdout)
    assert report["hardware"]["capacity_bytes"] == 24 * 2**30
