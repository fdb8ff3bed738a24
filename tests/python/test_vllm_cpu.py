"""vLLM's CPU platform with the plugin: whole engines of two ranks, and the calls that we served."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import unittest
import urllib.request
from pathlib import Path
from typing import Any

import torch
import transformers
from launching import DEADLINE_S, torchrun

MODEL = "distilbert/distilgpt2"
PROMPTS = ["The quick brown fox", "In a shocking finding, scientists discovered", "1, 2, 3,"]
NEW_TOKENS = 12
LAYERS = 2
SMALL = {
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "initializer_range": 0.2,  # so that every layer has a say in the next token
    "eos_token_id": None,
}


def served(output: str, call: str) -> list[int]:
    """How often each process that made this call did so."""
    lines = re.findall(r"served \d+ calls.*", output)
    return [int(count) for line in lines for count in re.findall(rf"\b{call} (\d+)", line)]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def complete(server: subprocess.Popen[bytes], port: int) -> list[list[int]]:
    question = {"prompt": "", "temperature": 0, "max_tokens": NEW_TOKENS, "return_token_ids": True}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + DEADLINE_S

    def ask(prompt: str) -> list[int]:
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/v1/completions",
            json.dumps({**question, "prompt": prompt}).encode(),
            {"Content-Type": "application/json"},
        )
        with opener.open(request, timeout=DEADLINE_S) as answer:
            return list(json.load(answer)["choices"][0]["token_ids"])

    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return [ask(prompt) for prompt in PROMPTS]
        time.sleep(0.5)
    return []


def serve(*launcher: str) -> tuple[list[list[int]], str]:
    """The tokens with which `vllm serve` goes on from each prompt, and all that it prints."""
    port = free_port()
    flags = f"--host 127.0.0.1 --port {port} --tensor-parallel-size 2 --dtype bfloat16"
    flags += " --enforce-eager --max-model-len 64 --kv-cache-memory-bytes 64M"
    # Not a pipe, which would fill while nobody reads it.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        command = [*launcher, "vllm", "serve", MODEL, *flags.split()]
        with subprocess.Popen(command, stdout=log, stderr=log) as server:
            try:
                tokens = complete(server, port)
            finally:
                server.terminate()
        # A rank's last line comes from a helper process, just after the rank has gone.
        for _ in range(100):
            log.seek(0)
            if len(served(output := log.read(), "all_reduce")) == 2 or not launcher:
                break
            time.sleep(0.1)
    assert tokens, f"vllm serve did not start:\n{output}"
    return tokens, output


def random_model(config: Any) -> Any:
    torch.manual_seed(1)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data.uniform_(0.5, 1.5)
    return model.eval()


def greedy(model: Any, prompt: list[int]) -> list[int]:
    tokens = list(prompt)
    with torch.no_grad():
        for _ in range(NEW_TOKENS):
            tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    return tokens[len(prompt) :]


class Engines(unittest.TestCase):
    def generate(self, config: Any, prompts: list[list[list[int]]], **options: object) -> str:
        """Each rank's tokens must be those of Transformers in one process. Returns the output."""
        model = random_model(config)
        # With VLLM_CPU_CI_ENV, Dynamo traces the model as usual, but Inductor does not compile it.
        variables = {"SW_PLUGINS": "1", "SW_REPORT_CALLS": "1", "VLLM_CPU_CI_ENV": "1"}
        arguments = json.dumps(prompts), json.dumps({"new_tokens": NEW_TOKENS, **options})
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            output = torchrun(2, "vllm_ranks.py", folder, *arguments, env=os.environ | variables)
            for rank, own in enumerate(prompts):
                tokens = json.loads(Path(folder, f"{rank}.json").read_text())
                self.assertEqual(tokens, [greedy(model, prompt) for prompt in own])
        return output

    def check_served(self, output: str, call: str, least: int) -> None:
        counts = served(output, call)
        self.assertEqual(len(counts), 2, output)
        self.assertGreaterEqual(min(counts), least, output)

    def test_vllm_serve_gives_the_tokens_of_gloo(self) -> None:
        expected, output = serve()
        self.assertIn("backend=gloo", output)
        self.assertEqual([len(each) for each in expected], [NEW_TOKENS] * len(PROMPTS))
        tokens, output = serve(sys.executable, "-m", "switchyard", "run", "--")
        self.assertIn("backend=switchyard", output)
        self.assertEqual(tokens, expected)
        # One after the embedding, and two in each of six layers.
        self.check_served(output, "all_reduce", 13 * NEW_TOKENS * len(PROMPTS))

    def check_fusion(self, config: Any) -> None:
        prompts = [[1, 2, 3, 4, 5], [200, 100]]
        output = self.generate(config, [prompts, prompts], tensor_parallel_size=2)
        self.check_served(output, "all_reduce_rmsnorm", LAYERS * NEW_TOKENS)

    def test_llama_from_the_code_of_transformers_fuses_its_norms(self) -> None:
        self.check_fusion(transformers.LlamaConfig(**SMALL))

    def test_qwen3_from_the_code_of_vllm_fuses_its_norms(self) -> None:
        self.check_fusion(transformers.Qwen3Config(**SMALL, head_dim=64))

    def test_experts_get_their_tokens_by_dispatch(self) -> None:
        prompts = [[[1, 2, 3, 4, 5], [200, 100]], [[7]]]
        config = transformers.MixtralConfig(**SMALL, num_local_experts=5, num_experts_per_tok=2)
        output = self.generate(config, prompts, data_parallel_size=2, enable_expert_parallel=True)
        self.check_served(output, "dispatch", LAYERS * NEW_TOKENS)
        self.check_served(output, "combine", LAYERS * NEW_TOKENS)


if __name__ == "__main__":
    unittest.main()
