"""hbmfit.torch_xla.fit with real PyTorch/XLA on 8 CPU devices, against PyTorch on the host."""

import copy
import gc
import inspect
import io
import os
import runpy
import weakref

os.environ.update(CPU_NUM_DEVICES="8", HF_HUB_OFFLINE="1")

import diffusers
import hbmfit.torch_xla as hx
import peft
import pytest
import torch
import torch_xla
import torch_xla.debug.metrics as metrics
import torch_xla.runtime as xr
import transformers
from torch import nn
from torch.nn import functional
from torch_xla.distributed.fsdp import checkpoint_module

import hbmfit

xr.use_spmd()
torch_xla.device()  # autograd counts the devices once, at its first use

pytestmark = pytest.mark.filterwarnings("error:.*(cannot reach|ran on the CPU|a sync before)")


@pytest.fixture(autouse=True)
def nothing_of_other_tests():
    """Their tensors would count as resident, or be computed by this one's sync."""
    gc.collect()


def close(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual.cpu(), expected, atol=tolerance, rtol=tolerance)


def edits(graph):
    return [edit.kind for edit in graph.report.rewriting.edits]


def next_syncs_graph():
    """All that is pending, whether or not Python can reach it."""
    return torch_xla._XLAC._get_stablehlo([], "", [], False).decode()


class Attention(nn.Module):
    """Its scores, 8 x 512 x 512, take 1 MiB on a device, and all else far less."""

    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.norm, self.drop = nn.BatchNorm1d(512), nn.Dropout(dropout)
        self.query, self.out = nn.Linear(8, 8), nn.Linear(8, 8, bias=False)

    def forward(self, x):
        x = self.drop(self.norm(x))
        self.seen = torch.softmax(self.query(x) @ x.mT, -1) @ x
        return self.out(self.seen)


X = torch.randn(8, 512, 8, generator=torch.Generator().manual_seed(0))
SCORES = "512x512xf32"
TIGHT = {"on": "cpu:8", "memory": "3MiB"}


def test_training_with_a_loss_outside_the_model_settles_on_one_graph():
    def steps(model, x):
        optimizer = torch.optim.AdamW(model.parameters(), eps=1e-2)
        for _ in range(3):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            yield loss

    original, model = Attention(), Attention()
    fitted = hx.fit(model, **TIGHT)
    searches, donated = [], []
    for expected, actual in zip(steps(original, X), steps(model, X.to("xla")), strict=True):
        assert SCORES not in next_syncs_graph()
        metrics.clear_all()
        torch_xla.sync()
        close(actual, expected)
        searches.append(len(fitted.graphs))
        donated.append(metrics.metric_data("InputOutputAliasCount"))
    assert searches[-1] == searches[-2]
    assert "CompileTime" not in metrics.metric_names()
    assert donated[1][1] >= 3 * len(list(model.parameters()))  # with both moments
    graph = fitted.graphs[0]
    assert graph.name == "Attention, training"
    assert graph.report.fits
    assert graph.report.rewriting.before.total_bytes > graph.report.hardware.capacity_bytes
    assert graph.report.rewriting.edits[0].source.startswith("test_torch_fit.py:")
    assert "params.query.weight" in [own.path for own in graph.report.setup.arguments]
    for name, value in model.state_dict().items():  # with the batch norm's statistics
        if name != "norm.running_var":  # PyTorch/XLA's is the biased one
            close(value, original.state_dict()[name])
    close(model.seen, original.seen)


@pytest.fixture
def graphs_read(monkeypatch):
    """The graph behind each scalar, as the reading of its value finds it."""
    graphs = []

    def noting(method):
        def read(tensor, *args, **kwargs):
            if tensor.is_xla and tensor.dim() == 0:
                graphs.append(torch_xla._XLAC._get_stablehlo([tensor], "", [], False).decode())
            return method(tensor, *args, **kwargs)

        return read

    for name in ("item", "__float__", "__bool__", "__repr__", "cpu", "to", "tolist"):
        monkeypatch.setattr(torch.Tensor, name, noting(getattr(torch.Tensor, name)))
    return graphs


