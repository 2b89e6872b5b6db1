# The values that bundled configs had in an earlier release. A run or a sweep that was begun with them keeps them.
paper/text: {model.kv_heads: 4, model.mlp_ratio: 3.375}
paper/addition-3digit: {model.kv_heads: 4, model.mlp_ratio: 3.375}
paper/addition-9digit: {model.kv_heads: 4, model.mlp_ratio: 3.375}
