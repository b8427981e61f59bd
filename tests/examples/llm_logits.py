"""Compares what examples/llm generated with Transformers, on the same tokens."""

import subprocess
from pathlib import Path

import torch

# The RMS error of a token's logits against f32 may be this many times that of Transformers in the same 16 bits.
ERROR_RATIO = 2


def generate(program, folder, prompts, count, logits_path):
    """Each prompt's new tokens, and what the program reported."""
    text = "".join(" ".join(map(str, prompt)) + "\n" for prompt in prompts)
    command = [program, "-n", str(count), "-l", logits_path, folder]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [[int(word) for word in line.split()] for line in done.stdout.splitlines()], done.stderr


@torch.no_grad()
def logits_of(model, prompts, continuations):
    """Those from which each new token was chosen."""
    rows = []
    for prompt, new in zip(prompts, continuations, strict=True):
        tokens = torch.tensor([prompt + new[:-1]], device=model.device)
        rows.append(model(tokens, logits_to_keep=len(new)).logits[0].float().cpu())
    return torch.cat(rows)


def compare(model, prompts, continuations, logits_path):
    """Leaves the model in f32. Gives the example's and Transformers' errors, as parts of the logits' RMS."""
    stored = torch.frombuffer(bytearray(Path(logits_path).read_bytes()), dtype=model.dtype)
    steps = stored.view(-1, len(prompts), model.config.vocab_size).float()
    ours = torch.cat([steps[: len(new), index] for index, new in enumerate(continuations)])
    assert ours.argmax(1).tolist() == [token for new in continuations for token in new]
    theirs = logits_of(model, prompts, continuations)
    exact = logits_of(model.float(), prompts, continuations)
    # Rounding can tip a tie between experts, in either program, and so change a token's logits by far more.
    over_tokens = torch.median if hasattr(model.config, "num_experts") else torch.max
    errors = [(each - exact).norm(dim=1) / exact.norm(dim=1) for each in (ours, theirs)]
    our_error, their_error = (float(over_tokens(each)) for each in errors)
    assert our_error <= ERROR_RATIO * their_error < 0.25, (our_error, their_error)
    return our_error, their_error
