--- Shapes of sparse_attention_backward, for `moonkiln explain`.
return require("templates.sparse_attention.shape")
