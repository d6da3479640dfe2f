"""hbmfit.torch_xla with real PyTorch/XLA on 8 CPU devices."""

import copy
import os
import re
import resource
import runpy
import sys

os.environ.update(CPU_NUM_DEVICES="8", HF_HUB_OFFLINE="1")

import diffusers
import hbmfit.torch_xla as hx
import manual
import pytest
import torch
import torch_xla
import torch_xla.debug.metrics as metrics
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr
import transformers
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler
from torch_xla.distributed.parallel_loader import MpDeviceLoader

import hbmfit

xr.use_spmd()
torch_xla.device()  # autograd counts the devices once, at its first use


def llama(width=32, layers=2):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=4 * width,
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layers,
        num_attention_heads=4,
        tie_word_embeddings=True,
        use_cache=False,
    )
    return transformers.LlamaForCausalLM(config)


def weight_bytes(model):
    return sum(weight.numel() * weight.element_size() for weight in model.parameters())


def bytes_of(report, role):
    return sum(row.bytes for row in report.memory.rows if row.role == role)


def ids(audit):
    return [mistake.id for mistake in audit.mistakes]


def test_a_model_larger_than_this_machine_is_estimated_without_running():
    with torch.device("meta"):
        model = nn.Sequential(*(nn.Linear(2**16, 2**16, bias=False) for _ in range(8)))
        x = torch.empty(256, 2**16)
    metrics.clear_all()
    whole = hx.estimate(model, x, on="v5e:1")
    split = hx.estimate(model, x, on="v5p-128", mesh="fsdp=-1")
    assert (whole.verdict, whole.framework) == ("does-not-fit", "torch-xla")
    assert bytes_of(whole, "weights") == weight_bytes(model) == 2**37
    assert (split.verdict, bytes_of(split, "weights")) == ("fits", 2**37 // 64)
    assert split.setup.mesh == {"fsdp": 64}
    assert "params.0.weight" in [argument.path for argument in whole.setup.arguments]
    assert "CompileTime" not in metrics.metric_names()
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2**22  # KiB


def test_a_training_step_has_its_optimizers_state_and_leaves_the_model_alone():
    model = llama(256)
    before = copy.deepcopy(model.state_dict())
    tokens = torch.arange(8 * 64).view(8, 64)
    step = {"kwargs": {"labels": tokens}, "loss": lambda out: out.loss, "on": "h100:1"}
    report = hx.estimate(model, tokens, optimizer=torch.optim.AdamW, **step)
    assert report.memory.argument_bytes == pytest.approx(3 * weight_bytes(model), rel=0.01)
    assert report.memory.alias_bytes == pytest.approx(3 * weight_bytes(model), rel=0.01)
    assert bytes_of(report, "optimizer-state") == pytest.approx(2 * weight_bytes(model), rel=0.01)
    torch.testing.assert_close(model.state_dict(), before)
    assert all(weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("use", [lambda y, _: y, lambda y, out: y.to(out.device)])
def test_labels_that_the_loss_captures_are_an_input_like_any_other(device, use):
    class Labelled(nn.Linear):
        def forward(self, x, y=None):
            out = super().forward(x)
            return out if y is None else nn.functional.cross_entropy(out, y)

    with torch.device(device):
        model, x, y = Labelled(64, 4096), torch.ones(1024, 64), torch.ones(1024, 4096)
    where = {"on": "v5e-8", "mesh": "fsdp=8"}
    passed = hx.estimate(model, x, y, loss=lambda out: out, **where)
    captured = hx.estimate(
        model, x, loss=lambda out: nn.functional.cross_entropy(out, use(y, out)), **where
    )
    assert captured.memory.argument_bytes == passed.memory.argument_bytes
    assert captured.memory.total_bytes == passed.memory.total_bytes


def test_a_loss_may_capture_an_input_a_weight_a_mask_and_another_model():
    model, teacher, x = nn.Linear(8, 8), nn.Linear(8, 8), torch.ones(4, 8)
    weight, labels, mask = model.weight, torch.arange(5), torch.arange(4) > 1

    def loss(out):
        terms = [nn.functional.cross_entropy(out, labels[1:]), weight.square().sum()]
        return sum(terms) + (out - x)[mask].sum() + teacher(out).sum()

    report = hx.estimate(model, x, loss=loss, on="h100:1")
    assert report.verdict == "fits"
    # The labels, and the teacher's weight and bias. The input and the weight are there already.
    assert sum("captured" in own.path for own in report.setup.arguments) == 3
    assert all(own.grad is None for own in (*model.parameters(), *teacher.parameters()))


def test_an_estimate_cites_the_models_lines_in_both_passes():
    class Attention(nn.Linear):
        def forward(self, x):
            x = super().forward(x)[:, :4]
            scores = x @ x.T
            weights = scores.softmax(-1)
            return weights @ x

    report = hx.estimate(Attention(8, 8), torch.ones(4096, 8), loss=torch.sum, on="h100:1")
    first = Attention.forward.__code__.co_firstlineno
    large = [own for own in report.buffers if own.bytes >= 4 * 4096**2]
    assert {own.phase for own in large} == {"forward", "backward"}
    assert {own.source for own in large} <= {f"test_torch_xla.py:{first + n}" for n in (2, 3, 4)}


def test_a_fallback_in_the_model_is_a_warning():
    class Sparse(nn.Linear):
        def forward(self, x):
            return torch.unique(super().forward(x)) + 1

    report = hx.estimate(Sparse(4, 4), torch.ones(2, 4), on="v5e:1")
    assert report.verdict == "unknown"
    assert "aten::_unique2 fell back to the CPU" in report.omissions[0].what


def check_for_overflow(y):
    assert torch.isfinite(y).all()
    assert not y.isnan().any()


@pytest.mark.parametrize(
    ("use", "fallback"),
    [
        (lambda y: y.median(), "median"),
        (lambda y: y.detach().clone().lgamma_(), "lgamma"),
        (lambda y: y[y > 0], "nonzero"),  # whose size depends on values
        (lambda y: torch.equal(y, y + 1), "equal"),
        (
            lambda y: nn.functional.grid_sample(
                y[None, None], y.view(1, 512, -1, 2), "nearest", "zeros", True
            ),
            "grid_sampler_2d_backward",
        ),
        (lambda y: y.sum().item(), None),
        (lambda y: y[0].tolist(), None),
        (lambda y: torch.empty(y.shape).copy_(y.detach()), None),
        (repr, None),
        (check_for_overflow, None),
    ],
)
def test_an_estimate_runs_no_graph_for_a_fallback_or_a_value(use, fallback):
    class Model(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            used = use(y)
            return y + used.sum() if isinstance(used, torch.Tensor) and used.is_xla else y

    metrics.clear_all()
    report = hx.estimate(Model(512, 512), torch.ones(1024, 512), loss=torch.sum, on="v5e:1")
    assert {"CachedCompile", "UncachedCompile"}.isdisjoint(metrics.counter_names())
    assert report.verdict == ("unknown" if fallback else "fits")
    assert fallback is None or f"aten::{fallback}" in report.omissions[0].what


def test_an_estimate_still_computes_a_large_mask_that_the_model_reads():
    class Masked(nn.Linear):
        def forward(self, x, mask):
            return super().forward(x[: int((mask[:, None] * mask).sum(1).max())])

    mask = (torch.arange(1024) < 256).long()
    report = hx.estimate(Masked(512, 512), torch.ones(1024, 512), mask, on="v5e:1")
    assert report.memory.output_bytes == pytest.approx(256 * 512 * 4, rel=0.01)


def test_a_sharded_language_model_has_the_same_loss_and_gradients():
    original = llama()
    model = copy.deepcopy(original)
    tokens = torch.arange(8 * 16).view(8, 16)
    expected = original(tokens, labels=tokens)
    expected.loss.backward()

    sharded = hx.shard(model)
    (part,) = sharded.parts
    assert part.blocks == {"LlamaDecoderLayer": 2}
    assert all("inv_freq" in name for name in part.replicated)
    assert part.device_bytes - sum(part.replicated.values()) == weight_bytes(original) // 8
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert list(model.state_dict()) == list(original.state_dict())
    model.load_state_dict(original.state_dict())
    assert hx.audit(model).ok
    assert hx.estimate(model, tokens, on="cpu:8").memory.argument_bytes < weight_bytes(original) / 4

    lazy = tokens.to("xla")
    actual = model(lazy, labels=lazy)
    actual.loss.backward()
    torch_xla.sync()
    torch.testing.assert_close(actual.logits.cpu(), expected.logits, atol=1e-5, rtol=1e-4)
    for ours, theirs in zip(model.parameters(), original.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.cpu(), theirs.grad, atol=1e-5, rtol=1e-4)
    assert sharded.activations[0].device_bytes * 8 == sharded.activations[0].bytes


def test_the_examples_video_pipeline_gives_the_same_frames(root, capsys):
    example = runpy.run_path(str(root / "examples/shard_video_pipeline.py"), run_name="__main__")
    expected = example["generate"](example["tiny_pipeline"]())
    torch.testing.assert_close(example["video"].cpu(), expected, atol=1e-3, rtol=1e-3)

    sharded = example["sharded"]
    assert {part.name: list(part.blocks) for part in sharded.parts} == {
        "text_encoder": ["T5Block"],
        "transformer": ["CogVideoXBlock"],
        "vae": ["CogVideoXDownBlock3D", "CogVideoXResnetBlock3D"],
    }
    assert all(part.device_bytes < part.bytes / 2 for part in sharded.parts)
    printed = " ".join(capsys.readouterr().out.split())
    assert "float32[1,4,48,48] attention scores in transformer.transformer_blocks.0" in printed
    assert " in vae.decoder." in printed
    assert "The batch does not divide" in printed


def test_a_unet_is_split_below_its_stages():
    unet = diffusers.UNet2DConditionModel(
        block_out_channels=(8, 16),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=8,
        attention_head_dim=2,
        norm_num_groups=2,
    )
    inputs = (torch.ones(8, 4, 8, 8), torch.tensor(1), torch.ones(8, 2, 8))
    assert set(hx.shard(unet).parts[0].blocks) == {"ResnetBlock2D", "Transformer2DModel"}
    assert unet(*(tensor.to("xla") for tensor in inputs)).sample.shape == (8, 4, 8, 8)


def test_shard_refuses_before_it_changes_anything():
    model = nn.Linear(8, 8)
    with pytest.raises(hbmfit.Error, match="axis called 'fsdp'"):
        hx.shard(model, hx.make_mesh("data=-1"))
    assert model.weight.device.type == "cpu"
    with pytest.raises(hbmfit.Error, match=r"Linear\.weight is on the meta device"):
        hx.shard(nn.Linear(8, 8, device="meta"))


def test_make_mesh_for_a_v3_8_keeps_a_chips_cores_together():
    mesh = hx.make_mesh({"fsdp": 4, "tensor": 2}, on="v3-8")
    assert list(mesh.device_ids) == hbmfit.mesh("v3-8", "4,2").order
    assert all(a // 2 == b // 2 for a, b in mesh.get_logical_mesh())
    x = torch.arange(64.0).view(8, 8)
    lazy = x.to("xla")
    xs.mark_sharding(lazy, mesh, ("fsdp", "tensor"))
    torch.testing.assert_close((lazy @ lazy).cpu(), x @ x)


def test_audit_finds_parameters_that_are_whole_or_uneven():
    model = nn.Linear(16, 12).to("xla")
    xs.mark_sharding(model.weight, hx.make_mesh(), ("fsdp", None))
    audit = hx.audit(model)
    assert ids(audit) == ["unmarked-parameters", "indivisible"]
    assert "The largest is bias" in audit.mistakes[0].summary


def test_audit_finds_each_mistake_in_a_loader():
    mesh = hx.make_mesh()
    rows, flat = xs.ShardingSpec(mesh, ("fsdp", None)), xs.ShardingSpec(mesh, ("fsdp",))
    both = {"x": rows, "y": flat}
    data = [{"x": torch.ones(4), "y": torch.tensor(1)}] * 32

    def found(sharding, batch_size=16, **options):
        source = DataLoader(data, batch_size, **options)
        loader = MpDeviceLoader(source, torch_xla.device(), input_sharding=sharding)
        return ids(hx.audit(nn.ReLU(), loader))

    state = torch.get_rng_state()
    assert found(both, shuffle=True) == []
    assert torch.equal(state, torch.get_rng_state())
    assert found(None) == found({"x": rows}) == ["no-input-sharding"]
    assert ids(hx.audit(nn.ReLU(), DataLoader(data))) == ["no-input-sharding"]
    assert found(rows) == ["input-rank"]
    assert found(both, batch_size=12) == ["indivisible"] * 2
    assert found(both, sampler=DistributedSampler(data, 2, 0)) == ["distributed-sampler"]


JOB = """
import sys, torch, torch_xla, torch_xla.debug.metrics as metrics, torch_xla.runtime as xr
import torch_xla.distributed.xla_multiprocessing as xmp
import hbmfit.torch_xla

def forward(x):
    return torch.unique(x * 2).sum()

def main(_index):
    print("audit:", [mistake.id for mistake in hbmfit.torch_xla.audit(torch.nn.ReLU()).mistakes])
    for step in range(12):
        y = torch.ones(256, 256).to("xla") * 3
        torch_xla.sync()
    print(metrics.metrics_report(), "CHANGE", file=sys.stderr)
    for step in range(12):
        y = forward(torch.ones(step + 2).to("xla")) + 1
        z = torch.ones(step + 2).to("xla") + y
        torch_xla.sync()
    print(metrics.metrics_report(), file=sys.stderr)

xr.use_spmd()
xmp.spawn(main, nprocs=1)
"""


@pytest.fixture(scope="module")
def job(python, tmp_path_factory):
    """Twelve steady steps, then twelve with a new shape and a fallback in each."""
    folder = tmp_path_factory.mktemp("job")
    (folder / "job.py").write_text(JOB)
    files = {"PT_XLA_DEBUG_FILE": "debug.txt", "XLA_METRICS_FILE": "metrics.txt"}
    result = python("job.py", cwd=folder, env={"PT_XLA_DEBUG_LEVEL": "2", **files})
    assert result.returncode == 0, result.stderr[-3000:]
    return folder, result


def causes(report):
    return {finding.cause: finding.summary for finding in report.findings}


def test_audit_sees_spawn(job):
    assert "audit: ['spawn']" in job[1].stdout


def test_metrics_tell_a_slow_start_from_recompilation(job):
    folder, result = job
    steady, changing = map(hbmfit.explain, result.stderr.split("CHANGE"))
    assert (steady.framework, steady.findings) == ("torch-xla", [])
    assert "usual slow start" in str(steady.notes)
    for report in (changing, hbmfit.explain(folder / "metrics.txt")):
        assert report.failure == "none"
        assert "`aten::_unique2` ran on the CPU" in causes(report)["cpu-fallback"]
        assert "in 24 steps" in causes(report)["recompilation"]


def test_debug_output_gives_the_place_the_recompilation_and_the_sizes(job):
    report = hbmfit.explain(job[0] / "debug.txt")
    assert "12 times, most often in `forward (job.py:7)`" in causes(report)["cpu-fallback"]
    assert "in 24 steps" in causes(report)["recompilation"]
    assert "The largest compiled graph" in str(report.notes)


def test_the_guides_script_runs(capsys):
    exec(manual.scripts(manual.GUIDE / "pytorch-xla.md")[0], {})
    printed = capsys.readouterr().out
    assert "on each TPU v5e: it fits" in " ".join(printed.split())
    assert "LlamaForCausalLM, training: " in printed
    assert "LlamaDecoderLayer" in printed
    assert "modeling_llama.py:" in printed
    assert "_ops.py" not in printed


def test_the_guide_names_each_package_that_its_programs_import():
    page = (manual.GUIDE / "pytorch-xla.md").read_text()
    named = " ".join(re.findall(r"`pip install ([^`]*)`", page)).replace("-", "_")
    programs = [(manual.GUIDE / own).read_text() for own in re.findall(r"\]\((\S+\.py)\)", page)]
    imported = set(re.findall(r"^(?:import|from) (\w+)", "\n".join([page, *programs]), re.M))
    assert "peft" in imported
    assert imported - sys.stdlib_module_names - set(re.findall(r"\w+", named)) == {"hbmfit"}


TORCHAX = """
x = torch.tensor(jax.device_get(inputs))
model(x).square().mean().backward()
for name, weight in model.named_parameters():
    torch.testing.assert_close(torch.tensor(jax.device_get(gradients[name])), weight.grad)
"""


def test_the_guides_torchax_example_gives_pytorchs_gradients(python):
    _, text = manual.scripts(manual.GUIDE / "pytorch-xla.md")
    result = python("-c", text + TORCHAX)
    assert result.returncode == 0, result.stderr[-3000:]
    assert "blocks along" in result.stdout
