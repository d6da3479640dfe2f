"""The libraries that the programs come from. Each is imported when a program first uses it."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

os.environ.update(
    KERAS_BACKEND="jax",
    HF_HUB_OFFLINE="1",
    EQX_ON_ERROR="nan",  # a host callback cannot be lowered for an absent device
)

# PyTorch is 7 GB, so it is borrowed from the tests' environment.
TORCH_ENVIRONMENT = Path(__file__).parents[3] / "build-envs" / "torch"


class Deferred:
    def __init__(self, module: str, environment: Path | None = None) -> None:
        self._module, self._environment = module, environment

    def __getattr__(self, name: str) -> Any:
        if self._environment:
            folders = map(str, self._environment.glob("lib/python*/site-packages"))
            sys.path += [folder for folder in folders if folder not in sys.path]
        return getattr(import_module(self._module), name)


blackjax = Deferred("blackjax")
cfd = Deferred("jax_cfd.base")
diffrax = Deferred("diffrax")
dist = Deferred("numpyro.distributions")
distrax = Deferred("distrax")
e3nn = Deferred("e3nn_jax")
equimo = Deferred("equimo.vision.models")
eqx = Deferred("equinox")
exponax = Deferred("exponax")
gpjax = Deferred("gpjax")
hk = Deferred("haiku")
hub = Deferred("keras_hub.models")
jax_md = Deferred("jax_md")
jraph = Deferred("jraph")
keras = Deferred("keras")
lineax = Deferred("lineax")
mctx = Deferred("mctx")
mjx = Deferred("mujoco.mjx")
mujoco = Deferred("mujoco")
numpyro = Deferred("numpyro")
optimistix = Deferred("optimistix")
ott = Deferred("ott")
pdequinox = Deferred("pdequinox")
pgx = Deferred("pgx")
pix = Deferred("dm_pix")
pz = Deferred("penzai.pz")
rlax = Deferred("rlax")

diffusers = Deferred("diffusers", TORCH_ENVIRONMENT)
torch = Deferred("torch", TORCH_ENVIRONMENT)
torchax = Deferred("torchax", TORCH_ENVIRONMENT)
transformers = Deferred("transformers", TORCH_ENVIRONMENT)