def test_a_loss_that_is_read_before_backward_is_fitted_too(graphs_read):
    reads = [
        lambda loss: loss.item(),
        lambda loss: float(f"{loss:.6f}"),
        lambda loss: float(str(loss).partition("(")[2].partition(",")[0]),
        lambda loss: float(loss.detach()),
        lambda loss: loss.detach().cpu().item(),
        lambda loss: loss.to("cpu").item(),
        lambda loss: loss.tolist(),
        lambda loss: float(bool(loss > 0)),
    ]
    original, model = Attention(), Attention()
    fitted = hx.fit(model, **TIGHT)
    for read in reads:
        losses = original(X).square().mean(), model(X.to("xla")).square().mean()
        graphs_read.clear()
        assert read(losses[1]) == pytest.approx(read(losses[0]), abs=2e-4)
        assert graphs_read
        assert not any(SCORES in graph for graph in graphs_read)
        for loss in losses:
            loss.backward()
        assert SCORES not in next_syncs_graph()
        torch_xla.sync()
    assert fitted.graphs[0].name == "Attention, up to a value that is read"
    assert fitted.graphs[1].name == "Attention, training"
    for ours, theirs in zip(model.parameters(), original.parameters(), strict=True):
        close(ours.grad, theirs.grad, 1e-3)


def test_a_value_that_the_model_reads_is_fitted_and_a_small_one_is_left_alone(graphs_read):
    class Guarded(Attention):
        def forward(self, x):
            assert x[0, 0].sum().isfinite()
            y = super().forward(x)
            return y.clamp(-1, 1) if y.abs().max() > 0 else y

    item, model = torch.Tensor.item, Guarded().eval()
    fitted = hx.fit(model, **TIGHT)
    with torch.no_grad():
        x = torch.cat([X, -X])
        close(model(x.to("xla")), Guarded().eval()(x))
    assert graphs_read
    assert not any(SCORES in graph for graph in graphs_read)
    assert [graph.name for graph in fitted.graphs] == [
        "Guarded, up to a value that is read",
        "Guarded",
    ]
    assert torch.Tensor.item is item


@pytest.mark.parametrize(
    ("between", "words"),
    [
        (lambda _: torch_xla.sync(), "a sync before backward"),
        (torch.median, "aten::median ran on the CPU"),
    ],
)
def test_what_else_runs_the_graph_before_backward_is_a_warning(between, words):
    def step():
        output = model(X.to("xla"))
        between(output)
        output.sum().backward()

    model = Attention()
    hx.fit(model)
    with pytest.warns(UserWarning, match=words):
        step()


def test_gradients_accumulate_with_no_sync_and_dropout_draws_the_same_bits():
    def gradients(model):
        torch_xla.manual_seed(3)
        for x in (X, -X):
            # An input that only autograd holds, as after enable_input_require_grads().
            loss = model(x.to("xla").requires_grad_() * 2).square().mean()
            loss.backward()
            assert model is plain or SCORES not in next_syncs_graph()
        torch_xla.sync()
        return [weight.grad.cpu() for weight in model.parameters()]

    plain, model = Attention(0.5), Attention(0.5)
    hx.shard(plain)
    fitted = hx.fit(model, **TIGHT)
    for actual, expected in zip(gradients(model), gradients(plain), strict=True):
        close(actual, expected)
    assert all(map(edits, fitted.graphs))


def test_a_model_that_recomputes_leaves_nothing_on_the_old_graph():
    def step(model, x):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        model(x.requires_grad_()).square().mean().backward()
        optimizer.step()

    original = nn.Sequential(Attention(), Attention())
    model = nn.Sequential(checkpoint_module(Attention()), checkpoint_module(Attention()))
    hx.fit(model, **TIGHT)
    step(original, X.clone())
    step(model, X.to("xla"))
    assert SCORES not in next_syncs_graph()
    metrics.clear_all()
    torch_xla.sync()
    assert metrics.metric_data("InputOutputAliasCount")[1] >= len(list(model.parameters()))
    assert hx.audit(model).ok
    for ours, theirs in zip(model.parameters(), original.parameters(), strict=True):
        close(ours, theirs)


