"""Small random models. In f32 with SDPA they give the truth, and in bf16 with SDPA the size of bf16's error."""

import copy

import moonkiln.transformers  # noqa: F401
import pytest
import torch
import transformers
from reference import BF16, DEVICE, EPSILON, Recorder, assert_near

LENGTH = 24
SIZES = {"vocab_size": 96, "hidden_size": 128, "intermediate_size": 64, "num_hidden_layers": 2, "pad_token_id": 0}
DECODER = SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "eos_token_id": None}
DECODER |= {"initializer_range": 0.08}  # so that attention is far from uniform
CONFIGS = {
    "llama": lambda: transformers.LlamaConfig(**DECODER),
    "sliding": lambda: transformers.MistralConfig(**DECODER, sliding_window=6),
    "encoder": lambda: transformers.BertConfig(**SIZES, num_attention_heads=2, initializer_range=0.08),
}
PADDING = {"none": slice(0), "left": slice(7), "right": slice(15, None), "hole": slice(5, 9)}


def models(name):
    """Ours, the exact one and the low one."""
    kind = transformers.AutoModelForMaskedLM if name == "encoder" else transformers.AutoModelForCausalLM
    ours = kind.from_config(CONFIGS[name](), attn_implementation="moonkiln").to(DEVICE, BF16).eval()
    low = copy.deepcopy(ours)
    low.set_attn_implementation("sdpa")
    assert (ours.config._attn_implementation, low.config._attn_implementation) == ("moonkiln", "sdpa")
    return ours, copy.deepcopy(low).float(), low


def batch(padding):
    mask = torch.ones(2, LENGTH, dtype=torch.long, device=DEVICE)
    mask[0, PADDING[padding]] = 0
    return {"input_ids": torch.randint(1, 96, mask.shape, device=DEVICE) * mask, "attention_mask": mask}


def assert_same_training(name, inputs):
    is_real = inputs.get("attention_mask", inputs["input_ids"]).bool()

    def step(model):
        logits = model(**inputs).logits[is_real]
        torch.nn.functional.cross_entropy(logits.float(), inputs["input_ids"][is_real]).backward()
        return {"logits": logits} | {key: weight.grad for key, weight in model.named_parameters()}

    ours, exact, low = models(name)
    with Recorder() as recorder:
        results = step(ours)
    assert [op.name() for op, _ in recorder.calls] == ["moonkiln::attention"] * 2 + ["moonkiln::attention_backward"] * 2
    exact, low = step(exact), step(low)
    for key, got in results.items():
        assert_near(got, exact[key], low[key], key)


@pytest.mark.parametrize(
    "name, padding",
    [*(("llama", each) for each in PADDING), ("sliding", "left"), ("sliding", "none"), ("encoder", "right")],
)
def test_logits_and_gradients(name, padding):
    assert_same_training(name, batch(padding))


@pytest.mark.parametrize("name", ["llama", "sliding"])
def test_packed_documents_do_not_see_each_other(name):
    positions = torch.tensor([[*range(10), *range(14)], [*range(LENGTH)]], device=DEVICE)
    assert_same_training(name, {"input_ids": batch("none")["input_ids"], "position_ids": positions, "use_cache": False})


@torch.no_grad()
def test_other_patterns_become_a_mask_tensor():
    any_mask = torch.rand(2, 1, LENGTH, LENGTH, device=DEVICE) < 0.7
    for inputs in (batch("hole"), batch("none") | {"attention_mask": any_mask}):
        is_real = inputs["input_ids"].bool()
        assert_near(*(model(**inputs).logits[is_real] for model in models("sliding")))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("name, padding", [("llama", "none"), ("llama", "left"), ("sliding", "left")])
@torch.no_grad()
def test_greedy_tokens(name, padding, cache):
    """Each token is the exact model's choice too, unless two logits are within bf16's error of each other."""
    (ours, *others), inputs, new = models(name), batch(padding), 6
    options = {"cache_implementation": cache, "disable_compile": True, "return_dict_in_generate": True}
    made = ours.generate(**inputs, max_new_tokens=new, do_sample=False, output_logits=True, **options)
    mask = torch.nn.functional.pad(inputs["attention_mask"], (0, new - 1), value=1)
    forced = {"input_ids": made.sequences[:, :-1], "attention_mask": mask, "position_ids": (mask.cumsum(1) - 1) * mask}
    exact, low = (model(**forced).logits[:, -new:] for model in others)
    assert_near(torch.stack(made.logits, 1), exact, low)
    regret = exact.amax(-1) - exact.gather(-1, made.sequences[:, -new:, None])[..., 0]
    assert regret.max() <= (low - exact).abs().max() + EPSILON * exact.abs().max()


@pytest.mark.parametrize("name", ["llama", "sliding"])
def test_decoding_compiles_to_one_graph(name):
    def backend(graph, _):
        graphs.append(graph.code)
        return graph

    (ours, _, _), inputs, graphs = models(name), batch("left"), []
    config = transformers.CompileConfig(backend=backend, mode=None, fullgraph=True)
    config._compile_all_devices = True
    options = {"max_new_tokens": 3, "do_sample": False, "cache_implementation": "static"}
    eager = ours.generate(**inputs, **options, disable_compile=True)
    assert torch.equal(ours.generate(**inputs, **options, compile_config=config), eager)
    assert graphs and all("moonkiln.decode" in code for code in graphs)


def test_dropout_is_refused():
    with pytest.raises(ValueError, match="the attention dropout is 0.1"):
        models("encoder")[0].train()(**batch("none"))
