"""hbmfit.jax with real JAX on 8 CPU devices. `make test` runs this with two releases."""

import contextlib
import functools
import importlib.util
import os
import subprocess
from types import SimpleNamespace

import hbmfit.jax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from jax_jobs import MIB, arrays, assert_same, loss, step

import hbmfit


def test_real_and_abstract_arguments_agree_and_buffers_have_their_paths():
    args = arrays(256, 2, 32)
    real = hbmfit.jax.estimate(step, *args, on="v5e:1")
    assert (
        real.memory == hbmfit.jax.estimate(step, *jax.eval_shape(lambda: args), on="v5e:1").memory
    )
    assert {"params.layers.*", "batch.x"} <= {buffer.source for buffer in real.buffers}
    assert hbmfit.jax.estimate(jax.jit(step).lower(*args), on="v5e:1").fits


def test_a_mesh_far_larger_than_this_machine():
    mesh = hbmfit.jax.abstract_mesh("fsdp=-1,tensor=4", on="v5p-2048")
    sharding = NamedSharding(mesh, P("fsdp", "tensor"))
    huge = jax.ShapeDtypeStruct((2**20, 2**19), jnp.bfloat16, sharding=sharding)

    def double(x):
        return jax.lax.with_sharding_constraint(x * 2, sharding)

    report = hbmfit.jax.estimate(double, huge, on="v5p-2048")
    assert (report.hardware.devices, report.memory.argument_bytes) == (1024, 2**30)


@pytest.mark.parametrize("prepare", [lambda f: f, jax.jit], ids=["plain", "jitted"])
def test_a_fitted_step_is_sharded_and_gives_the_same_results(prepare):
    def averaged_step(state, batch):
        params, value = step(state[0], batch)
        return [params, *jax.tree.map(lambda a, p: (a + p) / 2, state[1:], [params] * 7)], value

    params, batch = arrays(512, 4, 16)
    state = [jax.tree.map(jnp.copy, params) for _ in range(8)]  # 32 MiB
    assert not hbmfit.jax.estimate(averaged_step, state, batch, memory=28 * MIB).fits
    original = jax.jit(averaged_step)
    expected = original(original(state, batch)[0], batch)

    fitted = hbmfit.jax.fit(prepare(averaged_step), state, batch, memory=28 * MIB)
    assert fitted.report.fits
    first, _ = fitted(state, batch)
    weight = first[0]["layers"][0]
    assert weight.addressable_shards[0].data.size == weight.size // 8
    assert_same(fitted(first, batch), expected)
    assert not weight.is_deleted()
    assert not batch["x"].is_deleted()
    assert hbmfit.jax.verify(fitted, expected[0], batch).sizes["total_bytes"] <= 28 * MIB


def test_sharded_arguments_keep_their_mesh_and_give_bare_specs_a_meaning():
    def project(w, x):
        return jax.lax.with_sharding_constraint(x @ w, P("data", "tensor"))

    mesh = hbmfit.jax.make_mesh("data=2,tensor=4")
    w = jax.device_put(jnp.eye(64), NamedSharding(mesh, P(None, "tensor")))
    x = jax.device_put(jnp.ones((16, 64)), NamedSharding(mesh, P("data")))
    fitted = hbmfit.jax.fit(project, w, x, on="v5e-8", mesh=dict(mesh.shape))
    assert fitted.mesh == mesh
    assert fitted(w, x).sharding.shard_shape((16, 64)) == (8, 16)


def test_a_loss_is_taken_in_parts_with_the_same_gradients_and_keeps_its_parameters():
    params, batch = arrays(64, 8, 2**15)
    fitted = hbmfit.jax.fit(loss, params, batch, loss=True, memory="6MiB")
    assert fitted.report.rewriting.edits
    assert_same(fitted(params, batch), jax.jit(jax.value_and_grad(loss))(params, batch))
    assert hbmfit.jax.verify(fitted, params, batch).sizes["total_bytes"] <= 6 * MIB


def test_a_loss_is_sharded_where_only_donating_its_parameters_would_do():
    params, batch = arrays(1024, 1, 8)
    params = {"layers": params["layers"] * 32}  # 128 MiB
    fitted = hbmfit.jax.fit(loss, params, batch, loss=True, on="v5e-8", memory=224 * MIB)
    assert (fitted.report.fits, fitted.donate_argnums) == (True, ())
    assert fitted.report.memory.argument_bytes < 17 * MIB


