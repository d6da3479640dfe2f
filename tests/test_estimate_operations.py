"""Operations that are not known, and known ones in forms that JAX seldom writes."""

import json
import random

import pytest

MIB = 2**20
ARRAY = "f32[1024,1024]"


@pytest.fixture
def estimate(hbmfit):
    def run(text, on="h100:1", command="estimate"):
        result = hbmfit(command, "-", "--on", on, "--json", stdin=text)
        assert result.returncode == 0, f"{result.stderr}\n{text}"
        return json.loads(result.stdout)

    return run


def module_of(operation, result=ARRAY, sharded=False):
    devices, sharding = (4, ", sharding={devices=[4,1]<=[4]}") if sharded else (1, "")
    return f"""HloModule f, num_partitions={devices}

ENTRY main {{
  x = {ARRAY} parameter(0){sharding}
  v = f32[1024] parameter(1)
  ROOT y = {result} {operation}
}}
"""


KERNEL = 'custom-call(x), custom_call_target="my_kernel"'


@pytest.mark.parametrize("command", ["estimate", "plan"])
@pytest.mark.parametrize(
    ("text", "on", "name"),
    [
        (module_of("frobnicate(x)"), "h100:1", "frobnicate"),
        (module_of("frobnicate()"), "v5e:1", "frobnicate"),
        (module_of("frobnicate(v)", "f32[1024]"), "h100:1", "frobnicate"),
        (module_of(KERNEL, sharded=True), "h100:4", "my_kernel"),
    ],
)
def test_an_operation_with_no_rule_never_fits(hbmfit, estimate, command, text, on, name):
    report = estimate(text, on, command)
    assert report["verdict"] == "unknown"
    assert [(each["kind"], name in each["what"]) for each in report["omissions"]] == [
        ("unknown-operation", True)
    ]
    assert hbmfit(command, "-", "--on", on, "--check", stdin=text).returncode == 1


def test_a_kernel_on_one_device_is_understood(estimate):
    assert estimate(module_of(KERNEL))["verdict"] == "fits"


@pytest.mark.parametrize("count", range(1, 7))
def test_a_kernel_may_have_any_number_of_results(estimate, count):
    array = "tensor<262144xf32>"
    text = f"""func.func @main(%x: {array}) -> {array} {{
  %y:{count} = stablehlo.custom_call @k(%x) {{api_version = 2 : i32}}
    : ({array}) -> ({", ".join([array] * count)})
  return %y#0 : {array}
}}"""
    assert estimate(text)["memory"]["total_bytes"] // MIB == 1 + count


