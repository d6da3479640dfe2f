"""Newer releases of XLA write `%t#1` in place of a get-tuple-element."""

import pytest

HEAD = """HloModule m, is_scheduled=true

ENTRY %main {
  %t = (f32[1024]{0}, (f32[4096]{0}, f32[4096]{0})) parameter(0)
"""
SPELLED_OUT = """  %inner = (f32[4096]{0}, f32[4096]{0}) get-tuple-element(%t), index=1
  %a = f32[4096]{0} get-tuple-element(%inner), index=0
  %b = f32[4096]{0} get-tuple-element(%inner), index=1
  ROOT %sum = f32[4096]{0} add(%a, %b)
}
"""


def short(operand):
    return f"{HEAD}  ROOT %sum = f32[4096]{{0}} add(%t#1#0, {operand})\n}}\n"


def test_both_forms_need_the_same(explain):
    memory = explain(short("%t#1#1"))["memory"]
    assert memory == explain(HEAD + SPELLED_OUT)["memory"]
    assert memory["output_bytes"] == 4 * 4096


@pytest.mark.parametrize(
    ("operand", "message"),
    [
        ("%t#2", "an element that the value has"),
        ("%t#0#0", "an element that the value has"),
        ("%t#", "an element's number"),
        ("%u#0", "defined earlier"),
    ],
)
def test_an_element_that_is_not_there(hbmfit, operand, message):
    result = hbmfit("-", stdin=short(operand))
    assert result.returncode == 2
    assert message in result.stderr
