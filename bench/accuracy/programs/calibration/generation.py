"""Language models in inference, most with a cache. Each has fewer layers than its namesake."""

from importlib import import_module

from ...case import Lowered, case
from ...grid import Axes, Grid
from ...libraries import Array, Tree, i32
from ..published import (
    hub,
    keras,
    pz,
)
from ..steps import (
    keras_abstract,
    keras_call,
    lowered,
    padded,
    penzai_transformer,
)


@case(32)
def hub_qwen3_generate(grid: Grid, batch: int) -> Lowered:
    """keras-hub's Qwen 3 8B: its whole `generate_step`, the prompt and then greedy decoding."""
    with keras_abstract("bfloat16"):
        backbone = hub.Qwen3Backbone(151936, 3, 32, 8, 128, 4096, 12288)
        model = hub.Qwen3CausalLM(backbone, preprocessor=None, compile=False)
    model.sampler = import_module("keras_hub.samplers").GreedySampler()
    x = {"token_ids": grid.batch((batch, 2048), i32)}
    x["padding_mask"] = grid.batch((batch, 2048), bool)
    return keras_call(grid, model, model.generate_step, x)


@case(32)
def hub_gpt2_int8(grid: Grid, batch: int) -> Lowered:
    """keras-hub's GPT-2 XL with Keras's int8 layers: the logits of whole sequences."""
    policies = keras.dtype_policies.DTypePolicyMap("bfloat16")
    policies[".*/(query|key|value|attention_output|.*_dense)"] = "int8_from_bfloat16"
    with keras_abstract("bfloat16"):
        backbone = hub.GPT2Backbone(50257, 3, 25, 1600, 6400, dtype=policies)
        model = hub.GPT2CausalLM(backbone, preprocessor=None, compile=False)
    return keras_call(grid, model, model, padded(grid.batch((batch, 1024), i32)))


@case(16, model=4)
def penzai_prefill_tp4(grid: Grid, batch: int) -> Lowered:
    """Penzai's Llama-like transformer fills its caches from a prompt, tensor-parallel."""
    params, rebuild = penzai_transformer(8, 4, 4096, 14336, 3, 32000, stacked=False)
    caching = import_module("penzai.models.transformer.sampling_mode").KVCachingTransformerLM

    def prefill(params: Tree, tokens: Array) -> Tree:
        model = caching.from_uncached(rebuild(params), 8192, {"batch": batch})
        logits = model(pz.nx.wrap(tokens, "batch", "seq"))
        return logits[{"seq": -1}], pz.unbind_state_vars(model, freeze=True)[1]

    def rule(leaf: Array) -> tuple[Axes, ...]:
        return tuple("model" if size in (8, 14336, 32000) else None for size in leaf.shape)

    return lowered(prefill, grid.place(params, rule), grid.batch((batch, 2048), i32))
