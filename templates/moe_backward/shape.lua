--- A layer's backward pass has the shapes of its forward one.
return require("templates.moe.shape")
