"""Small random models. In f32 with SDPA they give the truth, and in bf16 with SDPA the size of bf16's error."""

import copy

import moonkiln.transformers
import pytest
import torch
import transformers
from reference import BF16, DEVICE, EPSILON, Recorder, assert_near
from transformers.generation.continuous_batching.cache import PagedAttentionMemoryHandler

LENGTH = 24
SIZES = {"vocab_size": 96, "hidden_size": 128, "intermediate_size": 64, "num_hidden_layers": 2, "pad_token_id": 0}
DECODER = SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "eos_token_id": None}
DECODER |= {"initializer_range": 0.08}  # so that attention is far from uniform
TOKENS = {"bos_token_id": 1, "eos_token_id": 2, "cls_token_id": 1, "sep_token_id": 2, "initializer_range": 0.3}
CHUNKS = {"attention_chunk_size": 5, "no_rope_layers": [1, 0], "moe_layers": [], "intermediate_size_mlp": 64}
ONE_LAYER = {"num_hidden_layers": 1, "mlp_layer_types": ["dense"], "index_head_dim": 64, "initializer_range": 0.2}
LATENT = {"num_attention_heads": 2, "num_key_value_heads": 2, "kv_lora_rank": 32, "q_lora_rank": 32, "v_head_dim": 64}
KEYS = LATENT | {"qk_nope_head_dim": 32, "qk_rope_head_dim": 32, "index_topk": 4, "index_n_heads": 2}
BLOCKS = {"layer_types": ["minimax_m3_sparse"], "index_n_heads": 2, "index_block_size": 4, "index_topk_blocks": 2}
CONFIGS = {
    "keys": lambda: transformers.DeepseekV32Config(**SIZES | ONE_LAYER | KEYS),
    "blocks": lambda: transformers.MiniMaxM3VLTextConfig(**DECODER | ONE_LAYER | BLOCKS, dense_intermediate_size=64),
    "llama": lambda: transformers.LlamaConfig(**DECODER),
    "sliding": lambda: transformers.MistralConfig(**DECODER, sliding_window=6),
    "encoder": lambda: transformers.BertConfig(**SIZES, num_attention_heads=2, initializer_range=0.08),
    "two-sided": lambda: transformers.ModernBertConfig(**SIZES | TOKENS, num_attention_heads=2, local_attention=8),
    "chunks": lambda: transformers.Llama4TextConfig(**DECODER | CHUNKS),
    "unpacked mask": lambda: transformers.OPTConfig(**SIZES, num_attention_heads=2, ffn_dim=64, init_std=0.08),
    "odd head dim": lambda: transformers.LlamaConfig(**DECODER | {"head_dim": 60}),
}
ENCODERS = ("encoder", "two-sided")
PADDING = {"none": slice(0), "left": slice(7), "right": slice(15, None), "hole": slice(5, 9)}


def models(name):
    """Ours, the exact one and the low one."""
    kind = transformers.AutoModelForMaskedLM if name in ENCODERS else transformers.AutoModelForCausalLM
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
    [
        *(("llama", each) for each in PADDING),
        *(("sliding", "left"), ("sliding", "none"), ("encoder", "right")),
        ("sliding", "hole"),  # which takes a mask tensor
        *(("two-sided", "right"), ("chunks", "left"), ("odd head dim", "none")),
    ],
)
def test_logits_and_gradients(name, padding):
    assert_same_training(name, batch(padding))


@pytest.mark.parametrize("name", ["llama", "sliding"])
def test_packed_documents_do_not_see_each_other(name):
    positions = torch.tensor([[*range(10), *range(14)], [*range(LENGTH)]], device=DEVICE)
    assert_same_training(name, {"input_ids": batch("none")["input_ids"], "position_ids": positions, "use_cache": False})


def test_a_position_bias_is_trained():
    config = transformers.T5Config(
        vocab_size=96, d_model=128, d_kv=64, d_ff=64, num_layers=2, num_heads=2, dropout_rate=0
    )
    ours = transformers.AutoModelForTextEncoding.from_config(config, attn_implementation="moonkiln").to(DEVICE, BF16)
    low = transformers.AutoModelForTextEncoding.from_config(copy.deepcopy(config), attn_implementation="eager")
    low.to(DEVICE, BF16).load_state_dict(ours.state_dict())
    inputs, weights = batch("right"), torch.randn(128, device=DEVICE)

    def gradient(model):
        states = model(**inputs).last_hidden_state[inputs["attention_mask"].bool()]
        bias = model.encoder.block[0].layer[0].SelfAttention.relative_attention_bias.weight
        return torch.autograd.grad((states * weights).sum(), bias)[0]

    with Recorder() as recorder:
        got = gradient(ours)
    assert "moonkiln::attention_backward" in [op.name() for op, _ in recorder.calls]
    assert_near(got, gradient(copy.deepcopy(low).float()), gradient(low))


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