def test_inference_is_fitted_for_each_shape_even_without_no_grad():
    original, model = Attention().eval(), Attention().eval()
    fitted = hx.fit(model, **TIGHT)
    for x in (torch.cat([X, X]), torch.cat([X, -X]), torch.cat([X, X, X])):
        close(model(x.to("xla")), original(x))
    assert [bool(edits(graph)) for graph in fitted.graphs] == [True, True]
    assert "Edit at test_torch_fit.py:" in repr(fitted)


def test_results_that_are_views_of_each_other_stay_so():
    class Views(Attention):
        def forward(self, x):
            y = super().forward(x)
            return y, y[:, :2], y[0, :1].expand(4, 8).detach(), self.out.weight.t().detach()

    original, model = Views().eval(), Views().eval()
    hx.fit(model, **TIGHT)
    with torch.no_grad():
        x = torch.cat([X, -X])
        actual, expected = model(x.to("xla")), original(x)
        assert SCORES not in next_syncs_graph()
        actual[1].add_(1)
        expected[1].add_(1)
    for ours, theirs in zip(actual, expected, strict=True):
        close(ours, theirs)


def test_a_model_that_fits_this_machine_runs_as_it_was_written():
    model = Attention()
    fitted = hx.fit(model)
    model(X.to("xla")).sum().backward()
    assert SCORES in next_syncs_graph()
    assert fitted.report.fits
    assert not edits(fitted.graphs[0])


def test_the_optimizers_state_counts_before_it_exists_and_nothing_enough_is_an_error():
    def resident(optimizer):
        model = nn.Linear(1024, 1024, bias=False)
        fitted = hx.fit(model)
        optimizer = optimizer(model.parameters())
        model(torch.ones(8, 1024).to("xla")).sum().backward()
        assert not optimizer.state
        return fitted.graphs[0].resident_bytes

    plain = resident(torch.optim.SGD)
    gc.collect()
    assert resident(torch.optim.Adam) - plain == pytest.approx(2 * 4 * 1024**2 / 8, rel=0.01)

    model = nn.Linear(1024, 4096)
    hx.fit(model, memory="2MiB")
    with pytest.raises(hx.DoesNotFitError, match=r"Linear, training: .* does not fit") as error:
        model(torch.ones(8, 1024).to("xla")).sum().backward()
    assert error.value.report.verdict == "does-not-fit"


def test_what_stays_on_the_old_graph_is_a_warning():
    model = nn.Sequential(*(Attention() for _ in range(4)))
    hx.fit(model, leanest=True)
    loss = model(X.to("xla")).sum()
    with pytest.warns(UserWarning, match="stay on the graph as it was written"):
        loss.backward(retain_graph=True)


def test_a_fitted_model_is_copied_pickled_and_freed_as_any_other():
    model = Attention().eval()
    signature = inspect.signature(model.forward)
    hx.fit(model)
    fitted = hx.fit(model, **TIGHT)
    assert inspect.signature(model.forward) == signature
    assert hx.estimate(model, X).memory.temp_bytes > 2**20
    assert not fitted.graphs
    file = io.BytesIO()
    torch.save(model, file)
    assert b"hbmfit" not in file.getvalue()
    assert "forward" not in vars(copy.deepcopy(model))
    reference = weakref.ref(model)
    del model
    assert reference() is None


