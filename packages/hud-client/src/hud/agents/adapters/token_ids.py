"""A turn's token ids and log-probabilities, as the model's server gives them. Nothing is tokenised here."""

from collections.abc import Awaitable, Callable
from typing import Any

from hud._advice import warn_once
from hud.agents.steps import AgentStep, Sample


def sample_in(reply: dict[str, Any]) -> Sample | None:
    """Read a turn's tokens from a Chat Completions reply, or return None if they aren't all there.

    vLLM and SGLang have lists of ids. vLLM may have `token_id:N` as each token's text instead, and llama.cpp
    has an `id` for each token.
    """
    choice = reply["choices"][0]
    tokens, output = _tokens(reply), choice.get("token_ids") or choice.get("response_token_ids")
    if not output and tokens:
        # llama.cpp leaves out a token that ends inside a character, and ids with a gap are wrong ones.
        if len(tokens) != (reply.get("usage") or {}).get("completion_tokens", len(tokens)):
            return None
        if all("id" in token for token in tokens):
            output = [token["id"] for token in tokens]
        elif all(token["token"].startswith("token_id:") for token in tokens):
            output = [int(token["token"].removeprefix("token_id:")) for token in tokens]
    prompt = reply.get("prompt_token_ids") or choice.get("prompt_token_ids")
    if not (prompt or output or tokens):
        return None
    logprobs = [token["logprob"] for token in tokens]
    return Sample(
        prompt_token_ids=prompt or [],
        output_token_ids=output or [],
        output_logprobs=[] if None in logprobs else logprobs,
    )


def check_has_ids(step: AgentStep) -> None:
    """Warn if a turn lacks the token ids that were asked for."""
    if not (step.sample and step.sample.prompt_token_ids and step.sample.output_token_ids):
        warn_once("return_token_ids is set, but the model's server gave none, or not all, for some turns")


async def add_prompt_ids(
    post: Callable[[str, dict[str, Any]], Awaitable[Any]], body: dict[str, Any], reply: dict[str, Any]
) -> None:
    """Add the prompt's token ids to a reply from llama.cpp, by asking it to render and tokenise the prompt.

    They are kept only if they are as many as it says that it read. `post` takes a path from the server's
    root, and gives None if that is refused, since a proxy may pass on only completions.
    """
    if reply.get("prompt_token_ids") or not any("id" in token for token in _tokens(reply)):
        return
    if not (text := await post("/apply-template", body)):
        return
    asked = {"model": body["model"], "content": text["prompt"], "add_special": True, "parse_special": True}
    ids = await post("/tokenize", asked)
    if ids and len(ids["tokens"]) == (reply.get("usage") or {}).get("prompt_tokens"):
        reply["prompt_token_ids"] = ids["tokens"]


def _tokens(reply: dict[str, Any]) -> list[dict[str, Any]]:
    return (reply["choices"][0].get("logprobs") or {}).get("content") or []
