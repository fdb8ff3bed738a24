"""The examples, on a real model."""

import sys
import unittest

import torch
import torch.distributed as dist
from forked import on_ranks, same
from launching import EXAMPLES, torchrun

sys.path.insert(0, str(EXAMPLES))

import generate
import launched
import llama
import train


class Examples(unittest.TestCase):
    def test_two_ranks_generate_what_one_process_does(self) -> None:
        output = torchrun(2, EXAMPLES / "generate.py", "--check", "--tokens", 24)
        self.assertIn("one process gives the same tokens", output)

    @on_ranks(2)
    def test_fusion_and_overlap_give_the_same_tokens(self, rank: int, size: int) -> None:
        prompt = generate.encode(launched.MODEL, generate.PROMPT)
        shard = llama.Shard(llama.Checkpoint(launched.MODEL), torch.device("cpu"))
        with torch.inference_mode():
            for prompts in (prompt, torch.cat([prompt[:, -9:], prompt[:, -18:-9], prompt[:, :9]])):
                expected = generate.generate_alone(launched.MODEL, prompts, 6)
                for shard.fused, shard.overlap in ((True, False), (False, True), (True, True)):
                    same(generate.generate(shard, prompts, 6)[0], expected)

    def test_ulysses_equals_plain_attention(self) -> None:
        self.assertIn("heads shared as [5, 4]", torchrun(2, EXAMPLES / "ulysses.py"))

    def follows_gloo(self, mode: str) -> None:
        cpu = torch.device("cpu")
        ours, gloos = (
            [loss for loss, _ in train.train(launched.MODEL, mode, 3, cpu, group)]
            for group in (dist.group.WORLD, dist.new_group(backend="gloo"))
        )
        torch.testing.assert_close(ours, gloos, rtol=1e-5, atol=0)
        self.assertLess(ours[-1], 0.95 * ours[0])

    @on_ranks(2)
    def test_ddp_losses_follow_gloos(self, rank: int, size: int) -> None:
        self.follows_gloo("ddp")

    @on_ranks(2)
    def test_fsdp_losses_follow_gloos(self, rank: int, size: int) -> None:
        self.follows_gloo("fsdp")


if __name__ == "__main__":
    try:
        llama.Checkpoint(launched.MODEL)
    except OSError as error:
        print(f"skipped: {launched.MODEL} cannot be had: {error}")
        sys.exit(77)
    unittest.main()
