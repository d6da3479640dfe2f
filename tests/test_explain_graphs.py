"""PyTorch/XLA's metrics and graphs, in the cases that tests/python/frameworks does not provoke."""

import pytest

SLOW_START, UNCLEAR = "usual slow start", "does not tell"


def report(compilations, steps):
    return (
        f"Metric: CompileTime\n  TotalSamples: {compilations}\n  Accumulator: 02s600ms000.000us\n"
        f"Counter: MarkStep\n  Value: {steps}\n"
    )


@pytest.mark.parametrize(
    ("log", "note"),
    [
        (report(3, 50), SLOW_START),
        (report(12, 5000), SLOW_START),
        (report(3, 3), UNCLEAR),
        (report(12, 100), UNCLEAR),
        (report(40, 5) + report(40, 50), SLOW_START),
        (report(3, 50) + report(4, 100), UNCLEAR),
        (report(10, 10) + report(30, 30) + report(2, 20), SLOW_START),  # it was started again
        (report(2, 50) + "Counter: aten::_local_scalar_dense\n  Value: 50\n", "50 value reads"),
    ],
)
def test_what_is_not_recompilation_or_a_fallback(explain, log, note):
    answer = explain(log)
    assert answer["findings"] == []
    assert note in " ".join(answer["notes"])


@pytest.mark.parametrize("log", [report(21, 20), report(3, 50) + report(30, 100)])
def test_compilations_that_keep_pace_with_the_steps(explain, log):
    assert [finding["cause"] for finding in explain(log)["findings"]] == ["recompilation"]


def test_a_count_that_is_no_number_is_not_taken_for_zero(explain):
    assert explain(report(10**30, 50))["notes"] == []


LAZY_GRAPH = """module @IrToHlo.4 {
  func.func @main(%a: tensor<512x512xf32>) -> tensor<512x512xf32> {
    %b = stablehlo.tanh %a : tensor<512x512xf32>
    return %b : tensor<512x512xf32>
  }
}"""


@pytest.mark.parametrize("command", ["explain", "estimate", "plan", "fit"])
def test_a_lazy_graph_is_not_taken_for_an_eager_job(hbmfit, tmp_path, command):
    (tmp_path / "step.mlir").write_text(LAZY_GRAPH)
    job = [command, tmp_path / "step.mlir", "--on=h100:1"]
    result = hbmfit(*job, "--framework=PyTorch")
    assert result.returncode == 2
    assert "--framework pytorch: this is PyTorch/XLA's lazy graph" in result.stderr
    assert hbmfit(*job, "--framework=torch-xla").returncode == 0
