"""Turns a logged prompt into tokens, with a Hugging Face tokenizer and its chat template."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from kvopt.errors import InputError, needs_extra


class NotAPromptError(ValueError):
    pass


def load_tokenizer(tokenizer_path: str | None, model_name: str | None = None) -> Any:
    """A folder `model/<model_name>`, here or beside the program, goes before `tokenizer_path`."""
    places = [Path(base, "model", model_name or "") for base in (Path(sys.argv[0]).parent, ".")]
    source = next((str(p) for p in places if model_name and p.is_dir()), tokenizer_path)
    if not source:
        raise InputError("a text trace needs --tokenizer-path: a folder or a Hugging Face id")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # it would ask for PyTorch
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    with needs_extra("text", "a text trace"):
        import jinja2  # noqa: F401 (chat templates need it)
        from transformers import AutoTokenizer
    try:
        return AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    except Exception as error:  # the Hub's client lets those of its HTTP library through
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"cannot load the tokenizer {source} ({cause}); check --tokenizer-path"
        ) from error


def prompt_tokens(tokenizer: Any, content: Any, *, generation_prompt: bool = False) -> list[int]:
    """`content` is a string, a list of messages, or an object with `messages` and `tools`."""
    if isinstance(content, str):
        return list(tokenizer.encode(content))
    chat = content if isinstance(content, dict) else {"messages": content}
    messages = [_tidy_message(m) for m in _listed(chat.get("messages")) if isinstance(m, dict)]
    if not messages:
        raise NotAPromptError("it is neither a string nor a list of messages")
    tools = [
        _tidy_tool(tool, index)
        for index, tool in enumerate(_listed(chat.get("tools")))
        if isinstance(tool, dict)
    ]
    if not tokenizer.chat_template:
        raise InputError(
            f"the tokenizer {tokenizer.name_or_path} has no chat template, which messages need; "
            "pass the chat model's own with --tokenizer-path"
        )
    try:
        text = tokenizer.apply_chat_template(
            messages, tools=tools or None, tokenize=False, add_generation_prompt=generation_prompt
        )
    except Exception as error:  # a template can raise anything
        raise InputError(
            f"the chat template of {tokenizer.name_or_path} failed ({error}); fix the messages, "
            "or pass the tokenizer of the model that served them"
        ) from error
    return list(tokenizer.encode(text, add_special_tokens=False))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _tidy_message(message: dict[str, Any]) -> dict[str, Any]:
    tidy = message | {"content": _text_of(message.get("content"))}
    if message.get("role") == "assistant" and isinstance(message.get("tool_calls"), list):
        tidy["tool_calls"] = [
            call | {"function": _with_parsed_arguments(call["function"])}
            for call in message["tool_calls"]
            if isinstance(call, dict) and isinstance(call.get("function"), dict)
        ]
    return tidy


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        parts = (part.get("text") if isinstance(part, dict) else part for part in content)
        return "".join(part for part in parts if isinstance(part, str))
    return "" if content is None else str(content)


def _with_parsed_arguments(function: dict[str, Any]) -> dict[str, Any]:
    arguments = function.get("arguments")
    if isinstance(arguments, dict):
        return function
    try:
        return function | {"arguments": json.loads(arguments or "")}
    except (ValueError, TypeError, RecursionError):
        return function | {"arguments": {}}


def _tidy_tool(tool: dict[str, Any], index: int) -> dict[str, Any]:
    tool = _filled(tool | {"type": "function"}, function={})
    function = _filled(tool["function"], name=f"tool_{index}", description="", parameters={})
    parameters = dict(function["parameters"])
    parameters.setdefault("type", "object")
    function["parameters"] = _filled(parameters, properties={}, required=[])
    return tool | {"function": function}


def _filled(fields: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    """With a default for each field that is missing or of another type than its default."""
    return fields | {
        name: default
        for name, default in defaults.items()
        if not isinstance(fields.get(name), type(default))
    }