@pytest.mark.parametrize("name, tables", [("llama", 4), ("llama", 0), ("sliding", 0)])
def test_continuous_batching(name, tables, monkeypatch):
    """Prompts are cut into chunks that share a batch with decoding, and two of them share pages."""
    monkeypatch.setattr(PagedAttentionMemoryHandler, "get_available_memory", lambda self: 2**28)  # a CPU has "none"
    (ours, *others), shared = models(name), torch.randint(1, 96, (17,)).tolist()
    prompts = [shared + [5, 6], shared[:3], shared + [7], shared[::-1]]
    sizes = {"block_size": 16, "num_blocks": 12, "max_batch_tokens": 12, "max_blocks_per_request": tables}
    made = ours.generate_batch(
        prompts,
        transformers.GenerationConfig(max_new_tokens=4, do_sample=False, eos_token_id=-1),
        transformers.ContinuousBatchingConfig(**sizes, return_logprobs=True, use_cuda_graph=DEVICE == "cuda"),
        progress_bar=False,
    )
    assert [len(each.generated_tokens) for each in made.values()] == [4] * 4

    def logprobs(model, each):
        tokens = torch.tensor([each.prompt_ids + each.generated_tokens], device=DEVICE)
        return model(tokens).logits[0, -5:-1].float().log_softmax(-1).gather(-1, tokens[0, -4:, None])[:, 0]

    got = torch.tensor([each.logprobs for each in made.values()], device=DEVICE)
    assert_near(got, *(torch.stack([logprobs(model, each) for each in made.values()]) for model in others))


@pytest.mark.parametrize("name", ["keys", "blocks"])
def test_a_sparse_model_attends_to_what_it_selects(name):
    """Against bf16 alone, since f32 would select other keys."""
    (ours, _, low), inputs = models(name), batch("left")
    is_real = inputs["attention_mask"].bool()
    with torch.no_grad():
        got, wanted = (model(**inputs).logits[is_real].float() for model in (ours, low))
    assert (got - wanted).norm() < 0.03 * wanted.norm()
    with pytest.raises(ValueError, match="selects keys across documents"):
        ours(**flattened([11, 13], CU_SEQ_LENS))


def flattened(lengths, keep):
    documents = [{"input_ids": torch.randint(3, 96, (length,)).tolist()} for length in lengths]
    collate = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=True)
    return {key: value.to(DEVICE) for key, value in collate(documents).items() if key in ("input_ids", *keep)}


def assert_each_document_is_alone(logits, others, inputs, lengths):
    documents = inputs["input_ids"][:, : sum(lengths)].split(lengths, 1)
    alone = (torch.cat([model(document).logits for document in documents], 1) for model in others)
    assert_near(logits[:, : sum(lengths)], *alone)


CU_SEQ_LENS = ("position_ids", "cu_seq_lens_q", "cu_seq_lens_k")


@pytest.mark.parametrize("padding", [None, 0, 3], ids=["no mask", "ones", "padded"])
@pytest.mark.parametrize(
    "name, keep, lengths",
    [
        ("llama", ("position_ids",), [11, 1, 12]),
        ("llama", ("position_ids",), [4, 6]),  # few enough for decode
        ("unpacked mask", CU_SEQ_LENS, [11, 13]),
        ("sliding", CU_SEQ_LENS, [11, 13]),
        ("llama", ("seq_idx",), [11, 13]),
        ("encoder", CU_SEQ_LENS, [11, 13]),
    ],
)
@torch.no_grad()
def test_a_flattened_batch(name, keep, lengths, padding):
    (ours, *others), inputs = models(name), flattened(lengths, keep)
    if padding is not None:
        inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
        inputs = {key: torch.nn.functional.pad(t, (0, padding)) if t.dim() == 2 else t for key, t in inputs.items()}
    assert_each_document_is_alone(ours(**inputs).logits, others, inputs, lengths)


