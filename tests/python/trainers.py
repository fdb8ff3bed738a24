"""Trains a small Llama on the CPU with each of three frameworks, as two ranks of torchrun, and
saves the weights. It knows nothing of Switchyard, and all three choose Gloo.

usage: trainers.py FOLDER FRAMEWORK...
"""

import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from transformers import LlamaConfig, LlamaForCausalLM

STEPS, BATCH, RATE = 3, 2, 0.1


def new_model() -> Any:
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=64, num_hidden_layers=2, **shape))


def examples() -> list[dict[str, torch.Tensor]]:
    rows = torch.randint(64, (2 * STEPS * BATCH, 8), generator=torch.Generator().manual_seed(1))
    return [{"input_ids": row, "labels": row} for row in rows]


def with_accelerate(_: Path) -> Any:
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True), new_model()
    model, optimizer, batches = accelerator.prepare(
        model,
        torch.optim.SGD(model.parameters(), RATE),
        torch.utils.data.DataLoader(examples(), BATCH),
    )
    for batch in batches:
        accelerator.backward(loss := model(**batch).loss)
        optimizer.step()
        optimizer.zero_grad()
        assert len(accelerator.gather(loss.detach())) == 2
    return accelerator.unwrap_model(model).state_dict()


def with_trainer(folder: Path) -> Any:
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(
        str(folder / "trainer"),
        use_cpu=True,
        max_steps=STEPS,
        per_device_train_batch_size=BATCH,
        optim="sgd",
        learning_rate=RATE,
        dataloader_num_workers=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = Trainer(new_model(), arguments, train_dataset=examples())
    trainer.train()
    return trainer.model.state_dict()


def with_deepspeed(_: Path) -> Any:
    import deepspeed

    # That operator serves only inference, and takes a minute to compile.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    model = new_model()
    config = {
        "train_micro_batch_size_per_gpu": BATCH,
        "zero_optimization": {"stage": 3, "stage3_param_persistence_threshold": 0},
        "zero_allow_untested_optimizer": True,
    }
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    for batch in torch.utils.data.DataLoader(examples()[dist.get_rank() :: 2], BATCH):
        engine.backward(engine(**batch).loss)
        engine.step()
    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        return {name: weight.detach().clone() for name, weight in model.named_parameters()}


FRAMEWORKS = {"accelerate": with_accelerate, "trainer": with_trainer, "deepspeed": with_deepspeed}


def main() -> None:
    folder = Path(sys.argv[1])
    for name in sys.argv[2:]:
        weights = FRAMEWORKS[name](folder)
        assert (dist.get_backend(), dist.get_world_size()) == ("gloo", 2)
        torch.save(weights, folder / f"{name}-{dist.get_rank()}.pt")
    torch.save(new_model().state_dict(), folder / f"untrained-{dist.get_rank()}.pt")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
