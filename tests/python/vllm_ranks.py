"""One rank of a vLLM engine, started by torchrun. It writes its tokens to FOLDER/RANK.json.

python vllm_ranks.py FOLDER PROMPTS_BY_RANK OPTIONS
"""

import json
import os
import sys
from pathlib import Path

from vllm import LLM, SamplingParams

folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
prompts, options = json.loads(sys.argv[2])[rank], json.loads(sys.argv[3])
count = options.pop("new_tokens")
engine = LLM(
    str(folder),
    distributed_executor_backend="external_launcher",
    skip_tokenizer_init=True,
    dtype="float32",
    seed=0,
    max_model_len=64,
    kv_cache_memory_bytes=1 << 24,
    kernel_config={"enable_jit_warmup": False},  # which would sample by top-k
    **options,
)
answers = engine.generate(
    [{"prompt_token_ids": each} for each in prompts],
    SamplingParams(temperature=0, max_tokens=count, ignore_eos=True),
    use_tqdm=False,
)
(folder / f"{rank}.json").write_text(json.dumps([each.outputs[0].token_ids for each in answers]))
