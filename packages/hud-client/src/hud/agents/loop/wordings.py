"""How model servers word their refusals. Statuses differ between servers, so the words count too."""

import re
from typing import Literal, NamedTuple, TypeAlias

Meaning: TypeAlias = Literal[
    "no_credit",
    "too_large",
    "context_full",
    "malformed_call",
    "refusal",
    "lacks_tool",
    "lacks_images",
    "bad_setup",
]


class Wording(NamedTuple):
    """One way in which a server words a refusal.

    A pattern for a full context names the counts of tokens that it gives: the `context`, the `prompt`, the
    room kept for the `reply`, and the `total` of those two.
    """

    meaning: Meaning
    servers: str
    pattern: str


# The first that matches counts, so those with more counts come first.
WORDINGS = (
    Wording("no_credit", "OpenAI", r"insufficient_quota|billing_hard_limit"),
    Wording("no_credit", "Anthropic", r"credit balance is too low"),
    Wording("no_credit", "Anthropic", r"reached your specified (workspace )?API usage limits"),
    Wording("too_large", "OpenAI, Groq", r"Request too large for"),
    Wording(
        "context_full",
        "vLLM, OpenAI, OpenRouter",
        r"context length is (?P<context>\d+) tokens\. However, you requested (about )?(?P<total>\d+) tokens"
        r" \([^)]*?\b(?P<reply>\d+) in the (completion|output)",
    ),
    Wording(
        "context_full",
        "vLLM",
        r"is too large: (?P<reply>\d+)\. This model's maximum context length is (?P<context>\d+) tokens"
        r" and your request has (?P<prompt>\d+) input tokens",
    ),
    Wording(
        "context_full",
        "vLLM",
        r"You passed ((?P<prompt>\d+) input tokens|\d+ input characters) and requested (?P<reply>\d+) output"
        r" tokens\. However, the model's context length is only (?P<context>\d+)",
    ),
    Wording(
        "context_full",
        "vLLM",
        r"context length is (?P<context>\d+) tokens\. However, you requested (?P<reply>\d+) output tokens"
        r" and your prompt contains (at least )?((?P<prompt>\d+) input tokens)?",
    ),
    Wording("context_full", "vLLM", r"tokens=(?P<reply>\d+) ?cannot be greater than max_model_len"),
    Wording("context_full", "vLLM", r"max_tokens must be at least 1, got (0|-\d+)"),
    Wording(
        "context_full",
        "SGLang",
        r"context length of (?P<context>\d+) tokens\. You requested a total of \d+ tokens:"
        r" (?P<prompt>\d+) tokens from the input messages and (?P<reply>\d+) tokens for the completion",
    ),
    Wording(
        "context_full",
        "SGLang",
        r"max_completion_tokens is too large: (?P<reply>\d+)\. ?This model supports at most",
    ),
    Wording("context_full", "SGLang, OpenRouter", r"exceeds the maximum allowed (input )?length"),
    Wording("context_full", "SGLang, vLLM", r"longer than the (maximum model|model's context) length"),
    Wording(
        "context_full",
        "Anthropic",
        r"exceed context limit: (?P<prompt>\d+) \+ (?P<reply>\d+) > (?P<context>\d+)",
    ),
    Wording("context_full", "vLLM", r"exceeds the max_model_len|is too long to fit into the model"),
    Wording("context_full", "Anthropic, Bedrock", r"(prompt|input) is too long"),
    Wording("context_full", "OpenAI, vLLM, OpenRouter", r"context_length_exceeded|maximum context length"),
    Wording("context_full", "Gemini", r"input token count.{0,20} exceeds the maximum"),
    Wording("context_full", "xAI", r"maximum prompt length is"),
    Wording("context_full", "llama.cpp", r"exceed_context_size"),
    Wording(
        "context_full",
        "Ollama, llama.cpp, OpenAI",
        r"exceeds? (the )?(model's |available )?context (limit|window|size|length)",
    ),
    Wording("context_full", "llama.cpp", r"context size has been exceeded"),
    Wording("malformed_call", "Ollama", r"error parsing tool call"),
    Wording("malformed_call", "Ollama", r"XML syntax error on line|expected element type \S+ but have"),
    Wording("malformed_call", "vLLM", r"while expecting start token|tokens remaining in message header"),
    Wording("malformed_call", "llama.cpp", r"Failed to parse (input at pos|tool call arguments)"),
    Wording("malformed_call", "Groq, OpenRouter", r"tool_use_failed"),
    Wording("refusal", "OpenAI", r"(content|misalignment)_policy_violation|(bio|cyber)_policy"),
    Wording("refusal", "OpenAI", r"flagged as potentially violating"),
    Wording("refusal", "Azure, Anthropic", r"content_filter|content filtering policy"),
    Wording("refusal", "OpenRouter", r"requires moderation"),
    Wording("lacks_tool", "OpenAI", r"tool '\w+' is not supported with"),
    Wording("lacks_tool", "Anthropic", r"does not support tool types"),
    Wording("lacks_tool", "Gemini", r"computer use is not enabled"),
    Wording("lacks_images", "llama.cpp", r"image input is not supported"),
    Wording("bad_setup", "Gemini", r"API_KEY_INVALID|API key (not valid|expired)|unexpected model name"),
    Wording("bad_setup", "OpenAI, xAI", r"(invalid|incorrect)[ _]api[ _]key"),
    Wording("bad_setup", "OpenAI, vLLM, Ollama", r"model_not_found|model \S+ (does not exist|not found)"),
    Wording("bad_setup", "OpenRouter, gateways", r"(invalid|not a valid|unknown) model"),
    Wording("bad_setup", "Ollama", r"does not support tools"),
    Wording("bad_setup", "vLLM", r"--enable-auto-tool-choice"),
    Wording("bad_setup", "llama.cpp", r"requires --jinja"),
)


def find(meaning: Meaning, text: str) -> re.Match[str] | None:
    """Return the first wording with this meaning that is in `text`."""
    matches = (re.search(it.pattern, text, re.IGNORECASE) for it in WORDINGS if it.meaning == meaning)
    return next(filter(None, matches), None)
