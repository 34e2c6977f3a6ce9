"""A turn's token ids and log-probabilities, as the model's server gives them. Nothing is tokenised here."""

from typing import Any

import openai

from hud.agents.loop.failures import broken_connection
from hud.agents.steps import Sample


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


async def add_prompt_ids(client: openai.AsyncOpenAI, body: dict[str, Any], reply: dict[str, Any]) -> None:
    """Add the prompt's token ids to a reply from llama.cpp, by asking it to render and tokenise the prompt.

    They are kept only if they are as many as it says that it read.
    """
    if reply.get("prompt_token_ids") or not any("id" in token for token in _tokens(reply)):
        return
    root = str(client.base_url).rstrip("/").removesuffix("/v1")
    try:
        text: Any = await client.post(f"{root}/apply-template", body=body, cast_to=object)
        asked = {
            "model": body["model"],
            "content": text["prompt"],
            "add_special": True,
            "parse_special": True,
        }
        ids: Any = await client.post(f"{root}/tokenize", body=asked, cast_to=object)
    except openai.APIConnectionError as error:
        raise broken_connection(error) from error
    except openai.APIStatusError:  # A gateway may pass on nothing but completions.
        return
    if len(ids["tokens"]) == (reply.get("usage") or {}).get("prompt_tokens"):
        reply["prompt_token_ids"] = ids["tokens"]


def _tokens(reply: dict[str, Any]) -> list[dict[str, Any]]:
    return (reply["choices"][0].get("logprobs") or {}).get("content") or []
