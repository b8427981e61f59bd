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
}
