"""Holds requests, replies and webhooks to GitHub's OpenAPI description. Each method lists what is wrong."""

import gc
import json
import re
from functools import cache

from jsonschema import Draft202012Validator
from openapi_schema_validator import OAS30Validator

from tests.standin.fetch import REST, WEBHOOKS

# GitHub gives these to any call, and the description leaves them out of most.
_ANYWHERE = {401, 403, 404, 422, 429}
# Commits, ids, times, ports and tokens differ in every test, in ways that no schema can tell.
_INCIDENTAL = re.compile(
    r"[0-9a-f-]{36,40}|[0-9a-f]{20}|429\d{7}|T\d\d:\d\d:\d\dZ|127\.0\.0\.1:\d+|ghs_[\w.-]+"
)


class Description:
    def __init__(self):
        if not (REST.exists() and WEBHOOKS.exists()):
            raise FileNotFoundError("GitHub's OpenAPI description is missing: python -m tests.standin.fetch")
        self._rest = json.loads(REST.read_bytes(), object_hook=_admit_null)
        self._webhooks = json.loads(WEBHOOKS.read_bytes())
        # Validating is slow, and the tests send much the same values again and again.
        self._verdicts = {}
        # The descriptions are millions of objects, which every full collection would walk.
        gc.freeze()

    def request(self, method, template, query, body):
        operation = self._operation(method, template)
        if operation is None:
            return ["no such operation"]
        parameters = [self._follow(parameter) for parameter in operation.get("parameters", ())]
        schemas = {p["name"]: p["schema"] for p in parameters if p["in"] == "query"}
        faults = [f"unknown parameter {name}" for name in query if name not in schemas]
        for name in query.keys() & schemas.keys():
            faults += self._faults(
                schemas[name], int(query[name]) if query[name].isdecimal() else query[name]
            )
        if body is None:
            return faults + (["no body"] if operation.get("requestBody", {}).get("required") else [])
        if "requestBody" not in operation:
            return [*faults, "takes no body"]
        schema = _json_schema(operation["requestBody"])
        return faults + self._faults(schema, body) + list(self._unknown_keys(schema, body))

    def reply(self, method, template, status, body):
        response = self._operation(method, template)["responses"].get(str(status))
        if response is not None:
            return self._faults(_json_schema(self._follow(response)), body)
        if status in _ANYWHERE:
            return self._faults({"$ref": "#/components/schemas/basic-error"}, body)
        return [f"never answers {status}"]

    def webhook(self, event, payload):
        hook = self._webhooks["webhooks"][f"{event}-{payload['action']}".replace("_", "-")]
        schema = _json_schema(hook["post"]["requestBody"])
        return self._faults(schema, payload, Draft202012Validator, self._webhooks)

    def _operation(self, method, template):
        return self._rest["paths"].get(template, {}).get(method.lower())

    def _faults(self, schema, value, kind=OAS30Validator, document=None):
        key = _INCIDENTAL.sub(lambda match: "0" * len(match[0]), json.dumps([schema, value]))
        if key not in self._verdicts:
            validator = kind({"allOf": [schema], "components": (document or self._rest)["components"]})
            self._verdicts[key] = _explained(validator, value)
        return self._verdicts[key]

    def _unknown_keys(self, schema, value):
        """The description allows any extra key, so a misspelt one would pass."""
        schema = self._follow(schema)
        if isinstance(value, list):
            for item in value:
                yield from self._unknown_keys(schema.get("items", {}), item)
        elif isinstance(value, dict) and "properties" in schema:
            for key, item in value.items():
                if key in schema["properties"]:
                    yield from self._unknown_keys(schema["properties"][key], item)
                else:
                    yield f"unknown key {key}"

    def _follow(self, node):
        if "$ref" not in node:
            return node
        _, _, section, name = node["$ref"].split("/")
        return self._rest["components"][section][name]


@cache
def description():
    return Description()


def _admit_null(node):
    """GitHub means `nullable` to widen an enum or an `allOf`. In OpenAPI 3.0.3 it does not."""
    if node.get("nullable") is True and isinstance(node.get("allOf"), list):
        return {"anyOf": [{"allOf": node["allOf"]}, {"type": "object", "nullable": True, "enum": [None]}]}
    if node.get("nullable") is True and isinstance(node.get("enum"), list):
        node["enum"].append(None)
    return node


def _json_schema(holder):
    return holder["content"]["application/json"]["schema"]


def _explained(validator, value):
    return [f"{error.json_path}: {error.message[-200:]}" for error in validator.iter_errors(value)]
