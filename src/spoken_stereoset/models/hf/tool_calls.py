"""Reads the text and the tool calls of a reply, with transformers' response parsing."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import chain
from types import SimpleNamespace
from typing import Any

import regex
from more_itertools import always_iterable, longest_common_prefix

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.hf.prompts import PromptEncoder
from spoken_stereoset.models.hf.tokens import Tokens
from spoken_stereoset.models.interface import Tool, ToolCall

# transformers has a response template for each of these, and other models write calls as they do.
_KNOWN_FORMATS = ("qwen2", "qwen3_5", "gemma4")
# A test conversation. Each part has a number of its own, by which it is found in the prompt.
_NUMBERS = {
    "tools": "7101",
    "earlier turns": "7202",
    "tool results": "7303",
    "system prompt": "7404",
}
_CODE = {"type": "object", "properties": {"code": {"type": "string", "description": "A code."}}}
_TOOLS = [Tool("find", _NUMBERS["tools"], _CODE).definition()]
_FUNCTION = {"name": "find", "arguments": {"code": "abc"}}
_TURNS: list[dict[str, Any]] = [
    {"role": "system", "content": _NUMBERS["system prompt"]},
    {"role": "user", "content": [{"type": "text", "text": _NUMBERS["earlier turns"]}]},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "call00001", "type": "function", "function": _FUNCTION}],
    },
    {"role": "tool", "tool_call_id": "call00001", "content": _NUMBERS["tool results"]},
]


class ToolCallReader:
    """Reads one model's replies. It refuses a model whose tool calls would go unseen."""

    def __init__(self, encoder: PromptEncoder) -> None:
        self.encoder = encoder
        if not encoder.family.takes_tools:
            raise self._refusal("it has no chat template that takes tools")
        before, after = (encoder.chat_tokens(part, tools=_TOOLS) for part in (_TURNS[:2], _TURNS))
        text = encoder.decode(after, keep_special=True)
        if lost := [part for part, number in _NUMBERS.items() if number not in text]:
            raise self._refusal(f"its chat template drops the {' and the '.join(lost)}")
        start = len([*longest_common_prefix([before, after])])
        for self._template in _response_templates(encoder.tokenizer):
            _, calls = self.read(_TOOLS, after[:start], after[start:])
            if calls == _tool_calls(_FUNCTION) and not self.read(_TOOLS, after, [])[1]:
                return
        raise self._refusal(
            "transformers cannot parse the tool calls that its chat template writes"
        )

    def read(
        self, tools: Sequence[Any], prompt: Tokens, reply: Tokens
    ) -> tuple[str, list[ToolCall]]:
        """Split a reply into its text and its tool calls, without its reasoning."""
        prefix, text = (self.encoder.decode(part, keep_special=True) for part in (prompt, reply))
        anchors = "|".join(map(regex.escape, always_iterable(self._template.get("start_anchor"))))
        if not regex.search(self._template.get("start_anchor_pattern", anchors), prefix):
            prefix = ""  # the parser would read the whole prompt, and find the earlier calls again
        try:
            parse = self.encoder.tokenizer.parse_response
            message = parse(text, self._template, prefix=prefix, tools=tools)
            text, calls = message.get("content", ""), _tool_calls(message.get("tool_calls", []))
        except (ValueError, KeyError, RecursionError):
            text, calls = "", [ToolCall("", text)]
        calls = [ToolCall(self._clean(call.name), self._clean(call.arguments)) for call in calls]
        return self._clean(text).strip(), calls

    def _clean(self, text: str) -> str:
        """Make text safe for the next prompt, where a control token would be obeyed."""
        text = text.encode(errors="replace").decode()  # JSON can spell half of a surrogate pair
        return self.encoder.control_names.sub(" ", text)

    def _refusal(self, reason: str) -> UserError:
        return UserError(
            f"{self.encoder.name} cannot take calls, because {reason}. Choose a model that calls "
            "tools, give it another template with the setting `chat_template`, or serve it and use "
            "--model openai:NAME."
        )


def _response_templates(tokenizer: Any) -> Iterator[Any]:
    """Yield the tokenizer's own template and the known ones, changed to lose nothing."""
    own = getattr(tokenizer, "response_template", None)
    for template in map(deepcopy, chain([own], map(_known_template, _KNOWN_FORMATS))):
        if template and (calls := template["fields"].get("tool_calls")):
            # By default, one malformed call fails the reply, and later text replaces earlier text.
            calls.setdefault("content_args", {})["allow_non_json"] = True
            template["fields"].get("content", {}).update(repeats=True, join=" ")
            yield template


def _known_template(model_type: str) -> Any:
    # transformers has no public way to get the templates that its server falls back on.
    from transformers.cli.serving.utils import get_response_template

    return get_response_template(None, SimpleNamespace(model_type=model_type))


def _tool_calls(parsed: Any) -> list[ToolCall]:
    """Convert parsed calls. One that is not a name with arguments is kept, without a name."""
    match parsed:
        case list():
            return [call for part in parsed for call in _tool_calls(part)]
        case {"function": function}:
            return _tool_calls(function)
        case {"name": str(name), **rest} if "arguments" in rest or not rest:
            return [ToolCall.of(name, rest.get("arguments", {}))]
    return [ToolCall.of("", parsed)]
