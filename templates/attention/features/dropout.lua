--- Dropout zeroes weights at random, after the softmax has summed them.
---@type Feature
return {
  name = "dropout",
  about = "can drop weights at random",
  order = 4,
  reads = "score",
  wanted = "d->dropout > 0",
  active = "p->dropout.seed",
  after_softmax = "attention/dropout",
  trial = {
    about = "weights are dropped at random",
    set = "a.dropout = 0.1f, a.dropout_seed = series(t, mk_tensor1(NULL, MK_I32, 4), 1, 1);",
  },
}
