/* Configs in the style of each family, cut down to the keys that matter. They use ' for ". */
#include "workspace.h"

#include <stdio.h>
#include <string.h>

WORKSPACE_SUITE(models);

#define MODEL "moonkiln generate --model config.json --arch sm_90a "
#define LLAMA "'model_type': 'llama', 'hidden_size': 4096, 'num_attention_heads': 32"
#define BF16 ", 'torch_dtype': 'bfloat16'"
#define D64 " decode 64 bf16; forward 64 bf16;"
#define ANY_SIZE " grouped_gemm bf16 forward dx;"
#define LAYER(activation) " moe bf16 activation=" activation "; router;"

static void write_config(const char *fields) {
  char text[1024];
  snprintf(text, sizeof text, "{%s}\n", fields);
  for (char *quote = text; (quote = strchr(quote, '\''));) *quote = '"';
  write_file("config.json", text);
}

/* The entries of the manifest that `init` writes, each as its values alone. Every decoder has cache_append besides. */
static const char *entries(const char *flags) {
  char command[512];
  snprintf(command, sizeof command,
           "rm -f m.lua; moonkiln init --model . --arch sm_90a -o m.lua %s >notes 2>&1 && grep '^ *{ op' m.lua |"
           "grep -v cache_append |"
           "sed -E 's/(op|head_dim|dtype|form) = |attention_| = true|[{},\"]//g; s/ = /=/g; s/ +/ /g; s/ $/;/' | tr -d "
           "'\\n'",
           flags);
  return run(0, command);
}

/* Each case is a config, its entries, and a part of its notes or else nothing. */
static void expect_entries(const char *const cases[][3], size_t count) {
  for (size_t index = 0; index < count; index++) {
    write_config(cases[index][0]);
    cr_expect_str_eq(entries(""), cases[index][1], "%s gave%s", cases[index][0], entries(""));
    if (*cases[index][2])
      run_and_find(0, "cat notes", cases[index][2]);
    else
      cr_expect_str_empty(run(1, "grep -v ^wrote notes"));
  }
}

