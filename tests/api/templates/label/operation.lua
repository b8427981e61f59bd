-- Its kernels do nothing. One has aliases, and a parameter holds awkward text.
return {
  summary = "is only planned",
  families = { "mma" },
  parameters = {
    { name = "number", kind = "integer", default = 1, about = "of the kernel" },
    { name = "text", kind = "choice", values = { "any", 'a/b-c, "d" = \\e}\n\1\u{e9}0' }, about = "that it serves" },
  },
  kernels = function(variant)
    local kernel = { name = "label_" .. variant.number, template = "label/kernel", params = "int" }
    kernel.threads, kernel.blocks_per_sm, kernel.shared_bytes = 32, 1, 0
    kernel.aliases = variant.number == 1 and { "label_2", "label_dropped" } or nil
    return { kernel }
  end,
}
