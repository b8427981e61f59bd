"""Tests of examples/llm, as built for the emulator by test_llm."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from llm_logits import compare, generate
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, Qwen3MoeConfig

PROGRAM = os.environ["LLM_PROGRAM"]
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {"vocab_size": 100, "hidden_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
SIZES |= {"num_hidden_layers": 2, "intermediate_size": 64, "initializer_range": 0.1, "eos_token_id": None}
STRETCHED = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 32}
STRETCHED |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}


def random_model(config, folder):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data.uniform_(0.5, 1.5)
    model.save_pretrained(folder, max_shard_size="300KB")
    return model


def check(model, folder, prompts, count):
    continuations, report = generate(PROGRAM, folder, prompts, count, folder / "logits")
    print(report, "errors:", compare(model, prompts, continuations, folder / "logits"))
    assert "tokens a second" in report
    return continuations


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture(scope="module")
def llama_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    random_model(LlamaConfig(**SIZES, rope_parameters=STRETCHED), folder)
    return folder


@pytest.fixture
def llama(llama_folder, tmp_path):
    return shutil.copytree(llama_folder, tmp_path / "llama")


def test_three_layers_of_smollm2_give_transformers_logits(tmp_path):
    try:
        model = AutoModelForCausalLM.from_pretrained(SMOLLM, num_hidden_layers=3, dtype=torch.bfloat16)
        AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(tmp_path)
    except OSError as error:
        pytest.skip(f"{SMOLLM} cannot be downloaded: {error}")
    model.save_pretrained(tmp_path)
    encode = [sys.executable, Path(__file__).parents[2] / "examples/llm/tokens.py", "encode", tmp_path]
    lines = subprocess.check_output(encode, input="The capital of France is\nHello\n", text=True).splitlines()
    check(model, tmp_path, [[int(word) for word in line.split()] for line in lines], 3)


def test_qwen3_moe_gives_transformers_logits(tmp_path):
    config = Qwen3MoeConfig(
        **SIZES, moe_intermediate_size=64, num_experts=8, num_experts_per_tok=3, norm_topk_prob=True
    )
    check(random_model(config, tmp_path), tmp_path, [[5, 3, 8, 1, 9], [7, 2]], 4)


def test_a_sequence_takes_a_new_page_while_another_has_ended(llama):
    prompts = [list(range(62)), [9, 4, 7]]
    stop = generate(PROGRAM, llama, prompts[1:], 2, llama / "logits")[0][0][1]
    edit_config(llama, eos_token_id=[stop])
    continuations = check(AutoModelForCausalLM.from_pretrained(llama), llama, prompts, 5)
    assert [len(each) for each in continuations] == [5, 2]


def refusal(folder, prompts="1 2\n"):
    done = subprocess.run([PROGRAM, folder], input=prompts, capture_output=True, text=True)
    assert done.returncode == 1 and not done.stdout
    return done.stderr


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"intermediate_size": 72}, "gate_proj.weight is BF16 [64, 128], but config.json calls for BF16 [72, 128]"),
        ({"dtype": "float16"}, "config.json calls for F16"),
        ({"num_hidden_layers": 3}, "has no model.layers.2."),
        ({"num_hidden_layers": 1}, "which config.json does not call for"),
        ({"model_type": "gemma"}, 'model_type is "gemma"'),
        ({"attention_bias": True}, "attention_bias is true"),
        ({"rope_parameters": {"rope_type": "yarn"}}, 'rope_type is "yarn"'),
        ({"hidden_size": "wide"}, "hidden_size must be a positive number"),
        ({"max_position_embeddings": 65}, "would pass the model's 65"),
    ],
)
def test_a_mismatched_config_is_refused(llama, changes, message):
    edit_config(llama, **changes)
    assert message in refusal(llama)


@pytest.mark.parametrize("kept", [0, 7, 100, -1])
def test_a_truncated_file_is_named(llama, kept):
    file = max(llama.glob("*.safetensors"))
    file.write_bytes(file.read_bytes()[:kept])
    assert f"{file} is truncated" in refusal(llama)
    file.unlink()
    assert "is a file missing?" in refusal(llama)


@pytest.mark.parametrize("prompts, message", [("1 100\n", "has 100"), ("1\n\n", "2 is empty"), ("", "no prompt")])
def test_a_bad_prompt_is_refused(llama_folder, prompts, message):
    assert message in refusal(llama_folder, prompts)
