"""The statements that programs are made of. One that eager rejects is drawn again.

Fields: `a`, `b` and `c` are tensors, `d` and `e` are axes of `a`, `k` is a small int, `s` is a
scalar that may come from Python's state, and `T` is a dtype.

Every statement has one right answer to the bit, so a rounding difference never reaches a
comparison, a branch or an index. Those in APPROXIMATE_OPS are returned and never read.
"""

SCALARS = (
    *("0", "1", "-1", "2", "3", "True", "0.0", "-0.0", "1.0", "0.5", "-2.5", "(1 / 3)", "inf"),
    *("nan", "n", "n", "n", "(n + 1)", "(n * scale)", "scale", "scale", "calls", "box.shift"),
    *("box.count", 'table["gain"]', 'table.get("extra", 3)', "x0.numel()"),
)

VIEWS = (
    "{a}.transpose({d}, {e})",
    "{a}.movedim({d}, {e})",
    "{a}.unsqueeze({d})",
    "{a}.squeeze()",
    "{a}.squeeze({d})",
    "{a}.flatten()",
    "{a}.view(-1)",
    "{a}.reshape({a}.shape[{d}], -1)",
    "{a}.contiguous()",
    "{a}.detach()",
    "{a}[{k}:]",
    "{a}[:{k}]",
    "{a}[..., ::2]",
    "{a}[..., 1:-1]",
    "{a}[:, None]",
    "{a}[: {b}.shape[0] // 2]",
    "{a}[: box.count + 1]",
    "{a}.select({d}, {k})",
    "{a}.narrow({d}, 1, {a}.shape[{d}] - 1)",
    "{a}.expand_as({b})",
    "{a}.expand(2, *{a}.shape)",
    "{a}.diagonal({k}, {d}, {e})",
    "{a}.unfold({d}, 2, 2)",
    "{a}.chunk(2, {d})[-1]",
    "{a}.split(2, {d})[0]",
    "{a}.unbind({d})[-1]",
    "cast({a}, torch.int8).view(torch.uint8)",
    "{a}.float().nan_to_num().view(torch.int32)",
    "torch.nn.functional.dropout({a}, training=False)",
    "box.weight",
)

POINTWISE = (
    *(f"{{a}} {op} {{b}}" for op in ("+", "-", "*", "/", "<", ">=", "==", "&", "|", "^")),
    *(f"{{a}} {op} {{s}}" for op in ("+", "-", "*", "/", ">", "!=")),
    *(f"{{a}}.{op}()" for op in ("abs", "neg", "floor", "round", "sign", "relu", "isnan", "clone")),
    "{s} - {a}",
    "{a} * {c} + {b} * {c}",
    "~{a}",
    "{a} << ({b} & 7)",
    "{a}.square()",
    "{a}.logical_xor({b})",
    "cast({a}, {T})",
    "cast({a}, {b}.dtype)",
    "plus_zero(torch.maximum({a}, {b}))",
    "plus_zero({a}.clamp(max={s}))",
    "plus_zero(whole({a}) // nonzero_divisor({b}))",
    "plus_zero(whole({a}) % nonzero_divisor({b}))",
    "torch.where({a} > 0, {b}, {c})",
    "torch.where({a} < {b}, {a}, {s})",
    "{a}.masked_fill({b} > 0, {k})",
    "torch.zeros_like({a})",
    "torch.full({a}.shape, {s})",
    "torch.arange({a}.shape[{d}])",
    "torch.tensor([{k}, 2.5])",
    "torch.rand({a}.shape)",
    "{a}.new_ones({b}.shape)",
    "{a}.reciprocal()",
    "plus_zero(whole({a}).fmod(2))",
    "plus_zero(whole({a}).div(-2, rounding_mode='trunc'))",
    "layer({a})",
    "layer({a})",
)

MOVEMENT = (
    "torch.cat([{a}, {b}], {d})",
    "torch.stack([{a}, {b}], {d})",
    "{a}.flip({d})",
    "{a}.roll({k}, {d})",
    "{a}.repeat_interleave(2, {d})",
    "{a}.tile(2)",
    "{a}.tril({k})",
    "torch.nn.functional.pad({a}, (1, {k}))",
    "plus_zero({a}).sort(dim={d}, stable=True).indices",
    "{a}[{a} > 0]",
)

REDUCTIONS = (
    "plus_zero(whole({a}).sum())",
    "plus_zero(whole({a}).sum({d}))",
    "plus_zero(whole({a}).sum({d}, keepdim=True))",
    "plus_zero(whole({a}).cumsum({d}))",
    "plus_zero({a}.sign().prod({d}))",
    "plus_zero({a}.amax({d}, keepdim=True))",
    "plus_zero({a}.min())",
    "{a}.max({d}).indices",
    "{a}.argmax({d})",
    "{a}.argmin()",
    "{a}.any({d})",
    "({a} > {s}).all()",
    "torch.where({a} > 0, 0.0, -inf).softmax({d})",
    "plus_zero(whole({a}) @ whole(cast({b}, {a}.dtype)))",
    "plus_zero(whole({a}) @ whole(cast({b}, {a}.dtype)).mT)",
    "plus_zero(whole({a}).mT @ whole({a}))",
    "plus_zero(torch.nn.functional.linear(whole({a}), whole({b}), whole({b})[:, 0]))",
    # Eager's paths disagree on whether a NaN weight times padding is NaN.
    "plus_zero(torch.conv1d(whole({a})[:, None], whole({b}).nan_to_num()[:, None], padding=1))",
    "plus_zero(torch.nn.functional.max_pool1d({a}, 2, ceil_mode=True))",
)

