"""Checks documents against the project's JSON schemas."""

import json
from functools import cache
from pathlib import Path

import fastjsonschema

FOLDER = Path(__file__).resolve().parents[2] / "schema"


def _with_references_apart(node):
    """fastjsonschema ignores the keywords beside a $ref, so each such $ref moves into an allOf."""
    if isinstance(node, list):
        return [_with_references_apart(it) for it in node]
    if not isinstance(node, dict):
        return node
    node = {key: _with_references_apart(value) for key, value in node.items()}
    if "$ref" in node and len(node) > 1:
        node["allOf"] = [*node.get("allOf", []), {"$ref": node.pop("$ref")}]
    return node


@cache
def _validator(name):
    schema = json.loads((FOLDER / f"{name}.schema.json").read_text())
    return fastjsonschema.compile(_with_references_apart(schema), use_default=False)


def load_checked(path, schema):
    """Reads a "report" or a "job". Raises ValueError if it does not follow that schema."""
    document = json.loads(path.read_text(encoding="utf-8"))
    _validator(schema)(document)
    return document
