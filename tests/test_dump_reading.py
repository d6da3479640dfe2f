"""The reader streams a module and remembers its phrases. Neither may change what it means."""

import pytest
from test_explain_dumps import MODULE

# From `metadata` on, neighbouring lines are the same text, or differ only at the end.
REPEATS = """HloModule repeats, is_scheduled=true

%small {
  ROOT %a = f32[1000] iota(), iota_dimension=0
}

ENTRY %main {
  %p = (f32[10], f32[2000]) parameter(0)
  %other = f32[10] custom-call(%p), metadata={op_name="x"}, index=1
  %first = f32[2000] get-tuple-element(%p), metadata={op_name="x"}, index=1
  %second = f32[2000] get-tuple-element(%p), metadata={op_name="x"}, index=1
  %one = f32[1000] call(), metadata={op_name="y"}, to_apply=%small
  %two = f32[1000] call(), metadata={op_name="y"}, to_apply=%small
  %b = f32[3000] custom-call(), metadata={op_name="z"}, custom_call_target="kernel"
  %c = f32[4000] custom-call(), a=1, metadata={op_name="z"}, custom_call_target="kernel"
  %d = f32[5000] custom-call(), metadata={op_name="z"}, custom_call_target="kernem"
  ROOT %all = (f32[2000], f32[1000], f32[3000], f32[4000], f32[5000]) tuple(%second, %two,
    %b, %c, %d)
}
"""


def test_repeated_attributes_mean_the_same_each_time(explain):
    # With no space before it, metadata is read afresh on every line.
    afresh = explain(REPEATS.replace(", metadata", ",metadata"), "--by", "operation")
    assert explain(REPEATS, "--by", "operation") == afresh
    assert "kernem" in str(afresh)


@pytest.mark.parametrize("ending", ["\r", "\r\n", "\r\r\n"])
@pytest.mark.parametrize("padding", [0, 200_000])
def test_any_line_end_gives_the_same_report_and_positions(hbmfit, explain, ending, padding):
    module = MODULE.replace("\n", " " * padding + "\n", 1).replace("\n", ending)
    assert explain(module)["memory"] == explain(MODULE)["memory"]
    result = hbmfit("-", stdin=module.replace("%zero = f32[]", "%zero = f33[]"))
    assert "line 40, column 11: expected a shape" in result.stderr
