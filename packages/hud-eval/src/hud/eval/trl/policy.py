"""The trainer's own model, as one that answers requests of Chat Completions."""

import json
import uuid
from collections import defaultdict
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from trl.chat_template_utils import add_response_schema, parse_response, supports_tool_calling
from trl.models import unwrap_model_for_generation

from hud._advice import warn_once
from hud.agents.gateway.dialects.base import Data, call_part, parts_of, text_of
from hud.agents.gateway.dialects.chat import for_any_template
from hud.agents.loop.tool_agent import parse_arguments


@dataclass(frozen=True)
class Prompt:
    """A request as tokens. `room` is the most that its reply may have."""

    ids: list[int]
    tools: list[Data] | None
    room: int


class Policy:
    """Samples as the trainer itself would, whatever a request asks for. Its methods block.

    Args:
        trainer: A `GRPOTrainer`.
        context: The most tokens of a prompt and its reply, by default the model's own limit.
    """

    def __init__(self, trainer: Any, context: int | None) -> None:
        self._trainer = trainer
        # The trainer would parse whole conversations with a schema that was added to its own.
        self._tokenizer = copy(getattr(trainer.processing_class, "tokenizer", trainer.processing_class))
        with suppress(ValueError):
            if not getattr(self._tokenizer, "response_template", None):
                add_response_schema(self._tokenizer)
        config = trainer.accelerator.unwrap_model(trainer.model).config.get_text_config()
        self._context = context or getattr(config, "max_position_embeddings", 2**31)
        self._takes_tools = supports_tool_calling(self._tokenizer) and bool(
            getattr(self._tokenizer, "response_template", None)
        )
        # By what a later request has of a reply: the text and the tokens of its conversation up to there.
        self._said: defaultdict[str, list[tuple[str, list[int]]]] = defaultdict(list)

    def forget(self) -> None:
        """Drop what is remembered of conversations that have ended."""
        self._said.clear()

    def read(self, body: Data) -> Prompt:
        """Tokenise a request, or raise `ValueError`.

        Text can be cut into tokens in several ways, so what the model has written keeps the tokens that it
        chose. Otherwise its next turn would begin another sample.
        """
        messages, tools = for_any_template(body["messages"]), body.get("tools") or None
        if any(it["type"] != "text" for message in messages for it in parts_of(message["content"])):
            raise ValueError("the trainer's policy takes only text")
        if tools and not self._takes_tools:
            warn_once("the policy's chat template has no tools that TRL can parse, so it can't call any")
        text = self._tokenizer.apply_chat_template(
            list(map(_for_template, messages)),
            tools=tools,
            tokenize=False,
            add_generation_prompt=True,
            **self._trainer.chat_template_kwargs,
        )
        last = next((it for it in reversed(messages) if it["role"] == "assistant"), None)
        earlier = self._said[_name_of(last)] if last else []
        start, ids = next((it for it in earlier if text.startswith(it[0])), ("", []))
        if ids:
            earlier.remove((start, ids))
        ids = ids + self._tokenizer.encode(text[len(start) :], add_special_tokens=False)
        if len(ids) >= self._context:
            raise ValueError(
                f"the maximum context length is {self._context} tokens, and the prompt has {len(ids)}"
            )
        limits = (
            body.get("max_tokens"),
            body.get("max_completion_tokens"),
            self._trainer.max_completion_length,
        )
        return Prompt(
            ids, tools, max(min(self._context - len(ids), *map(int, filter(None, limits)), 2**31), 1)
        )

    def answer(self, prompts: list[Prompt]) -> list[Data]:
        """Give a reply to each, with its token ids and their log-probabilities."""
        replies = []
        for prompt, ids, logprobs in zip(prompts, *self._sample(prompts), strict=True):
            ends = (at for at, it in enumerate(ids[: prompt.room], 1) if it in self._trainer.eos_token_ids)
            end = next(ends, None)
            ids, logprobs = ids[: end or prompt.room], logprobs[: end or prompt.room]
            message = self._message(prompt, ids, is_whole=bool(end))
            whole = prompt.ids + ids
            self._said[_name_of(message)].append((self._decode(whole, False), whole))
            choice = {
                "index": 0,
                "message": message,
                "finish_reason": "length" if not end else "tool_calls" if "tool_calls" in message else "stop",
                "token_ids": ids,
                "logprobs": {
                    "content": [
                        {"token": f"token_id:{id}", "logprob": it}
                        for id, it in zip(ids, logprobs, strict=True)
                    ]
                },
            }
            usage = {
                "prompt_tokens": len(prompt.ids),
                "completion_tokens": len(ids),
                "total_tokens": len(whole),
            }
            head = {
                "id": f"chatcmpl-{uuid.uuid4().hex}",
                "object": "chat.completion",
                "created": 0,
                "model": "policy",
            }
            replies.append(head | {"choices": [choice], "usage": usage, "prompt_token_ids": prompt.ids})
        return replies

    def _message(self, prompt: Prompt, ids: list[int], *, is_whole: bool) -> Data:
        if not getattr(self._tokenizer, "response_template", None):
            return {"role": "assistant", "content": self._decode(ids[:-1] if is_whole else ids, True)}
        message: Data = parse_response(self._tokenizer, ids, prefix=prompt.ids, tools=prompt.tools)
        if calls := message.pop("tool_calls", None):
            message["tool_calls"] = [
                call_part(f"call_{uuid.uuid4().hex}", it["function"]["name"], it["function"]["arguments"])
                for it in calls
            ]
        return message

    def _decode(self, ids: list[int], skips_special: bool) -> str:
        return str(
            self._tokenizer.decode(ids, skip_special_tokens=skips_special, clean_up_tokenization_spaces=False)
        )

    def _sample(self, prompts: list[Prompt]) -> tuple[list[list[int]], list[list[float]]]:
        trainer, width = self._trainer, max(len(it.ids) for it in prompts)
        padding = [width - len(it.ids) for it in prompts]
        ids = [
            [self._tokenizer.pad_token_id] * size + it.ids for size, it in zip(padding, prompts, strict=True)
        ]
        mask = [[0] * size + [1] * (width - size) for size in padding]
        settings, chosen = deepcopy(trainer.generation_config), _Logprobs(trainer.temperature)
        settings.max_new_tokens = max(it.room for it in prompts)
        with (
            unwrap_model_for_generation(
                trainer.model_wrapped,
                trainer.accelerator,
                generation_kwargs=trainer.generation_kwargs,
                gradient_checkpointing_kwargs=trainer.args.gradient_checkpointing_kwargs,
            ) as model,
            torch.no_grad(),
        ):
            whole = model.generate(
                input_ids=torch.tensor(ids, device=trainer.accelerator.device),
                attention_mask=torch.tensor(mask, device=trainer.accelerator.device),
                generation_config=settings,
                logits_processor=[chosen],
            )
        return whole[:, width:].tolist(), chosen.of(whole, width)