Test(models, of_each_family_get_their_kernels) {
  static const char *const cases[][3] = {
      {LLAMA ", 'limits': [-Infinity, Infinity]" BF16, " decode 128 bf16; forward 128 bf16;", ""},
      {LLAMA ", 'head_dim': null, 'dtype': 'float16'" BF16, " decode 128 f16; forward 128 f16;", ""},
      {"'model_type': 'mistral', 'hidden_size': 5120, 'num_attention_heads': 32, 'head_dim': 128" BF16,
       " decode 128 bf16; forward 128 bf16;", ""},
      {"'model_type': 'qwen2', 'hidden_size': 896, 'num_attention_heads': 14" BF16, " decode 64 bf16; forward 64 bf16;",
       ""},
      {"'model_type': 'qwen3', 'hidden_size': 1024, 'num_attention_heads': 16" BF16,
       " decode 128 bf16; forward 128 bf16;", ""},
      {"'model_type': 'qwen3_moe', 'hidden_size': 2048, 'head_dim': 128, 'num_experts': 128, 'intermediate_size': 6144,"
       "'moe_intermediate_size': 768" BF16,
       " decode 128 bf16; forward 128 bf16; grouped_gemm bf16 n=1536 k=2048; grouped_gemm bf16 n=2048 k=768;" ANY_SIZE
           LAYER("swiglu"),
       ""},
      {"'model_type': 'mixtral', 'hidden_size': 4096, 'num_attention_heads': 32, 'num_local_experts': 8,"
       "'intermediate_size': 14336" BF16,
       " decode 128 bf16; forward 128 bf16; grouped_gemm bf16 n=28672 k=4096; grouped_gemm bf16 n=4096 "
       "k=14336;" ANY_SIZE LAYER("swiglu"),
       ""},
      {"'model_type': 'gemma2', 'hidden_size': 4608, 'num_attention_heads': 32, 'head_dim': 128" BF16,
       " decode 128 bf16; forward 128 bf16 softcap;", ""},
      {"'model_type': 'gemma2', 'num_attention_heads': 8, 'attn_logit_softcapping': null" BF16,
       " decode 256 bf16; forward 256 bf16;", ""},
      {"'model_type': 'gemma3', 'text_config': {'model_type': 'gemma3_text', 'hidden_size': 2560},"
       "'vision_config': {'hidden_size': 1152, 'num_attention_heads': 16}" BF16,
       " decode 256 bf16; forward 256 bf16; forward 72 bf16;", ""},
      {"'model_type': 'qwen2_vl', 'hidden_size': 3584, 'num_attention_heads': 28,"
       "'vision_config': {'embed_dim': 1280, 'hidden_size': 3584, 'num_heads': 16}" BF16,
       " decode 128 bf16; forward 128 bf16; forward 80 bf16;", ""},
      {"'model_type': 'gpt_oss', 'hidden_size': 2880, 'num_attention_heads': 64, 'num_local_experts': 32,"
       "'intermediate_size': 2880, 'quantization_config': {'quant_method': 'mxfp4'}",
       " decode 64 bf16; forward 64 bf16; grouped_gemm bf16 format=mxfp4;"
       " moe bf16 activation=oss_swiglu format=mxfp4; router;",
       "names no dtype"},
      {"'model_type': 'deepseek_v3', 'hidden_size': 7168, 'head_dim': 64, 'qk_nope_head_dim': 128, 'qk_rope_head_dim': "
       "64,"
       "'v_head_dim': 128, 'kv_lora_rank': 512, 'n_routed_experts': 256, 'moe_intermediate_size': 2048" BF16,
       " decode 576 bf16; forward 192 v_128 bf16; forward 576 bf16; grouped_gemm bf16 n=4096 k=7168; "
       "grouped_gemm bf16 n=7168 k=2048;" ANY_SIZE LAYER("swiglu"),
       ""},
      {"'model_type': 'gpt2', 'n_embd': 768, 'n_head': 12", " decode 64 bf16; forward 64 bf16;", "names no dtype"},
      {"'model_type': 'roberta', 'hidden_size': 384, 'num_attention_heads': 12, 'torch_dtype': 'float32'",
       " forward 32 bf16;", "no kernel computes in the config's dtype, \"float32\""},
      {"'model_type': 'bert', 'hidden_size': 312, 'num_attention_heads': 12" BF16, " forward 32 bf16;",
       "pad the heads of 26"},
      {"'model_type': 'novel', 'd_model': 640, 'n_heads': 8" BF16, " decode 80 bf16; forward 80 bf16;", ""},
      {"'text_config': {" LLAMA "}, 'vision_config': {'patch_size': 14}" BF16, " decode 128 bf16; forward 128 bf16;",
       "neither vision_config.head_dim nor vision_config.hidden_size; that part gets no kernels"},
  };
  expect_entries(cases, COUNT(cases));
}