def test_what_fit_cannot_do_is_said():
    params, batch = arrays(64, 8, 2**15)
    with pytest.raises(hbmfit.jax.DoesNotFitError, match="best attempt at step: mesh") as raised:
        hbmfit.jax.fit(step, params, batch, memory="2MiB")
    assert raised.value.report.memory.total_bytes > 2 * MIB
    with pytest.raises(hbmfit.Error, match="leave out grad_accum"):
        hbmfit.jax.fit(step, params, batch, grad_accum=2)
    with pytest.raises(hbmfit.Error, match="no accelerator: give on="):
        hbmfit.jax.fit(step, params, batch)
    with pytest.raises(TypeError, match="did you mean 'memory'"):
        hbmfit.jax.fit(step, memroy="1GiB")
    with pytest.raises(hbmfit.Error, match="3 steps do not divide the batch of 32768"):
        hbmfit.jax.accumulate(loss, 3)(params, batch)


def test_fit_takes_scalars_keys_and_unused_arguments():
    @jax.jit
    def noisy(unused, x, scale, key, *, shift=0):
        return x * scale + jax.random.normal(key, x.shape) + shift

    args = (np.ones(3), np.ones((16, 4), np.float32), 2.0, jax.random.key(0))
    assert_same(hbmfit.jax.fit(noisy, *args, on="v5e-8")(*args), noisy(*args))
    shifted = functools.partial(noisy, shift=1)
    assert_same(hbmfit.jax.fit(shifted, *args, on="v5e-8")(*args), shifted(*args))


def test_fit_for_absent_devices_can_be_read_but_not_called():
    args = arrays(64, 2, 256)
    fitted = hbmfit.jax.fit(step, *args, on="v5e-64")
    assert fitted.report.hardware.devices == 64
    with pytest.raises(hbmfit.Error, match="fitted to 64 devices, and the job has 8"):
        fitted(*args)


def test_verify_has_the_compilers_own_figures():
    args = arrays(256, 2, 32)
    stats = jax.jit(step).lower(*args).compile().memory_analysis()
    checked = hbmfit.jax.verify(step, *args)
    assert checked.sizes["temp_bytes"] == stats.temp_size_in_bytes
    assert checked.compiled.memory.argument_bytes == stats.argument_size_in_bytes
    assert f"{checked.error:+.1%}" in str(checked)


@pytest.mark.parametrize(("on", "count"), [("cpu:8", 8), ("cpu:16", 16), ("a100:16", 16)])
def test_verify_compiles_for_a_mesh_with_no_devices(on, count):
    sharding = NamedSharding(hbmfit.jax.abstract_mesh({"x": count}), P("x"))
    x = jax.ShapeDtypeStruct((4096, 256), "float32", sharding=sharding)
    if on.startswith("a100") and importlib.util.find_spec("jax_cuda12_plugin") is None:
        with pytest.raises(hbmfit.Error, match=r"jax\[cuda12\]"):
            hbmfit.jax.verify(jnp.sin, x, on=on)
        return
    checked = hbmfit.jax.verify(lambda x: jnp.tanh(x @ x.T) @ x, x, on=on)
    assert checked.sizes["argument_bytes"] == checked.sizes["output_bytes"] == 4 * MIB // count
    assert checked.compiled.memory.total_bytes == pytest.approx(checked.sizes["total_bytes"], 0.01)


def test_verify_takes_a_step_with_a_callback():
    def chatty(x):
        jax.debug.print("{}", x.sum())
        return x + 1

    assert hbmfit.jax.verify(chatty, jnp.ones(256)).sizes["argument_bytes"] == 1024


def test_the_commands_take_a_lowered_and_a_compiled():
    lowered = jax.jit(step).lower(*arrays(256, 2, 32))
    compiled = lowered.compile()
    text = lowered.as_text(debug_info=True)
    for call in (hbmfit.estimate, hbmfit.plan, hbmfit.explain):
        assert call(lowered, on="v5e:1").memory == call(text, on="v5e:1").memory
    temporaries = compiled.memory_analysis().temp_size_in_bytes
    for call in (hbmfit.estimate, hbmfit.explain, hbmfit.jax.estimate):
        report = call(compiled, on="cpu", memory="1GiB")
        assert report.fits
        assert report.memory.temp_bytes == pytest.approx(temporaries, rel=0.1)
    with pytest.raises(hbmfit.Error, match="give `plan` the Lowered"):
        hbmfit.plan(compiled, on="v5e:1")
    verified = hbmfit.estimate(lowered, on="cpu", verify=True)
    assert verified.memory.temp_bytes == temporaries
    assert jax.__version__ in verified.verification.compiler