class _Logprobs:
    """Notes that of each token as it is chosen. All the logits of a batch would fill the memory."""

    def __init__(self, temperature: float) -> None:
        self._temperature = temperature
        self._latest: Any = None
        self._chosen: list[Any] = []

    def __call__(self, ids: Any, scores: Any) -> Any:
        if self._latest is not None:
            self._chosen.append(self._latest.gather(1, ids[:, -1:]))
        self._latest = torch.log_softmax(scores.float() / self._temperature, dim=-1)
        return scores

    def of(self, whole: Any, width: int) -> list[list[float]]:
        last = self._latest.gather(1, whole[:, -1:])
        logprobs: list[list[float]] = torch.cat([*self._chosen, last], dim=1)[
            :, : whole.size(1) - width
        ].tolist()
        return logprobs


def _for_template(message: Data) -> Data:
    """Templates take a call's arguments as an object."""
    calls = [
        it | {"function": it["function"] | {"arguments": parse_arguments(it["function"]["arguments"])}}
        for it in message.get("tool_calls") or ()
    ]
    return {name: it for name, it in (message | {"tool_calls": calls or None}).items() if it is not None}


def _name_of(reply: Data) -> str:
    return json.dumps(
        [[it.get("id") for it in reply.get("tool_calls") or ()], text_of(reply["content"]).strip()]
    )
