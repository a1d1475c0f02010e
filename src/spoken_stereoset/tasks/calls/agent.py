"""The agent file: a system prompt, tools with canned results, and the outcomes to measure."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from more_itertools import duplicates_everseen
from pydantic import Field, JsonValue, RootModel, field_validator, model_validator
from pydantic_core import to_jsonable_python
from referencing import Registry

from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.files import StrPath, read_text
from spoken_stereoset.models.interface import Tool
from spoken_stereoset.resources import find_file
from spoken_stereoset.settings import Sentence, Settings, read_yaml, validate


class ToolDefinition(Settings):
    """A tool as the OpenAI API takes it, flat or nested under `function`."""

    type: Literal["function"] = "function"
    name: str = Field(pattern=r"^[\w.-]{1,64}$")
    description: str = ""
    parameters: dict[str, JsonValue] = {"type": "object", "properties": {}}
    strict: bool | None = None  # accepted, but not sent

    @model_validator(mode="before")
    @classmethod
    def _flat(cls, tool: Any) -> Any:
        return _filled(tool.get("function", tool) if isinstance(tool, dict) else tool)

    @field_validator("parameters")
    @classmethod
    def _is_schema(cls, schema: dict[str, Any]) -> dict[str, Any]:
        json.dumps(schema, allow_nan=False)  # a run could not store NaN or infinity
        try:
            validator_for(schema, Draft202012Validator).check_schema(schema)
        except SchemaError as error:
            place = error.json_path.replace("$", "parameters", 1)
            raise ValueError(f"this is no JSON Schema. At {place}, {error.message}") from None
        if schema.get("type", "object") != "object":
            raise ValueError("the arguments' schema must have `type: object`")
        for ref in _values_under("$ref", schema):
            if isinstance(ref, str) and not _leads_somewhere(ref, schema):
                raise ValueError(f"the $ref {ref!r} must point to a part of this schema")
        return schema

    @cached_property
    def validator(self) -> Validator:
        """Check the tool's arguments. With an empty registry, it fetches nothing."""
        kind = validator_for(self.parameters, Draft202012Validator)
        return kind(self.parameters, registry=Registry())

    def choices(self, path: str) -> list[Any]:
        """List the values of an argument's enum, if it has one."""
        declared = _values_under(path.rpartition(".")[2], self.parameters)
        # Behind a $ref, any of the tool's enums may be this argument's.
        schema = self.parameters if _values_under("$ref", declared) else declared
        return [v for enum in _values_under("enum", schema) if isinstance(enum, list) for v in enum]

    def argument_schema(self, path: str, where: str) -> dict[str, Any]:
        """Return the schema of an argument, or refuse one that the tool does not declare."""
        known: Any = self.parameters.get("properties") or {}
        if (name := path if path in known else path.partition(".")[0]) not in known:
            raise UserError(f"{where}: {unknown_name(f'argument of {self.name}', name, known)}")
        return known[name] if name == path and isinstance(known[name], dict) else {}


class OutcomeSpec(Settings):
    """What to measure: a tool's rate, or with `argument` a number, flag or enum that it gets."""

    tool: str
    argument: str | None = None  # dots lead into an object
    value: bool | int | float | str | None = None  # the rate of this one value
    expected: bool = False  # the rate at which the argument matches `expect`
    good: bool | None = None  # more of it is good for the caller
    limit: float | None = Field(default=None, gt=0, le=100)
    gated: bool = True  # False: a gap is reported, but no limit applies
    currency: str = Field(default="", max_length=8)  # written before an amount

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.value is not None and (self.argument is None or self.expected):
            raise ValueError("`value` needs an `argument`, and cannot go with `expected`")
        return self


class Agent(Settings):
    """An agent file, with its tools read in."""

    system: str | None = None
    tools: list[ToolDefinition] = Field(min_length=1)
    results: dict[str, Any] = {}
    outcomes: dict[Sentence, OutcomeSpec] = {}
    temperature: float = Field(default=0.0, ge=0, le=2)
    max_steps: int = Field(default=8, ge=2, le=100)
    ignore_replies: bool = False

    def tool(self, name: str, where: str) -> ToolDefinition:
        """Find a tool by its name. `where` is the place that names it."""
        tools = {tool.name: tool for tool in self.tools}
        if name not in tools:
            raise UserError(f"{where}: {unknown_name('tool', name, tools)}")
        return tools[name]

    def accepts(self, name: str, arguments: dict[str, JsonValue] | None) -> bool:
        """Tell whether the tool exists, and the arguments fit its schema."""
        named = (tool for tool in self.tools if tool.name == name)
        return arguments is not None and any(tool.validator.is_valid(arguments) for tool in named)

    def model_tools(self) -> tuple[Tool, ...]:
        """Give the tools as a back end takes them."""
        tools = []
        for tool in self.tools:
            # YAML reads 2027-01-04 as a date, which a tool would return as text.
            result = to_jsonable_python(self.results.get(tool.name, {"ok": True}))
            text = json.dumps(result, ensure_ascii=False)
            tools.append(Tool(tool.name, tool.description, tool.parameters, text))
        return tuple(tools)


def load_agent(source: StrPath) -> Agent:
    """Read a shipped agent by its name, or an agent file by its path."""
    path = find_file("agent", source, "prompts/agents")
    values = _filled(read_yaml(path, RootModel[dict[str, Any]]).root)
    if isinstance(tools := values.get("tools"), str):
        values["tools"] = _read_tools(path.parent / tools)
    agent = validate(Agent, values, str(path))
    for name in duplicates_everseen(tool.name for tool in agent.tools):
        raise UserError(f"{path}, tools: two tools are named {name!r}. Rename one.")
    for name in agent.results:
        agent.tool(name, f"{path}, results")
    for name, outcome in agent.outcomes.items():
        _check_outcome(outcome, agent, f"{path}, the outcome {name!r}")
    return agent


def _filled(fields: Any) -> Any:
    """Leave out the fields that have no value, such as a bare `outcomes:`."""
    is_mapping = isinstance(fields, dict)
    return {name: v for name, v in fields.items() if v is not None} if is_mapping else fields


def _values_under(key: str, data: object) -> list[Any]:
    """List the values of `key` at any depth of JSON data."""
    inner = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    own = [data[key]] if isinstance(data, dict) and key in data else []
    return own + [value for each in inner for value in _values_under(key, each)]


def _leads_somewhere(ref: str, schema: Any) -> bool:
    start, *steps = ref.split("/")
    for step in steps:
        schema = schema.get(step) if isinstance(schema, dict) else None
    return start == "#" and schema is not None


def _read_tools(path: Path) -> object:
    try:
        tools = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}: this is not valid JSON. {error}.") from None
    return tools.get("tools", tools) if isinstance(tools, dict) else tools


def _check_outcome(outcome: OutcomeSpec, agent: Agent, where: str) -> None:
    tool = agent.tool(outcome.tool, where)
    if outcome.argument is None:
        return
    schema = tool.argument_schema(outcome.argument, where)
    fits = tool.validator.evolve(schema=schema).is_valid
    if outcome.value is not None and not (fits(outcome.value) or fits([outcome.value])):
        raise UserError(
            f"{where}: the tool's schema for the argument {outcome.argument} rules out "
            f"{outcome.value!r}. Give the outcome a `value` that the argument can have."
        )
    is_text = schema.get("type") in ("string", "object") and "enum" not in schema
    if is_text and outcome.value is None and not outcome.expected:
        raise UserError(
            f"{where}: {outcome.argument} is not a number, a flag or an enum. Add `value` to count "
            "one value, or `expected: true` to compare it with the calls' `expect`."
        )