def test_verify_compiles_for_an_absent_tpu(python):
    if importlib.util.find_spec("libtpu") is None:
        with pytest.raises(hbmfit.Error, match=r"jax\[tpu\]"):
            hbmfit.jax.verify(jnp.sin, jnp.ones(3), on="v5e-4")
        return
    offline = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    if subprocess.run([*offline, "true"], check=False).returncode != 0:
        pytest.skip("libtpu only runs in a network namespace, and none can be made here")
    code = """
import jax, hbmfit.jax
sharding = jax.NamedSharding(hbmfit.jax.abstract_mesh("x=4"), jax.P("x"))
for rows in (2**12, 2**28):
    x = jax.ShapeDtypeStruct((rows, 128), "float32", sharding=sharding)
    checked = hbmfit.jax.verify(lambda x: x + 1, x, on="v5e-4")
    print(checked.source, checked.compiled.verdict, checked.sizes["argument_bytes"])
"""
    result = python("-c", code, prefix=offline, env={"ALLOW_MULTIPLE_LIBTPU_LOAD": "true"})
    assert result.returncode == 0, result.stderr[-3000:]
    small, large = result.stdout.splitlines()
    assert small == f"its buffer assignment fits {2**10 * 128 * 4}"
    assert "out of memory does-not-fit" in large


def test_watch_tells_what_grows_from_what_comes_and_goes():
    watch = hbmfit.jax.watch()
    kept = []
    for i in range(5):
        passing = jnp.full((77, 3), i, jnp.float32)
        kept.append(jnp.sin(jnp.ones((123, 7))))
        if i in (1, 2):
            best = passing
        watch.step()
    (group,) = watch.growing
    assert (group.shape, group.count, group.growth) == ("float32[123,7]", 5, 1)
    assert group.origin.startswith("test_jax.py:")
    assert "grow by 3.36 KiB a step" in str(watch)
    assert best.shape == (77, 3)


def test_make_mesh_has_our_order():
    mesh = hbmfit.jax.make_mesh({"data": -1, "tensor": 4}, on="v5e-8")
    assert dict(mesh.shape) == {"data": 2, "tensor": 4}
    order = [device.id for device in mesh.devices.flat]
    assert order == hbmfit.mesh("v5e-8", "2,4").order != sorted(order)
    with pytest.raises(hbmfit.Error, match="has 16 devices, and this job has 8"):
        hbmfit.jax.make_mesh("x=16", on="v5e-16")


@pytest.mark.parametrize(
    ("platform", "kind", "expected"),
    [
        ("tpu", "TPU v5 lite", "v5e"),
        ("tpu", "TPU v5", "v5p"),
        ("tpu", "TPU v6 lite", "v6e"),
        ("tpu", "TPU7x", "tpu7x"),
        ("gpu", "NVIDIA A100-SXM4-80GB", "a100-80gb"),
        ("gpu", "NVIDIA H100 80GB HBM3", "h100"),
        ("gpu", "NVIDIA GeForce RTX 4090", "rtx4090"),
        ("gpu", "Tesla T4", "t4"),
    ],
)
def test_a_runtimes_name_for_its_devices_is_known(platform, kind, expected):
    from hbmfit._placement import hardware_named

    assert hbmfit.mesh(hardware_named(platform, kind, 8), "-1").hardware.kind == expected


def live_gpu(monkeypatch, kind, limit):
    stats = None if limit is None else {"bytes_limit": limit}
    device = SimpleNamespace(
        platform="gpu", device_kind=kind, process_index=0, memory_stats=lambda: stats
    )
    monkeypatch.setattr(jax, "devices", lambda: [device])


@pytest.mark.parametrize(
    ("kind", "gib", "fits"),
    [
        ("NVIDIA A100-SXM4-80GB MIG 1g.10gb", 9, False),
        ("NVIDIA H100 NVL", 93, True),
        ("NVIDIA H100 80GB HBM3", 40, False),
    ],
)
def test_a_live_device_is_asked_for_its_size(monkeypatch, kind, gib, fits):
    live_gpu(monkeypatch, kind, gib * 2**30)
    report = hbmfit.jax.estimate(jnp.sin, jax.ShapeDtypeStruct((41, 2**28), "float32"))
    assert (report.hardware.capacity_bytes, report.fits) == (gib * 2**30, fits)


@pytest.mark.parametrize("kind", ["NVIDIA A100-SXM4-80GB MIG 1g.10gb", "NVIDIA H100 NVL"])
def test_a_name_is_never_taken_for_a_card_of_another_size(monkeypatch, kind):
    x = jax.ShapeDtypeStruct((8,), "float32")
    for on in (kind, f"{kind}:2", f"2 x {kind}"):
        with pytest.raises(hbmfit.Error, match="hardware"):
            hbmfit.jax.estimate(jnp.sin, x, on=on)
    live_gpu(monkeypatch, kind, None)
    with pytest.raises(hbmfit.Error, match="does not say its size: give memory="):
        hbmfit.jax.estimate(jnp.sin, x)
    assert hbmfit.jax.estimate(jnp.sin, x, memory="9GiB").hardware.capacity_bytes == 9 * 2**30


