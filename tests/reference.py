"""Generates docs/reference.md from the command's help, the JSON schema and the docstrings."""

import ast
import json
import re
from collections import Counter

from manual import ROOT, anchor_of
from report_schema import SCHEMA

OPENING = """\
# Reference

This page is generated from `hbmfit --help`, `hbmfit list causes`, the
[JSON schema](report.schema.json) and the Python docstrings. To change it, change those and run
`.venv/bin/pytest --update-golden tests/test_reference.py`."""
PACKAGES = ["hbmfit", "hbmfit.jax", "hbmfit.torch_xla"]


def code(names):
    return ", ".join(f"`{name}`" for name in names)


def link(title):
    return f"[{title.removeprefix('JSON: ')}](#{anchor_of(title)})"


def table(header, rows):
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in [header, *rows]]
    lines.insert(1, " | ".join(["---"] * len(header)))
    return "\n".join(f"| {line} |" for line in lines)


def paragraphs(text):
    return [" ".join(paragraph.split()) for paragraph in text.split("\n\n")]


class Help:
    """What --help printed, taken apart."""

    def __init__(self, text):
        usage, *blocks = text.strip().split("\n\n")
        self.usage = usage.removeprefix("Usage: ")
        self.paragraphs, self.groups = [], {}
        for block in blocks:
            heading, _, body = block.partition(":\n  ")
            if heading == "Examples":
                self.examples = body.replace("\n  ", "\n")
            elif body:
                entries = [re.split(r"\s{2,}", entry) for entry in re.split(r"\n  (?=\S)", body)]
                self.groups[heading] = {label: " ".join(rest) for label, *rest in entries}
            else:
                self.paragraphs += paragraphs(block)


def option_table(options):
    return table(["Option", "Meaning"], [[f"`{label}`", text] for label, text in options.items()])


def commands(run):
    """An option that several commands share is described once, after them."""
    main = Help(run("--help"))
    summaries = main.groups["Commands"]
    yield "## Commands"
    yield table(["Command", "Purpose"], [[link(f"`{n}`"), text] for n, text in summaries.items()])
    yield from main.paragraphs[1:]
    yield option_table(main.groups["Options"])
    shared = {}
    for name in summaries:
        page = Help(run(name, "--help"))
        yield f"### `{name}`"
        yield f"`{page.usage}`"
        yield from page.paragraphs
        yield option_table(page.groups.pop("Arguments", {}) | page.groups.pop("Options", {}))
        mentions = []
        for group, options in page.groups.items():
            for label, text in options.items():
                assert shared.setdefault(group, {}).setdefault(label, text) == text
            mentions.append(f"- {link(group)}: {code(label.split()[0] for label in options)}")
        if mentions:
            yield "\n".join(mentions)
        yield f"```sh\n{page.examples}\n```"
    yield "## Shared options"
    for group, options in shared.items():
        yield f"### {group}"
        yield option_table(options)


def causes(run):
    known = json.loads(run("list", "causes", "--json"))["causes"]
    yield "## Causes"
    rows = [[f"`{cause['id']}`", cause["meaning"], cause["help"]] for cause in known]
    yield table(["Cause", "Meaning", "What helps"], rows)


def definition_of(schema):
    return schema.get("$ref", "").rpartition("/")[2]


def has_own_table(schema):
    return any("description" in key for key in schema.get("properties", {}).values())


def type_of(schema, path):
    if name := definition_of(schema):
        return name if name in ("bytes", "count") else link(f"JSON: {name}")
    if "anyOf" in schema:
        return " or ".join(type_of(choice, path) for choice in schema["anyOf"])
    if "enum" in schema or "const" in schema:
        values = schema.get("enum") or [schema["const"]]
        return code("null" if value is None else value for value in values)
    if "items" in schema:
        return f"list of {type_of(schema['items'], path)}"
    if has_own_table(schema):
        return link(f"JSON: {path}")
    if "properties" in schema and "additionalProperties" not in schema:
        return f"{{{code(schema['properties'])}}}"
    kinds = schema["type"]
    return kinds if isinstance(kinds, str) else " or ".join(kinds)


