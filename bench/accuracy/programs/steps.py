"""Lowers a library's model as a training or inference step, with no weight ever given a value."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from ..case import Lowered
from ..grid import Grid, Rule, replicated, shardings
from ..libraries import Array, Tree, jax, optax
from .published import eqx, hk, keras, pz, torch, torchax


def lowered(function: Callable[..., Tree], *arguments: Tree, **options: Any) -> Lowered:
    return jax.jit(function, **options).lower(*arguments)


def optax_step(
    grid: Grid,
    loss: Callable[..., Array],
    params: Tree,
    *batch: Tree,
    rule: Rule = replicated,
    optimizer: Any = None,
) -> Lowered:
    """One update of `loss(params, *batch)`, with donated state. The default optimizer is AdamW."""
    optimizer = optimizer or optax.adamw(1e-4)

    def train_step(params: Tree, opt_state: Tree, batch: Tree) -> Tree:
        value, grads = jax.value_and_grad(loss)(params, *batch)
        updates, opt_state = optimizer.update(grads, opt_state, params)
        return optax.apply_updates(params, updates), opt_state, value

    state = grid.place((params, jax.eval_shape(optimizer.init, params)), rule)
    outputs = (*shardings(state), None)
    return lowered(train_step, *state, batch, donate_argnums=(0, 1), out_shardings=outputs)


def cross_entropy(logits: Array, labels: Array) -> Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits.astype("float32"), labels).mean()


def squared_error(prediction: Array, target: Array) -> Array:
    return ((prediction - target).astype("float32") ** 2).mean()


def equinox_parts(build: Callable[[Array], Any]) -> tuple[Tree, Callable[[Tree], Any]]:
    """The weights of the module that `build(key)` makes, and what makes a module of them again."""
    rest = []

    def arrays() -> Tree:
        params, static = eqx.partition(build(jax.random.key(0)), eqx.is_array)
        rest.append(static)
        return params

    return jax.eval_shape(arrays), lambda params: eqx.combine(params, rest[0])


def haiku_parts(forward: Callable[..., Tree], *inputs: Tree) -> tuple[Tree, Callable[..., Tree]]:
    """The weights of a Haiku function that has no state and draws no numbers, and its `apply`."""
    net = hk.without_apply_rng(hk.transform(forward))
    return jax.eval_shape(net.init, jax.random.key(0), *inputs), net.apply


@contextmanager
def keras_abstract(policy: str = "float32") -> Iterator[None]:
    """A scope in which Keras makes variables with no values, and never gives them any."""
    keras.config.set_dtype_policy(policy)
    with keras.StatelessScope(initialize_variables=False):
        yield
    state = import_module("keras.src.backend.common.global_state")
    state.set_global_attribute("uninitialized_variables", [])


def keras_step(
    grid: Grid,
    model: Any,
    optimizer: Any,
    x: Tree,
    y: Tree,
    rule: Rule = replicated,
    loss: Any = None,
) -> Lowered:
    """The step that `model.fit` would run. The default loss is the logits' cross entropy."""
    loss = loss or keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    keras.Model.compile(model, optimizer, loss)
    with keras_abstract():
        model.optimizer.build(model.trainable_variables)
    groups = (
        model.trainable_variables,
        model.non_trainable_variables,
        model.optimizer.variables,
        model.metrics_variables,
    )
    state = tuple(grid.place(list(group), rule) for group in groups)
    outputs = (None, shardings(state))
    return lowered(model.train_step, state, (x, y), donate_argnums=0, out_shardings=outputs)


def keras_call(
    grid: Grid, model: Any, function: Callable[..., Tree], *inputs: Tree, rule: Rule = replicated
) -> Lowered:
    """`function(*inputs)`, with the model's variables as arguments."""

    def predict(weights: Tree, inputs: Tree) -> Tree:
        mapping = list(zip(model.variables, weights, strict=True))
        with keras.StatelessScope(mapping, initialize_variables=False):
            return function(*inputs)

    return lowered(predict, grid.place(list(model.variables), rule), inputs)


def keras_head(backbone: Any, classes: int, output: str | None = None, pool: Any = None) -> Any:
    """A backbone with a linear layer on its output, or on the one of that name."""
    hidden = backbone.output[output] if output else backbone.output
    logits = keras.layers.Dense(classes)(pool(hidden) if pool else hidden)
    return keras.Model(backbone.input, logits)


def padded(tokens: Array) -> dict[str, Array]:
    """What most of keras-hub's language models take."""
    return {"token_ids": tokens, "padding_mask": tokens}


def torchax_parts(
    build: Callable[[], Any], dtype: str = "bfloat16"
) -> tuple[Tree, Tree, Callable[..., Tree]]:
    """A PyTorch module's weights and buffers, and a JAX function of those and of its inputs."""
    with torch.device("meta"):
        module = build().to(getattr(torch, dtype))
    environment = torchax.default_env()
    jax_dtype = import_module("torchax.ops.mappings").t2j_dtype

    def abstract(named: Iterator[tuple[str, Any]]) -> Tree:
        return {n: jax.ShapeDtypeStruct(tuple(t.shape), jax_dtype(t.dtype)) for n, t in named}

    def call(params: Tree, buffers: Tree, *args: Tree, **kwargs: Tree) -> Tree:
        return torch.func.functional_call(module, params | buffers, args, kwargs)

    def apply(*args: Tree, **kwargs: Tree) -> Tree:
        with environment:
            return import_module("torchax.interop").call_torch(call, *args, **kwargs)

    return abstract(module.named_parameters()), abstract(module.named_buffers()), apply


def penzai_transformer(
    kv_heads: int, group: int, width: int, hidden: int, layers: int, words: int, *, stacked: bool
) -> tuple[Tree, Callable[[Tree], Any]]:
    """The weights of Penzai's Llama-like model, and what makes a model of them again."""
    family = import_module("penzai.models.transformer.variants.llamalike_common")
    config = family.LlamalikeTransformerConfig(
        num_kv_heads=kv_heads,
        query_head_multiplier=group,
        embedding_dim=width,
        projection_dim=128,
        mlp_hidden_dim=hidden,
        num_decoder_blocks=layers,
        vocab_size=words,
        mlp_variant="swiglu",
        tie_embedder_and_logits=False,
        use_layer_stack=stacked,
    )

    def build() -> Tree:
        model = family.build_llamalike_transformer(config, jax.random.key(0))
        return pz.unbind_params(model, freeze=True)

    # The rest of the model holds constants, so it is built again where it is traced.
    return jax.eval_shape(build)[1], lambda params: pz.bind_variables(build()[0], params)


def equimo_step(
    grid: Grid,
    params: Tree,
    rebuild: Callable[[Tree], Any],
    images: tuple[int, ...],
    optimizer: Any = None,
) -> Lowered:
    """Trains one of Equimo's classifiers on a batch of images of that shape."""

    def loss(params: Tree, images: Array, labels: Array, keys: Array) -> Array:
        model = rebuild(params)
        logits = jax.vmap(lambda x, key: model(x, key=key, inference=False))(images, keys)
        return cross_entropy(logits, labels)

    batch = grid.batch(images), grid.batch(images[:1], "int32"), grid.keys(images[0])
    return optax_step(grid, loss, params, *batch, optimizer=optimizer)