def test_the_answer_for_absent_devices_is_that_for_present_ones(python):
    code = """
import sys, jax, jax.numpy as jnp, hbmfit.jax
jax.config.update("jax_num_cpu_devices", int(sys.argv[1]))
def loss(params, x):
    for a, b in params:
        x = x + jnp.tanh(x @ a) @ b
    return (x**2).mean()
def step(params, x):
    return jax.tree.map(lambda p, g: p - 0.1 * g, params, jax.grad(loss)(params, x))
S = lambda *shape: jax.ShapeDtypeStruct(shape, "float32")
for batch in (4, 1024):
    params = [(S(8192, 32768), S(32768, 8192))] * 12
    print(hbmfit.jax.fit(step, params, S(batch, 8192), on="v5e-8"))
"""
    absent, present = python("-c", code, 1), python("-c", code, 8)
    assert absent.stdout.count("it fits") == 2, absent.stderr
    assert absent.stdout == present.stdout


def test_a_gpus_capacity_is_that_of_the_installed_release():
    def capacity(**options):
        return hbmfit.jax.estimate(jnp.sin, 1.0, on="h100:1", **options).hardware.capacity_bytes

    assert capacity() == capacity(jax_version=jax.__version__)
    assert capacity(jax_version="0.6.2") < capacity(jax_version="0.12.1")


def test_our_meshes_have_auto_axes():
    for mesh in (hbmfit.jax.abstract_mesh("x=64"), hbmfit.jax.make_mesh("x=8")):
        assert mesh.axis_types == (jax.sharding.AxisType.Auto,)


@pytest.mark.parametrize("is_set", [False, True])
@pytest.mark.parametrize(("mib", "is_resharded"), [(256, False), (20, True)])
def test_arguments_on_an_explicit_mesh_stay_on_it(mib, is_resharded, is_set):
    mesh = jax.make_mesh((8,), ("data",), axis_types=(jax.sharding.AxisType.Explicit,))
    params, batch = arrays(512, 12, 16)
    expected = jax.jit(step)(params, batch)
    params = jax.device_put(params, NamedSharding(mesh, P()))
    batch = jax.device_put(batch, NamedSharding(mesh, P("data")))
    set_mesh = getattr(jax, "set_mesh", None) or jax.sharding.use_mesh
    with set_mesh(mesh) if is_set else contextlib.nullcontext():
        fitted = hbmfit.jax.fit(step, params, batch, memory=mib * MIB)
        results = fitted(params, batch)
        assert hbmfit.jax.verify(fitted, params, batch).sizes["total_bytes"] <= mib * MIB
    assert_same(results, expected)
    assert results[1].sharding.mesh == mesh
    assert any(fitted.in_specs[0]["layers"][0]) == is_resharded


def test_a_mesh_that_the_caller_has_set_gives_way_to_the_plans():
    args = arrays(64, 2, 256)
    set_mesh = getattr(jax, "set_mesh", None) or jax.sharding.use_mesh
    with set_mesh(hbmfit.jax.make_mesh("data=2,model=4")):
        fitted = hbmfit.jax.fit(step, *args, on="v5e-8", mesh="data=8,model=1")
        results = fitted(*args)
        assert jax.eval_shape(hbmfit.jax.fit(step, *args, on="v5e-8"), *args)[1].shape == ()
        if hasattr(jax, "set_mesh"):
            assert hbmfit.jax.fit(step, *args, on="v5e-64").report.hardware.devices == 64
    assert_same(results, step(*args))


def test_the_example_fits_a_step(python, root):
    result = python(root / "examples/fit_training_step.py")
    assert result.returncode == 0, result.stderr
    before, _, after, *losses = result.stdout.splitlines()
    assert "does not fit" in before
    assert "it fits" in after
    assert losses[-1] < losses[0]


def test_the_example_fits_a_long_context(python, root):
    result = python(root / "examples/long_context.py")
    assert result.returncode == 0, result.stderr
    before, _, after, *_ = result.stdout.splitlines()
    assert "does not fit" in before
    assert "it fits" in after


def test_the_example_finds_larger_batches_on_larger_devices(python, root):
    result = python(root / "examples/largest_batch.py")
    batches = [int(line.split()[-1]) for line in result.stdout.splitlines()]
    assert 64 <= batches[0] < batches[1] < batches[2], result.stderr