def key_table(schema):
    """A key that needs no words is only named."""
    keys = schema["properties"]
    plain = [key for key, value in keys.items() if not {"description", "enum"} & value.keys()]
    rows = [
        [f"`{key}`", type_of(value, key), value.get("description", "")]
        for key, value in keys.items()
        if key not in plain
    ]
    if not rows:
        return f"It has {code(plain)}."
    rest = f"\n\nIt also has {code(plain)}." if plain else ""
    return table(["Key", "Type", "Meaning"], rows) + rest


def json_report():
    yield "## The JSON report"
    yield SCHEMA["description"]
    yield key_table(SCHEMA)
    nested = {key: value.get("items", value) for key, value in SCHEMA["properties"].items()}
    objects = {key: value for key, value in nested.items() if has_own_table(value)}
    for name, schema in sorted((objects | SCHEMA["definitions"]).items()):
        if name in ("bytes", "count"):
            continue
        yield f"### JSON: {name}"
        if name not in objects and "description" in schema:
            yield schema["description"]
        yield key_table(schema) if "properties" in schema else f"Type: {type_of(schema, name)}."


def parsed(path):
    return ast.parse(path.read_text())


def exports_of(package):
    """Each name of `__all__` with its definition and module. They are read, and not imported,
    since no one environment has both JAX and PyTorch/XLA as the package needs them."""
    folder = ROOT.joinpath("python", *package.split("."))
    opening = parsed(folder / "__init__.py")
    files = {
        alias.name: (folder, folder.parent)[node.level - 1] / f"{node.module}.py"
        for node in opening.body
        if isinstance(node, ast.ImportFrom) and node.level > 0
        for alias in node.names
    }
    (names,) = [
        ast.literal_eval(node.value)
        for node in opening.body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"
    ]
    exports = {}
    for name in sorted(names, key=lambda name: (name[0].isupper(), name)):
        if files[name].exists():  # what the C++ core defines is in the package's own docstring
            module = {getattr(node, "name", None): node for node in parsed(files[name]).body}
            exports[name] = module[name], module
    return ast.get_docstring(opening), exports


def signature_of(function):
    """Without types, which the docstring gives in words."""
    arguments = ast.unparse(function.args)
    bare = ast.parse(f"def f({arguments}): ...").body[0].args
    for node in ast.walk(bare):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"{function.name}({re.sub(r'^self(, /)?(, )?', '', ast.unparse(bare))})"


def members_of(definition, module):
    """Its public attributes and methods, with those of its private bases."""
    members = {}
    for base in definition.bases:
        if (name := ast.unparse(base).partition("[")[0]) in module:
            members |= members_of(module[name], module)
    for node in definition.body:
        if isinstance(node, ast.FunctionDef | ast.AnnAssign):
            members[getattr(node, "name", None) or node.target.id] = node
    return {name: node for name, node in members.items() if not name.startswith("_")}


def class_members(definition, module, described):
    """A method is described where it first appears, and only named after that."""
    named, rows = [], []
    for name, node in members_of(definition, module).items():
        is_function = isinstance(node, ast.FunctionDef)
        is_method = is_function and not node.decorator_list
        text = is_function and ast.get_docstring(node)
        described[name, text] += 1
        if text and described[name, text] == 1:
            rows.append([f"`{signature_of(node) if is_method else name}`", " ".join(text.split())])
        else:
            named.append(f"{name}()" if is_method else name)
    if named:
        yield f"It has {code(named)}."
    if rows:
        yield table(["Member", "Meaning"], rows)


def python_package(package):
    docstring, exports = exports_of(package)
    yield f"## Python: `{package}`"
    yield from paragraphs(docstring)
    described = Counter()
    for name, (definition, module) in exports.items():
        yield f"### `{package}.{name}`"
        if isinstance(definition, ast.FunctionDef):
            yield f"`{signature_of(definition)}`"
        yield from filter(None, paragraphs(ast.get_docstring(definition) or ""))
        if isinstance(definition, ast.ClassDef):
            yield from class_members(definition, module, described)


def text(run):
    """`run` gives what the command prints for some arguments."""
    blocks = [*commands(run), *causes(run), *json_report()]
    blocks += [block for package in PACKAGES for block in python_package(package)]
    contents = "\n".join(f"- {link(block[3:])}" for block in blocks if block.startswith("## "))
    return "\n\n".join([OPENING, contents, *blocks]) + "\n"