Test(models, get_kernels_for_every_size_of_layer) {
  static const char *const cases[][3] = {
      {"'model_type': 'gemma4', 'text_config': {'num_experts': 8, 'enable_moe_block': false}" BF16,
       " decode 256 bf16; forward 256 bf16; decode 512 bf16; forward 512 bf16;", ""},
      {"'model_type': 'gemma4_text', 'per_layer_config': {'03': {'head_dim': 128}, '07': {'head_dim': 128}}" BF16,
       " decode 256 bf16; forward 256 bf16; decode 128 bf16; forward 128 bf16;", ""},
      {"'head_dim': 128, 'swa_head_dim': 64, 'swa_num_attention_heads': 32" BF16,
       " decode 128 bf16; forward 128 bf16; decode 64 bf16; forward 64 bf16;", ""},
      {"'model_type': 'bart', 'd_model': 512, 'encoder_attention_heads': 16, 'decoder_attention_heads': 8" BF16,
       " forward 32 bf16; decode 64 bf16; forward 64 bf16;", ""},
      {"'encoder': {'head_dim': 64}, 'decoder': {'model_type': 't5_gemma_module'}" BF16,
       " decode 256 bf16; forward 256 bf16 softcap; forward 64 bf16;", ""},
      {"'text_config': {'model_type': 'llama'}, 'vision_config': {'vt_hidden_size': 640, 'vt_num_heads': 8}" BF16,
       " decode 128 bf16; forward 128 bf16; forward 80 bf16;", ""},
      {"'_class_name': 'UNet2DConditionModel', 'attention_head_dim': 8, 'block_out_channels': [320, 640, 640]" BF16,
       " forward 40 bf16; forward 80 bf16;", ""},
      {"'_class_name': 'WanTransformer3DModel', 'attention_head_dim': 96, 'num_attention_heads': 40" BF16,
       " forward 96 bf16;", ""},
      {"'model_type': 'swin', 'embed_dim': 128, 'num_heads': [4, 8, 16], 'patch_size': 4" BF16,
       " forward 32 bf16 mask;", ""},
      {"'model_type': 'modernbert-decoder', 'hidden_size': 256, 'num_attention_heads': 4" BF16,
       " decode 64 bf16; forward 64 bf16;", ""},
      {"'head_dim': 64, 'linear_attn_config': {'head_dim': 128, 'num_heads': 4}" BF16,
       D64 " gated_delta 128 bf16 gate=channel forward decode; gated_delta bf16 conv;", ""},
      {"'model_type': 'qwen3_5_text', 'head_dim': 64, 'linear_key_head_dim': 64" BF16,
       D64 " gated_delta 64 bf16 gate=head forward decode; gated_delta bf16 conv;", ""},
  };
  expect_entries(cases, COUNT(cases));
}

#define QUANTIZED(scheme)                                                                                              \
  "'head_dim': 64, 'hidden_size': 256, 'num_experts': 4, 'moe_intermediate_size': 384" BF16                            \
  ", 'quantization_config': {'quant_method': " scheme "}"
#define COMPRESSED(weights) QUANTIZED("'compressed-tensors', 'config_groups': {'group_0': {'weights': {" weights "}}}")

Test(models, get_the_format_of_their_checkpoint) {
  static const char *const cases[][2] = {
      {QUANTIZED("'fp8', 'weight_block_size': [128, 128]"), "e4m3 format=fp8_block;"},
      {QUANTIZED("'fp8', 'weight_block_size': [128, 128]") ", 'expert_dtype': 'fp4'", "bf16 format=mxfp4;"},
      {QUANTIZED("'fp8', 'weight_block_size': null"), "bf16 format=fp8;"},
      {QUANTIZED("'modelopt', 'quant_algo': 'NVFP4'"), "bf16 format=nvfp4;"},
      {QUANTIZED("'awq', 'bits': 4, 'group_size': 128"), "bf16 format=int4;"},
      {QUANTIZED("'gptq', 'bits': 4, 'group_size': -1"), "bf16 format=int4;"},
      {COMPRESSED("'type': 'int', 'num_bits': 4, 'group_size': 32"), "bf16 format=int4_g32;"},
      {COMPRESSED("'type': 'float', 'num_bits': 4, 'group_size': 16"), "bf16 format=nvfp4;"},
      {COMPRESSED("'type': 'int', 'num_bits': 8"), NULL},
      {QUANTIZED("'gptq', 'bits': 4, 'desc_act': true"), NULL},
      {QUANTIZED("'bitsandbytes'"), NULL},
  };
  for (size_t index = 0; index < COUNT(cases); index++) {
    write_config(cases[index][0]);
    const char *found = entries(""), *wanted = cases[index][1];
    cr_expect(wanted ? strstr(found, wanted) != NULL : !strstr(found, "format"), "%s gave%s", cases[index][0], found);
    run(wanted ? 1 : 0, "grep 'are not served' notes");
  }
}

