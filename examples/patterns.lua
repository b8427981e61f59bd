-- A gallery of patterns, which patterns.c runs.
return {
  arch = "sm_90a",
  patterns = {
    -- Documents that lie end to end in one sequence, each causal.
    documents = { tensors = { doc = "i32" }, visible = "doc[b, i] == doc[b, j] && j <= p" },

    -- Causal, except that every token sees all of the prompt.
    prefix_lm = { tensors = { prompt = "i32" }, visible = "j < prompt[b] || j <= p" },

    -- Tokens are the pixels of an image, and see those nearby.
    neighbourhood = {
      scalars = { width = "i32", radius = "i32" },
      visible = "abs(i / width - j / width) <= radius && abs(i % width - j % width) <= radius",
    },

    -- A learnt bias for each head and bucket of distances. Clamping gives far keys the outermost buckets.
    t5 = {
      tensors = { bucket = "i32", bias = "f32" },
      score = "s + bias[h, bucket[j - i + 128]]",
      gradients = { "bias" },
    },

    -- ggml's ALiBi: the mask holds distances or -inf, and each head scales it.
    ggml_alibi = { tensors = { slope = "f32", mask = "bf16" }, score = "s + slope[h] * mask[i, j]" },

    -- The last Lq keys are a tree of drafts, and bit n of ancestors[i] says whether draft i descends from draft n.
    draft_tree = { tensors = { ancestors = "i32" }, visible = "j < Lk - Lq || ancestors[i] >> (j - (Lk - Lq)) & 1" },
  },
  kernels = {
    {
      op = "attention_forward",
      head_dim = 32,
      dtype = "bf16",
      split = false,
      pattern = { "documents", "prefix_lm", "neighbourhood", "t5", "ggml_alibi", "draft_tree" },
    },
    { op = "block_mask", pattern = "documents" },
  },
}