def test_generation_through_an_adapter_keeps_its_cache():
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=64, n_embd=16, n_layer=1, n_head=8, n_positions=512)
    original = peft.get_peft_model(
        transformers.GPT2LMHeadModel(config),
        peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True, init_lora_weights=False),
    ).eval()
    model = copy.deepcopy(original)
    fitted = hx.fit(model, on="cpu:8", memory="1MiB")
    prompt = torch.randint(64, (1, 500))
    options = {"max_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True}
    actual = model.generate(input_ids=prompt.to("xla"), **options)
    close(actual.logits[1], original.generate(input_ids=prompt, **options).logits[1])
    assert edits(fitted.graphs[0])


def test_the_substitutes_give_pytorchs_results_and_gradients():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.convolve, self.norm = nn.Conv3d(2, 8, 3, (1, 2, 1), 1), nn.GroupNorm(2, 8)
            nn.init.normal_(self.norm.weight)
            nn.init.normal_(self.norm.bias)

        def forward(self, x):
            x = self.norm(self.convolve(functional.interpolate(x, scale_factor=(3, 1, 2))))
            x = x.flatten(2, 3)
            mask = torch.arange(12.0, device=x.device).view(2, 1, 1, 6).sin()
            return functional.scaled_dot_product_attention(x, x, x, mask, scale=0.5)

    original, model, x = Mixed(), Mixed(), torch.randn(2, 2, 1, 4, 8)
    hx.fit(model)
    expected, actual = original(x), model(x.to("xla"))
    for own in (expected, actual):
        own.sin().sum().backward()
    torch_xla.sync()
    close(actual, expected)
    for ours, theirs in zip(model.parameters(), original.parameters(), strict=True):
        close(ours.grad, theirs.grad, 1e-3)


def test_the_easyanimate_example_gives_the_same_frames(root):
    example = runpy.run_path(str(root / "examples/fit_video_pipeline.py"), run_name="__main__")
    close(example["video"], example["generate"](example["tiny_pipeline"]()), 1e-3)
    graphs = example["fitted"].graphs
    assert (graphs[0].name, graphs[-1].name) == ("transformer", "vae.decode")
    assert "tile" in edits(graphs[0])


def test_the_lora_example_learns_the_same_adapter_which_loads(root):
    example = runpy.run_path(str(root / "examples/fit_lora.py"), run_name="__main__")
    assert edits(example["fitted"].graphs[0])
    with example["scratch"]:
        load = transformers.AutoModelForCausalLM.from_pretrained
        original = example["with_adapter"](load(example["checkpoint"]))
        loaded = peft.PeftModel.from_pretrained(load(example["checkpoint"]), example["adapter"])
    losses = example["train"](original, "cpu")
    assert example["losses"] == pytest.approx(losses, abs=1e-5)
    assert losses[-1] < losses[0] - 1e-4
    torch.testing.assert_close(loaded.state_dict(), original.state_dict(), atol=1e-5, rtol=1e-3)


SINKHORN = """
import runpy, sys, torch
example = runpy.run_path(sys.argv[1], run_name="__main__")
original = example["tiny_model"]()
torch.testing.assert_close(example["losses"], example["train"](original, "cpu"), atol=1e-4, rtol=0)
for ours, theirs in zip(example["model"].parameters(), original.parameters(), strict=True):
    torch.testing.assert_close(ours.cpu(), theirs, atol=1e-5, rtol=1e-4)
"""


def test_the_sinkhorn_example_trains_the_same_without_spmd(python, root):
    example = root / "examples/fit_long_sequences.py"
    result = python("-c", SINKHORN, example, env={"CPU_NUM_DEVICES": "1"})
    assert result.returncode == 0, result.stderr[-3000:]
    assert "blocks along axis" in result.stdout
    assert "Warning: AutoregressiveWrapper" not in result.stderr
    assert "leaked" not in result.stderr


def test_a_step_that_is_too_large_for_this_machine_is_estimated_as_fitted(root):
    example = runpy.run_path(str(root / "examples/fit_lora.py"))
    ((inputs, options),) = example["full_size"]().values()
    del inputs[0].base_model.model.model.layers[4:]
    report = hx.estimate(*inputs, **options, on="v3-8", fit=True)
    assert report.rewriting.before.total_bytes > 16 * 2**30
    assert report.fits


def bert():
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2}
    return transformers.BertForMaskedLM(
        transformers.BertConfig(**sizes, vocab_size=1001, num_attention_heads=4)
    )