def test_a_kernel_of_jaxs_own_is_known_to_gather_its_operands(estimate):
    text = module_of(KERNEL.replace("my_kernel", "mosaic_gpu_v2"), sharded=True)
    report = estimate(text, "h100:4")
    assert (report["verdict"], report["memory"]["temp_bytes"] // MIB) == ("fits", 4)
    assert "XLA cannot split mosaic_gpu_v2" in " ".join(report["warnings"])


@pytest.mark.parametrize(
    ("operation", "result"),
    [
        ("batch-norm-training(x, v, v)", f"({ARRAY}, f32[1024], f32[1024])"),
        ("batch-norm-grad(x, v, v, v, x)", f"({ARRAY}, f32[1024], f32[1024])"),
        ("batch-norm-inference(x, v, v, v, v)", ARRAY),
    ],
)
def test_a_batch_norm_is_split_along_the_batch(estimate, operation, result):
    text = module_of(f"{operation}, epsilon=0.001, feature_index=1", result, sharded=True)
    report = estimate(text, "h100:4")
    assert (report["verdict"], report["memory"]["total_bytes"] // MIB) == ("fits", 2)


PAIR = f"({ARRAY}, {ARRAY})"
CALLEES = f"""
second {{
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  c = f32[] parameter(2)
  d = f32[] parameter(3)
  ROOT t = (f32[], f32[]) tuple(c, d)
}}
less {{
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  c = f32[] parameter(2)
  d = f32[] parameter(3)
  ROOT t = pred[] compare(a, b), direction=LT
}}
sum {{
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT t = f32[] add(a, b)
}}
running {{
  a = f32[1024] parameter(0)
  b = f32[1024] parameter(1)
  s = f32[1024] add(a, b)
  ROOT t = (f32[1024], f32[1024]) tuple(s, s)
}}
goes_on {{
  s = {PAIR} parameter(0)
  a = {ARRAY} get-tuple-element(s), index=0
  b = f32[1,1] slice(a), slice={{[0:1], [0:1]}}
  c = f32[] reshape(b)
  ROOT t = pred[] convert(c)
}}
""" + "".join(
    f"""{name} {{
  s = {PAIR} parameter(0)
  a = {ARRAY} get-tuple-element(s), index=0
  b = {ARRAY} get-tuple-element(s), index=1
  c = {ARRAY} sine(a)
  ROOT t = {PAIR} tuple({results})
}}
"""
    for name, results in {"swap": "b, a", "twice": "c, c", "keep": "c, b", "spread": "a, a"}.items()
)
ROWS = "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}"
# Each takes the arrays @a and @b, or the pair @p of those.
STEPS = [
    f"{PAIR} scatter(@a, @b, i, @b, @a), {ROWS}, index_vector_dim=1, to_apply=second",
    f"{PAIR} sort(@a, @b), dimensions={{1}}, to_apply=less",
    f"{PAIR} sort(@a, @b), dimensions={{0}}, is_stable=true, to_apply=less",
    f"{PAIR} reduce-window(@a, @b, z, z), window={{size=1x3 pad=0_0x1_1}}, to_apply=second",
    f"{PAIR} all-reduce(@a, @b), replica_groups={{}}, to_apply=sum",
    f"{PAIR} opt-barrier(@p)",
    f"{PAIR} conditional(flag, @p, @p), true_computation=swap, false_computation=twice",
    f"{PAIR} conditional(flag, @p, @p), true_computation=keep, false_computation=spread",
    *(
        f"{PAIR} while(@p), condition=goes_on, body={b}"
        for b in ("swap", "twice", "keep", "spread")
    ),
    *(
        f'{PAIR} custom-call(@a, @b), custom_call_target="k", '
        f"output_to_operand_aliasing={{{{0}}: (0, {{}}), {{1}}: ({second}, {{}})}}"
        for second in (0, 1)
    ),
    f"{ARRAY} scatter(@a, i, @b), {ROWS}, index_vector_dim=1, to_apply=sum",
    f"{ARRAY} dot(@a, @b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}",
    f"{ARRAY} dot(@a, @b), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}, "
    "algorithm=dot_bf16_bf16_f32_x6",
    f"{ARRAY} dynamic-update-slice(@a, row, n, n)",
    f"{ARRAY} add(@a, @b)",
    f"{ARRAY} transpose(@a), dimensions={{1,0}}",
    f"{ARRAY} broadcast(z), dimensions={{}}",
    "(f32[1024], f32[1024]) reduce(@a, @b, z, z), dimensions={1}, to_apply=second",
    f"({ARRAY}, f32[1024]) scan(@a, v), dimensions={{1}}, num_carries=1, to_apply=running",
]


def random_program(choose):
    """Operands are often one array, and many results are unused, repeated or arguments."""
    arrays, lines = ["x", "y"], []
    for n in range(choose.randint(1, 6)):
        a, b = choose.choices(arrays[-3:], k=2)
        step = choose.choice(STEPS).replace("@a", a).replace("@b", b).replace("@p", f"p{n}")
        lines += [f"p{n} = {PAIR} tuple({a}, {b})", f"t{n} = {step}"]
        if not step.startswith("("):
            arrays.append(f"t{n}")
            continue
        for k, shape in enumerate(step[1 : step.index(")")].split(", ")):
            lines.append(f"e{n}.{k} = {shape} get-tuple-element(t{n}), index={k}")
            spread = "copy({})" if shape == ARRAY else "broadcast({}), dimensions={{0}}"
            lines.append(f"a{n}.{k} = {ARRAY} {spread.format(f'e{n}.{k}')}")
            arrays.append(f"a{n}.{k}")
    donated = choose.choice(["", ", input_output_alias={ {0}: (0, {}, may-alias) }"])
    sharding = choose.choice(["replicated", "devices=[4,1]<=[4]", "devices=[1,4]<=[4]"])
    body = "\n  ".join(lines)
    return f"""HloModule f, num_partitions=4{donated}
{CALLEES}
ENTRY main {{
  x = {ARRAY} parameter(0), sharding={{{sharding}}}
  y = {ARRAY} parameter(1)
  i = s32[1024,1] parameter(2)
  row = f32[1,1024] parameter(3)
  v = f32[1024] parameter(4)
  n = s32[] parameter(5)
  flag = pred[] parameter(6)
  z = f32[] constant(0)
  {body}
  ROOT r = {PAIR} tuple({choose.choice(arrays[-2:])}, {choose.choice(arrays)})
}}
"""


@pytest.mark.parametrize("on", ["h100:4", "v5e:4", "cpu:4"])
def test_repeated_operands_and_unused_results_get_an_answer(estimate, on):
    choose = random.Random(on)
    for _ in range(100):
        memory = estimate(random_program(choose), on)["memory"]
        assert sum(row["bytes"] for row in memory["rows"]) == memory["total_bytes"]


def test_a_loop_that_only_passes_an_array_on_is_no_obstacle_to_accumulation(hbmfit):
    text = f"""HloModule f
{CALLEES}
ENTRY main {{
  x = {ARRAY} parameter(0)
  p = {PAIR} tuple(x, x)
  loop = {PAIR} while(p), condition=goes_on, body=keep
  same = {ARRAY} get-tuple-element(loop), index=1
  ROOT y = {ARRAY} sine(same)
}}
"""
    result = hbmfit("estimate", "-", "--on", "h100:1", "--grad-accum", "2", stdin=text)
    assert result.returncode == 0, result.stderr


def test_a_scatter_into_one_array_twice_writes_two_copies_of_it(estimate):
    text = """
func.func @main(%a: tensor<1048576xf32>, %i: tensor<8x1xi32>, %u: tensor<8xf32>) -> tensor<1048576xf32> {
  %r:2 = "stablehlo.scatter"(%a, %a, %i, %u, %u) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%p: tensor<f32>, %q: tensor<f32>, %x: tensor<f32>, %y: tensor<f32>):
    stablehlo.return %x, %y : tensor<f32>, tensor<f32>
  }) : (@, @, tensor<8x1xi32>, tensor<8xf32>, tensor<8xf32>) -> (@, @)
  return %r#0 : tensor<1048576xf32>
}""".replace("(@, @", "(tensor<1048576xf32>, tensor<1048576xf32>")  # noqa: E501
    assert estimate(text)["memory"]["total_bytes"] // MIB == 12


def test_the_range_allows_for_the_factor_of_a_product_that_a_loop_sums(estimate):
    state = "(s32[], f32[64,16384], f32[4096,64], f32[64,16384])"
    memory = estimate(f"""HloModule f

more {{
  s = {state} parameter(0)
  i = s32[] get-tuple-element(s), index=0
  n = s32[] constant(4)
  ROOT less = pred[] compare(i, n), direction=LT
}}

pass {{
  s = {state} parameter(0)
  i = s32[] get-tuple-element(s), index=0
  sum = f32[64,16384] get-tuple-element(s), index=1
  q = f32[4096,64] get-tuple-element(s), index=2
  k = f32[64,16384] get-tuple-element(s), index=3
  one = s32[] constant(1)
  j = s32[] add(i, one)
  scores = f32[4096,16384] dot(q, k), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
  part = f32[64,16384] dot(q, scores), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}
  total = f32[64,16384] add(sum, part)
  r = f32[4096,64] tanh(q)
  ROOT next = {state} tuple(j, total, r, k)
}}

ENTRY main {{
  first = {state} parameter(0)
  ROOT last = {state} while(first), condition=more, body=pass
}}
""")["memory"]
    assert memory["high_bytes"] - memory["total_bytes"] >= 4096 * 16384 * 4