Test(models, get_the_features_and_experts_that_they_use) {
  static const char *const cases[][3] = {
      {"'model_type': 'mt5', 'd_model': 512, 'num_heads': 6" BF16, " decode 64 bf16; forward 64 bf16 mask;", ""},
      {"'head_dim': 64, 'index_topk': 512" BF16, " decode 64 bf16; forward 64 bf16 mask; sparse_attention 64 bf16;",
       "attention is sparse"},
      {"'head_dim': 64, 'index_topk': 512, 'index_n_heads': 24" BF16,
       " decode 64 bf16; forward 64 bf16 mask; indexer e4m3 bf16 heads=32; sparse_attention 64 bf16;",
       "attention is sparse"},
      {"'head_dim': 64, 'indexer_budget': 512, 'indexer_n_heads': 4" BF16,
       " decode 64 bf16; forward 64 bf16 mask; indexer e4m3 bf16 heads=16; sparse_attention 64 bf16;",
       "attention is sparse"},
      {"'model_type': 'minimax_m3_vl_text', 'head_dim': 64, 'index_n_heads': 4" BF16,
       " decode 64 bf16; forward 64 bf16 mask; sparse_attention 64 bf16;", "attention is sparse"},
      {"'head_dim': 64, 'attn_config': {'alibi': true}" BF16, " decode 64 bf16; forward 64 bf16 alibi;", ""},
      {"'model_type': 'mpt', 'head_dim': 64, 'attn_config': {'alibi': false}" BF16, D64, ""},
      {"'head_dim': 64, 'position_embedding_type': 'rotary'" BF16, D64, ""},
      {"'head_dim': 64, 'dim': 256, 'hidden_dim': 384, 'moe': {'num_experts': 4}" BF16,
       D64 " grouped_gemm bf16 n=768 k=256; grouped_gemm bf16 n=256 k=384;" ANY_SIZE LAYER("swiglu"), ""},
      {"'model_type': 'nemotron_h', 'head_dim': 64, 'hidden_size': 512, 'moe_latent_size': 256, 'n_routed_experts': 4,"
       "'moe_intermediate_size': 384" BF16,
       D64 " grouped_gemm bf16 n=384 k=256; grouped_gemm bf16 n=256 k=384;" ANY_SIZE LAYER("relu2"), ""},
      {"'head_dim': 64, 'hidden_size': 256, 'moe_num_experts': [4, 4], 'moe_intermediate_size': [384, 64]" BF16,
       D64 " grouped_gemm bf16 n=768 k=256; grouped_gemm bf16 n=256 k=384;" ANY_SIZE LAYER(
           "swiglu") " grouped_gemm bf16 n=128 k=256; grouped_gemm bf16 n=256 k=64;",
       ""},
      {"'model_type': 'gpt_oss', 'hidden_size': 256, 'num_local_experts': 4, 'intermediate_size': 64" BF16,
       D64 " grouped_gemm bf16 n=128 k=256; grouped_gemm bf16 n=256 k=64;" ANY_SIZE LAYER("oss_swiglu transposed"), ""},
      {"'head_dim': 64, 'hidden_size': 256, 'num_experts': 4, 'intermediate_size': 64, 'hidden_act': 'tanh'" BF16,
       D64 " grouped_gemm bf16 n=128 k=256; grouped_gemm bf16 n=256 k=64;" ANY_SIZE " router;", ""},
      {"'head_dim': 64, 'num_experts': 4" BF16, D64, "the experts get no kernels"},
  };
  expect_entries(cases, COUNT(cases));
}

Test(models, have_their_unread_keys_named) {
  static const char *const cases[][3] = {
      {"'head_dim': 64, 'far_head_dim': 128, 'sparse_plan': {'block': 4}, 'mlp': {'num_experts': 8}" BF16, D64,
       "other kernels: far_head_dim, mlp.num_experts, sparse_plan\n"},
      {"'head_dim': 64, 'blocks': [{'head_dim': 32}]" BF16, D64, "other kernels: blocks.1.head_dim\n"},
      {"'head_dim': 64, 'moe\\nerror()': 1" BF16, D64, "other kernels: moe?error()\n"},
      {"'head_dim': 64, 'far_head_dim': null, 'num_key_value_heads': 2, 'final_logit_softcapping': 30" BF16, D64, ""},
  };
  expect_entries(cases, COUNT(cases));
}

