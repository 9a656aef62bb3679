"""The page of the server's HTTP routes, from the OpenAPI schema of a server that has a talker and a dialogue."""

from stepgraph import DialogueRequest, SpeechRequest
from stepgraph.components.validation import MAX_INTEGER
from stepgraph.components.wording import listed
from stepgraph.pipelines.serving.openapi import Schema, schema_of

from .markdown import code, prose, table

INTRODUCTION = (
    "`task=serve` has these routes, and serves its own OpenAPI schema at `GET /openapi.json`. `GET /` is a page on "
    "which to try the server. [WebSockets](websockets.md) describes the sockets, and [Keys](keys.md#taskserve) the "
    "`serve.*` keys."
)
TYPES = {"string": "text", "integer": "whole number", "boolean": "`true` or `false`", "array": "list"}


def whole_schema() -> Schema:
    """Return the schema with the fields of every built-in model that speaks."""
    return schema_of([SpeechRequest, DialogueRequest], needs_key=True)


def http_page() -> list[str]:
    """Return the page's headings, paragraphs and tables."""
    schema = whole_schema()
    components = schema["components"]
    blocks = ["# HTTP routes", INTRODUCTION, prose(components["securitySchemes"]["key"]["description"])]
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            blocks += [f"## {code(f'{method.upper()} {path}')}", *_operation(operation)]
    blocks += _errors(components["schemas"]["Error"])
    return blocks


def _operation(operation: Schema) -> list[str]:
    blocks = [prose(operation["summary"]), prose(operation.get("description", ""))]
    parameters = operation.get("parameters", [])
    rows = [[code(each["name"]), each["in"], prose(each["description"])] for each in parameters]
    blocks.append(table(("Parameter", "In the", "Meaning"), rows))

    for media_type, content in operation.get("requestBody", {}).get("content", {}).items():
        required = listed([code(name) for name in content["schema"]["required"]])
        blocks += [f"The body is {code(media_type)}, and must have {required}.", _fields(content["schema"])]

    success = operation["responses"]["200"]
    blocks.append(prose(success["description"]))
    headers = success.get("headers", {}).items()
    blocks.append(table(("Header", "Meaning"), ([code(name), prose(each["description"])] for name, each in headers)))
    for content in success["content"].values():
        blocks += [prose(content["schema"].get("description", "")), _fields(content["schema"])]
    return blocks


def _errors(error: Schema) -> list[str]:
    details = error["properties"]["error"]
    codes = details["properties"]["code"]["x-codes"]
    rows = ([str(each["status"]), code(each["code"]), prose(each["description"])] for each in codes)
    return ["## Errors", prose(error["description"]), _fields(details), table(("Status", "Code", "Meaning"), rows)]


def _fields(schema: Schema) -> str:
    fields = schema.get("properties", {}).items()
    rows = ([code(name), _values(field), prose(field["description"])] for name, field in fields)
    return table(("Field", "Value", "Meaning"), rows)


def _values(field: Schema) -> str:
    """Say which values a field takes."""
    if "anyOf" in field:
        return listed([_values(choice) for choice in field["anyOf"] if choice.get("type") != "null"], "or")
    if "enum" in field:
        return listed([code(choice) for choice in field["enum"]], "or")
    if field.get("format") == "binary":
        return "file"
    words = TYPES.get(field["type"], field["type"])
    if "minimum" in field:
        words += f" from {_number(field['minimum'])}"
    if field.get("maximum", MAX_INTEGER) < MAX_INTEGER:
        words += f" to {_number(field['maximum'])}"
    return words


def _number(value: float) -> str:
    return f"{value:,f}".rstrip("0").removesuffix(".")