# Values decide whether these raise.
CHECKED_OPS = (
    "{a}[indices({b}, {a}.shape[0])]",
    "{a}[..., indices({b}, {a}.shape[-1]) - 1]",
    "{a}[indices({b}, 3)]",
    "{a}.index_select({d}, indices({b}, {a}.shape[{d}]).flatten())",
    "{a}.gather({d}, indices({b}, {a}.shape[{d}]))",
    "{a}.scatter({d}, indices({b}, {a}.shape[{d}]), {k})",
    "plus_zero(whole({a}).scatter_add({d}, indices({b}, {a}.shape[{d}]), whole({a})))",
    "torch.nn.functional.embedding(indices({b}, {a}.shape[0]), {a})",
    "cast({a}, torch.int64) % cast({b}, torch.int64).clamp(min=0)",
)

APPROXIMATE_OPS = (
    *(f"{{a}}.{op}()" for op in ("exp", "log", "sqrt", "tanh", "sin", "erf", "log1p")),
    "plus_zero(whole({a}).mean({d}))",
)

WRITES = (
    "{a}.add_({b})",
    "{a}.mul_({b})",
    "{a}.sub_({s})",
    "{a}.mul_({s})",
    "{a}.add_({a}.flip({d}))",
    "{a}.neg_()",
    "{a}.zero_()",
    "{a}.fill_({k})",
    "{a}.copy_(cast({b}, {a}.dtype))",
    "{a}.masked_fill_({b} > 0, {k})",
    "{a}.view(-1)[::2].add_(1)",
    "{a}.select({d}, {k}).mul_(2)",
    "{a}[{k}:] = {k}",
    "{a}[..., :1] = cast({b}, {a}.dtype)[..., -1:]",
    "{a}[1:] = {a}[:-1].clone()",
    "{a}[{a} > 1] = 0",
    "{a}[indices({b}, {a}.shape[0])] = 1",
    "{a}.index_fill_({d}, indices({b}, {a}.shape[{d}]).flatten(), {k})",
    "{a}.diagonal().zero_()",
    "{a}.tril_()",
    "torch.add({b}, {c}, out={a})",
    "{a}.transpose_({d}, {e})",
    "{a}.unsqueeze_({d})",
)

CONDITIONS = (
    "({a} > 0).sum() > ({a} < 0).sum()",
    "({a} > {s}).any()",
    "{a}.flatten()[0].item() > 0",
    "{a}.shape[{d}] > 3",
    "{a}.shape[{d}] % 2",
    "{a}.shape == {b}.shape",
    "{a}.numel() == 0",
    "{a}.is_contiguous()",
    "{a} is {b}",
    "{s} > 1",
    "isinstance(n, int)",
    "box.flag",
    '"extra" in table',
)

READS = (
    "{a} * ({b} > 0).sum().item()",
    "{a} + {b}.flatten()[-1].item()",
    "{a}[: int(({b} > 0).sum())]",
    "{a} / len({b})",
)

EFFECTS = (
    "calls += 1",
    "box.count += 1",
    "box.count = {a}.shape[{d}]",
    "box.flag = not box.flag",
    "box.last = {a}",
    "box.weight = box.weight + ({a} > 0).sum()",
    "log.append({a})",
    "log.append(({s}, {a}.shape))",
    'table["seen"] = {a}.flatten()[0].item()',
    'table.pop("extra", None)',
)

# What a caller does between calls, after the text that shows the function to depend on it.
CHANGES = {
    "scale": ("scale = 3", "scale = 2.0", "scale = True", "scale += 1", "scale = -0.0"),
    "calls": ("calls = 0", "calls += 5"),
    "box.shift": ("Box.shift += 1", "box.shift = 0.25", "Box.shift = 1.0"),
    "box.count": ("box.count = 0", "box.count += 2"),
    "box.flag": ("box.flag = not box.flag",),
    "box.weight": ("box.weight.data.add_(1)", "box.weight = box.weight.double() * 2"),
    "table": ('table["gain"] *= 3', 'table["extra"] = 7', 'table.pop("extra", None)'),
    "log.append": ("log.clear()", "log.append(None)"),
    "layer(": (
        "layer.train(not layer.training)",
        "layer.bias.add_(1)",
        "layer.bias.data = layer.bias.double() + 1",
        "layer.register_forward_hook(lambda module, args, result: result * 2)",
    ),
}

MODE_CHANGES = ("torch.set_default_dtype(torch.float64)",)
