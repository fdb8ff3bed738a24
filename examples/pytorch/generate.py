"""Tensor-parallel generation: every rank holds a part of each layer, and all-reduce joins them."""

import time

import launched
import torch
import torch.distributed as dist
from llama import Checkpoint, Shard
from torch import Tensor
from transformers import AutoTokenizer

PROMPT = "Explain how a railway switchyard works."


def encode(model: str, prompt: str) -> Tensor:
    tokenizer = AutoTokenizer.from_pretrained(model)
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": prompt}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    return torch.tensor([tokenizer.encode(prompt)])


def generate(shard: Shard, prompts: Tensor, count: int) -> tuple[Tensor, float]:
    """The `count` greedy tokens that follow each prompt, and tokens a second after the first."""
    batch = shard.new_batch(len(prompts), prompts.shape[1] + count)
    tokens = [shard.step(prompts.to(shard.device), batch).cpu()]
    start = time.perf_counter()
    for _ in range(count - 1):
        tokens.append(shard.step(tokens[-1][:, None].to(shard.device), batch).cpu())
    return torch.stack(tokens, 1), len(prompts) * (count - 1) / (time.perf_counter() - start)


def generate_alone(model: str, prompts: Tensor, count: int) -> Tensor:
    """The same from Hugging Face's own implementation, in one process."""
    from transformers import AutoModelForCausalLM

    whole = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    tokens, newest, cache = [], prompts, None
    for _ in range(count):
        output = whole(newest, past_key_values=cache, use_cache=True)
        newest, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
        tokens.append(newest)
    return torch.cat(tokens, 1)


def main() -> None:
    parser = launched.parser(__doc__)
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--tokens", type=launched.positive, default=32, help="how many to generate")
    parser.add_argument(
        "--sequences", type=launched.positive, default=1, help="copies of the prompt"
    )
    parser.add_argument("--fused", action="store_true", help="fuse all-reduce, add and norm")
    parser.add_argument("--overlap", action="store_true", help="run two batches in turn")
    parser.add_argument("--check", action="store_true", help="compare with one process")
    flags = parser.parse_args()
    with launched.job(flags) as device, torch.inference_mode():
        prompts = encode(flags.model, flags.prompt).repeat(flags.sequences, 1)
        shard = Shard(Checkpoint(flags.model), device, fused=flags.fused, overlap=flags.overlap)
        tokens, rate = generate(shard, prompts, flags.tokens)
        launched.say(AutoTokenizer.from_pretrained(flags.model).decode(tokens[0]))
        launched.say(f"{rate:.1f} tokens/s on {dist.get_world_size()} ranks, over {flags.backend}")
        if flags.check and dist.get_rank() == 0:
            expected = generate_alone(flags.model, prompts, flags.tokens)
            if not torch.equal(tokens, expected):
                raise SystemExit(f"one process gives {expected.tolist()}, not {tokens.tolist()}")
            print("one process gives the same tokens")


if __name__ == "__main__":
    main()