@pytest.mark.parametrize("mesh", ["fsdp=8", "data=2,fsdp=4"])
def test_an_estimate_for_a_mesh_agrees_with_what_shard_leaves(mesh):
    model, tokens = bert(), torch.ones(64, 128, dtype=torch.long)
    step = {"loss": lambda out: out.loss, "optimizer": torch.optim.AdamW, "on": "h100:8"}
    before = hx.estimate(model, tokens, kwargs={"labels": tokens}, mesh=mesh, **step)
    assert not any(module._forward_hooks for module in model.modules())
    hx.shard(model, hx.make_mesh(mesh))
    after = hx.estimate(model, tokens, kwargs={"labels": tokens}, **step)
    assert before.memory.total_bytes == pytest.approx(after.memory.total_bytes, rel=0.03)
    assert before.summary.startswith("BertForMaskedLM needs")
    assert "IrToHlo" not in before.to_json()


def test_a_lazy_graph_is_not_taken_for_an_eager_job():
    with pytest.raises(hbmfit.Error, match="framework='pytorch': this is PyTorch/XLA's lazy graph"):
        hx.estimate(nn.Linear(8, 8), X, framework="pytorch")


def hollow(model):
    with torch.device("meta"):
        return type(model)(model.config)


@pytest.mark.parametrize("form", ["folder", "shards", "torch", "dict", "base"])
def test_a_model_on_the_meta_device_is_filled_from_its_checkpoint(form, tmp_path):
    original, checkpoint = bert(), tmp_path
    original.save_pretrained(tmp_path, max_shard_size="200KB" if form == "shards" else "1GB")
    if form == "torch":
        torch.save(original.state_dict(), checkpoint := tmp_path / "last.pt")
    checkpoint = original.state_dict() if form == "dict" else checkpoint
    original = original.bert if form == "base" else original
    model = hollow(original)
    if form == "base":
        model.pooler = None
    (part,) = hx.fit(model, checkpoint=checkpoint).sharded.parts
    assert part.device_bytes < part.bytes / 6
    for named in ("named_parameters", "named_buffers"):
        actual = {name: tensor.cpu() for name, tensor in getattr(model, named)()}
        torch.testing.assert_close(actual, dict(getattr(original, named)()), atol=0, rtol=0)


def test_a_pipeline_on_the_meta_device_is_filled_from_its_folder(root, tmp_path):
    original = runpy.run_path(str(root / "examples/fit_video_pipeline.py"))["tiny_pipeline"]()
    original.save_pretrained(tmp_path)
    with torch.device("meta"):
        empty = type(original.transformer).from_config(original.transformer.config)
    pipeline = diffusers.EasyAnimatePipeline(
        **original.components | {"transformer": empty.to(torch.bfloat16)}
    )
    hx.shard(pipeline, checkpoint=tmp_path)
    close(empty.proj.weight, original.transformer.proj.weight.bfloat16(), 0)


def test_a_checkpoint_that_will_not_do_changes_nothing(tmp_path):
    with torch.device("meta"):
        model = nn.Linear(8, 8)
    whole = nn.Linear(8, 8).state_dict()
    (tmp_path / "cut.safetensors").write_bytes(b"\x40\0\0")
    for checkpoint, message in [
        ({"weight": whole["weight"]}, r"Linear\.bias is on the meta device, and is not in the"),
        (whole | {"bias": torch.ones(9)}, r"bias has the shape \(8,\), and in the checkpoint \(9,"),
        (tmp_path / "absent", "absent: there is no such file"),
        (tmp_path, "has no model.safetensors"),
        (tmp_path / "cut.safetensors", "cut.safetensors: cannot be read as a checkpoint"),
    ]:
        with pytest.raises(hbmfit.Error, match=message):
            hx.shard(model, checkpoint=checkpoint)
    model.register_buffer("table", torch.ones(2, device="meta"), persistent=False)
    with pytest.raises(hbmfit.Error, match=r"Linear\.table is a buffer .*init_empty_weights"):
        hx.shard(model, checkpoint=whole)
    assert model.weight.is_meta
    with pytest.raises(hbmfit.Error, match="nothing of this model is"):
        hx.shard(nn.Linear(8, 8), checkpoint=whole)
