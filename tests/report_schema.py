"""Holds reports against docs/report.schema.json."""

import functools
import json
from pathlib import Path

import fastjsonschema

SCHEMA = json.loads((Path(__file__).parents[1] / "docs" / "report.schema.json").read_text())


def closed(schema):
    """The published schema allows later keys. Ours must all be in it."""
    if isinstance(schema, list):
        return [closed(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    parts = {key: closed(part) for key, part in schema.items()}
    return {"additionalProperties": False, **parts} if "properties" in schema else parts


@functools.cache
def validator():
    return fastjsonschema.compile(closed(SCHEMA))


def is_report(value):
    """Other commands' JSON has none of these."""
    return isinstance(value, dict) and not {"findings", "surer_remedy"}.isdisjoint(value)


def validate(report):
    try:
        validator()(report)
    except fastjsonschema.JsonSchemaValueException as problem:
        raise AssertionError(f"docs/report.schema.json: {problem.message}") from None