Test(models, take_train_and_dtype) {
  write_config(LLAMA BF16);
  cr_expect_str_eq(entries("--train --dtype half"), " backward 128 f16; decode 128 f16; forward 128 f16;");
  write_config("'model_type': 'bloom', 'hidden_size': 1024, 'n_head': 16" BF16);
  cr_expect_str_eq(entries("--train"), " backward 64 bf16 alibi; decode 64 bf16; forward 64 bf16 alibi;");
}

Test(models, get_dropout_only_for_training) {
  write_config("'model_type': 'bert', 'head_dim': 64, 'attention_probs_dropout_prob': 0.1" BF16);
  cr_expect_str_eq(entries(""), " forward 64 bf16;");
  run(0, "moonkiln init --model . --arch 90 --train && test $(grep -c 'dropout = { false, true }' moonkiln.lua) = 2");
}

Test(models, append_to_a_cache_only_if_they_generate) {
  write_config(LLAMA BF16);
  run(0, "moonkiln init --model . --arch 90 -o decoder.lua && grep cache_append decoder.lua");
  write_config("'model_type': 'bert', 'head_dim': 64" BF16);
  run(0, "moonkiln init --model . --arch 90 -o encoder.lua && ! grep cache_append encoder.lua");
}

Test(models, give_the_same_bundle_directly_or_through_init) {
  write_config(LLAMA BF16);
  run(0, MODEL "--train -o direct && moonkiln init --model config.json --arch 90 --train");
  run(0, "moonkiln generate moonkiln.lua -o through && diff -r direct through");
  run(0, "sed 's/$/\\r/; s/4096/4096.0/; s/32/\"32\"/' config.json | iconv -t UTF-16 >saved && mv saved config.json");
  run(0, MODEL "--train -o saved && diff -r direct saved");
  run_and_find(2, "moonkiln init --model config.json --arch 90", "moonkiln.lua: error: exists already");
}

Test(models, that_cannot_be_read_are_refused_with_the_cause) {
  static const char *const cases[][2] = {
      {"", "neither head_dim nor hidden_size"},
      {"'hidden_size': 4096", "neither head_dim nor num_attention_heads"},
      {"'hidden_size': 100, 'n_head': 3", "3 heads do not divide a width of 100"},
      {"'hidden_size': 4096, 'n_head': 0", "n_head is 0; it must be a positive whole number"},
      {"'head_dim': {'full': 64}", "head_dim is a table"},
      {"'hidden_size': 96, 'num_heads': [3, 6]", "2 counts of heads, but not as many widths"},
      {"'width_of_head': 64, 'query_heads': 8", "may call for other kernels: query_heads"},
      {"'head_dim': 64, 'attn_logit_softcapping': NaN", "attn_logit_softcapping is \"NaN\"; it must be a number"},
      {"'head_dim': 64.5", "head_dim is 64.5"},
      {"'head_dim': 1024", "attention_forward cannot serve this model: head_dim cannot be 1024"},
      {"'head_dim': ", "is not JSON"},
      {"'head_dim': 64} {", "more text follows"},
  };
  for (size_t index = 0; index < COUNT(cases); index++) {
    write_config(cases[index][0]);
    run_and_find(2, MODEL "-o out", cases[index][1]);
  }
  run_and_find(2, "echo '[1]' >config.json && " MODEL "-o out", "must hold a JSON object");
  run_and_find(2, MODEL "--head-dim 64 -o out", "--head-dim does not go with --model");
  run_and_find(2, "moonkiln init --model config.json", "--arch is missing");
  run_and_find(2, "CUDA_VISIBLE_DEVICES=-1 moonkiln init --model config.json --arch native",
               "cannot tell the native arch");
  run(1, "test -e out");
}
