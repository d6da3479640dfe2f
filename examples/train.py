"""An ordinary JAX training script, for the guide. It knows nothing of hbmfit."""

import argparse

import jax
import jax.numpy as jnp


def loss(params, tokens):
    x = params["embed"][tokens]
    scores = (x @ params["query"]) @ x.T
    x += jax.nn.softmax(scores) @ x
    logits = jax.nn.log_softmax(x @ params["embed"].T)
    return -logits[jnp.arange(len(tokens)), jnp.roll(tokens, -1)].mean()


@jax.jit
def train_step(params, tokens):
    value, grads = jax.value_and_grad(loss)(params, tokens)
    return jax.tree.map(lambda weight, grad: weight - 0.1 * grad, params, grads), value


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tokens", type=int, default=2048, help="the length of the sequence")
length = parser.parse_args().tokens

key = jax.random.key(0)
params = {"embed": 0.1 * jax.random.normal(key, (1000, 128)), "query": jnp.eye(128)}
for step in range(3):
    tokens = jax.random.randint(jax.random.fold_in(key, step), (length,), 0, 1000)
    params, value = train_step(params, tokens)
    print(f"step {step}: loss {value:.4f}")