@pytest.mark.parametrize("name", ["unpacked mask", "encoder"])
@torch.no_grad()
def test_a_model_that_keeps_positions_from_its_mask_is_followed_with_a_warning(name):
    inputs = flattened([11, 13], ["position_ids"])
    moonkiln.transformers._keywords.warned.clear()
    with pytest.warns(UserWarning, match="this model's mask does not follow them"):
        assert_near(*(model(**inputs).logits for model in models(name)))


@torch.no_grad()
def test_documents_in_a_cache_are_refused():
    ours, inputs = models("llama")[0], flattened([11, 13], ["position_ids"])
    first, rest = ({key: tensor[:, part] for key, tensor in inputs.items()} for part in (slice(9), slice(9, None)))
    for cache, new in ((ours(**first).past_key_values, rest), (transformers.StaticCache(ours.config, 30), inputs)):
        with pytest.raises(ValueError, match="only in a whole batch"):
            ours(**new, past_key_values=cache)


def test_cu_seq_lens_that_leave_out_tokens_are_refused():
    inputs = flattened([11, 13], CU_SEQ_LENS)
    with pytest.raises(ValueError, match="cu_seq_lens_k to rise from 0 and to cover every token"):
        models("llama")[0](**inputs | {"cu_seq_lens_k": inputs["cu_seq_lens_k"] // 2})


def compiled(model, **options):
    torch._dynamo.reset()
    return torch.compile(model, fullgraph=True, backend="aot_eager", **options)


@pytest.mark.parametrize(
    "name, padding, use_cache",
    [("llama", None, False), ("llama", None, True), ("sliding", "left", True), ("two-sided", "right", None)],
)
def test_training_compiles_to_one_graph(name, padding, use_cache):
    (ours, *others), inputs = models(name), batch(padding or "none") | {"use_cache": use_cache}
    is_real = (inputs["attention_mask"] if padding else inputs.pop("attention_mask")).bool()

    def step(model):
        logits = model(**inputs).logits[is_real]
        return logits, *torch.autograd.grad(logits.float().logsumexp(-1).sum(), model.get_input_embeddings().weight)

    for results in zip(*map(step, (compiled(ours), *others)), strict=True):
        assert_near(*results)


@torch.no_grad()
def test_a_compiled_model_finds_documents_and_holes():
    (ours, *others), inputs = models("llama"), flattened([11, 13], ["position_ids"])
    assert_each_document_is_alone(compiled(ours)(**inputs).logits, others, inputs, [11, 13])
    (ours, *others), inputs = models("sliding"), batch("hole")
    assert_near(*(model(**inputs).logits[inputs["input_ids"].bool()] for model in (compiled(ours), *others)))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_keeps_the_padding(reentrant):
    inputs, gradients = batch("left"), []
    for model in models("sliding"):
        model.train().gradient_checkpointing_enable({"use_reentrant": reentrant})
        model(**inputs).logits[inputs["input_ids"].bool()].float().logsumexp(-1).sum().backward()
        gradients.append(model.get_input_embeddings().weight.grad)
    assert_near(*gradients)


@pytest.mark.filterwarnings("ignore:.*computes its own attention")
@pytest.mark.parametrize("kind", ["falcon", "gptj", "bloom", "mpt", "mpnet"])
def test_models_with_their_own_attention_are_refused(kind):
    sizes = {"vocab_size": 96, "hidden_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(kind, **sizes)
    with pytest.raises(ValueError, match=f"{kind} computes its own attention"):
        transformers.AutoModel.from_config(config, attn_implementation="moonkiln").to(DEVICE)(**batch("none"))


def test_one_that_needs_nothing_of_ours_runs_with_a_warning():
    config = transformers.DebertaV2Config(**SIZES, num_attention_heads=2)
    with pytest.warns(UserWarning, match="deberta-v2 computes its own attention"):
        model = transformers.AutoModel.from_config(config, attn_implementation="moonkiln").to(DEVICE)
    assert model(**batch("none")).last_hidden_state.isfinite().all()


def test_a_float32_model_gets_advice():
    model, inputs = models("llama")[0].float(), batch("none")
    with pytest.raises(ValueError, match="load it with dtype=torch.bfloat16"):
        model(**inputs)
    with torch.autocast(DEVICE, BF16):
        assert model(**inputs).logits.isfinite().all()
