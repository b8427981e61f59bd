"""Checks and times examples/llm on a GPU, with random weights of a real model's shape. It needs 40 GB there."""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from llm_logits import compare, generate
from transformers import AutoModelForCausalLM, LlamaConfig, PretrainedConfig, Qwen3MoeConfig

COMMON = {"num_attention_heads": 32, "head_dim": 128, "max_position_embeddings": 32768, "eos_token_id": None}
LLAMA = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
QWEN = {"hidden_size": 2048, "moe_intermediate_size": 768, "num_key_value_heads": 4, "vocab_size": 151936}
QWEN |= {"num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": True}
CONFIGS = {
    "llama-8b": LlamaConfig(**COMMON, **LLAMA, num_hidden_layers=32, rope_theta=5e5, dtype="bfloat16"),
    "qwen3-30b-a3b": Qwen3MoeConfig(**COMMON, **QWEN, num_hidden_layers=4, rope_theta=1e6, dtype="bfloat16"),
}
PROMPTS = [list(range(1000, 1000 + 7 * length, 7)) for length in (300, 60, 1)]
POOL = 2**26  # every matrix is a stretch of one cycle of this many random numbers, which saves drawing billions


def shapes_of(config: PretrainedConfig) -> Iterator[tuple[str, tuple[int, ...]]]:
    """As published checkpoints have them, with a matrix for each projection of each expert."""
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    for name, weight in model.named_parameters():
        if weight.ndim < 3:
            yield name, tuple(weight.shape)
            continue
        prefix, _, stacked = name.rpartition(".")
        parts = stacked.split("_")[:-1]
        for expert in range(len(weight)):
            for part in parts:
                yield f"{prefix}.{expert}.{part}_proj.weight", (weight.shape[1] // len(parts), weight.shape[2])


def write_checkpoint(config: PretrainedConfig, folder: Path) -> int:
    """Gives the bytes of all weights but the embedding, which is what a dense model reads for each token."""
    config.save_pretrained(folder)
    header, end = {}, 0
    for name, shape in shapes_of(config):
        begin, end = end, end + 2 * torch.Size(shape).numel()
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": (begin, end)}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    torch.manual_seed(0)
    matrices, norms = 0.02 * torch.randn(POOL), 0.5 + torch.rand(POOL // 64)
    pools = [each.bfloat16().view(torch.int16).numpy() for each in (norms, matrices)]
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for entry in header.values():
            pool, left = pools[len(entry["shape"]) - 1], torch.Size(entry["shape"]).numel()
            while left:
                start = int(torch.randint(len(pool), ()))
                left -= file.write(pool[start : start + left]) // 2
    return end - 2 * config.vocab_size * config.hidden_size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=CONFIGS)
    config, example = CONFIGS[parser.parse_args().model], Path(__file__).parents[2] / "examples/llm"
    with tempfile.TemporaryDirectory() as scratch:
        folder, program = Path(scratch), example / "build/llm"
        print(f"{write_checkpoint(config, folder) / 1e9:.2f} GB of weights, besides the embedding")
        start = time.perf_counter()
        subprocess.run(["make", "-s", "-C", example, f"MODEL={folder}", "build/llm"], check=True)
        print(f"built in {time.perf_counter() - start:.1f} s")
        subprocess.run([program, "-n", "256", folder], input=b"1 2 3 4\n", stdout=subprocess.DEVNULL, check=True)
        continuations, _ = generate(program, folder, PROMPTS, 8, folder / "logits")
        model = AutoModelForCausalLM.from_pretrained(folder, experts_implementation="eager").cuda()
        ours, theirs = compare(model, PROMPTS, continuations, folder / "logits")
        print(f"error of the logits: {ours:.4f}; Transformers' in bf16: {theirs:.4f}")


if __name__ == "__main__":
    main()
