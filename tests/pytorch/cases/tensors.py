"""Views, joins, padding, indexing and scatters, at free sizes."""

import torch
from torch.nn import functional
from torch_case import Case, bools, floats, ints


def views() -> Case:
    def forward(x):
        batch, _, length = x.shape
        return (
            x.view(batch, 2, -1, length).transpose(1, 3).flatten(1, 2),
            x.unflatten(1, (3, -1)).movedim((0, 1), (3, 0)).reshape(-1, batch),
            x.unsqueeze(1).squeeze((1, 2)).mT,
            x[:, :1].expand(2, -1, 4, -1),
            x[:, 1:-1:2, -3:],
            x[-1, :, length - 2],
            x.narrow(2, -4, 3),
            x.diagonal(1, 1, 2),
            x.diagonal(-1, 2, 1),
            x.unfold(2, 3, 2),
            x.unfold(1, 2, 2),
            x.view(torch.int32),
            *x.split([1, 5], 1),
            *x.chunk(4, 1),
            *x.tensor_split([1, -1], 2),
            x.unbind(1)[4],
        )

    return Case(forward, [floats("batch", 6, "length")], sizes={"length": (9, 12)})


def copies() -> Case:
    def forward(x, counts):
        return (
            torch.cat([x, counts, torch.empty(0)], -1),
            torch.stack([x, x.flip(0, -1)], 2),
            x.repeat(2, 1, 1, 3),
            x.roll((1, -8), (0, 2)),
            x.roll(3),
            x.tril(-1),
            counts.triu(1),
            x.repeat_interleave(2, 1),
            functional.pixel_shuffle(x, 2),
            functional.pixel_unshuffle(functional.pixel_shuffle(x[None], 2) + 1, 2),
            functional.channel_shuffle(x, 2),
            functional.pad(x, (2, -1, 0, 1), value=1.5),
            *(functional.pad(x, (3, -2), mode) for mode in ("reflect", "replicate", "circular")),
            *torch.meshgrid(x[0, 0], x[:, 0, 0], indexing="xy"),
            torch.diag_embed(x[0], -1, 2, 0),
            x.rot90(1, (2, 0)),
        )

    inputs = [floats(8, 4, "length"), ints(8, 4, 3)]
    return Case(forward, inputs, sizes={"length": (7, 10)})


def indexing() -> Case:
    def forward(x, rows, columns):
        return (
            x[:, rows],
            x[:, rows, columns[:, None]],
            x[rows % 2, :, columns[:1]],
            x[x > 0],
            x[:, x[0, :, 0] > -1],
            *torch.where(x[0] > 0),
            x.index_select(2, columns.abs()),
            x.gather(1, (x > 0).long()[:, :2, 1:]),
            x.take(columns),
            x.masked_fill(x[0] > 0, float("-inf")),
            x.masked_scatter(x[0] > 0, x * 2),
            x.repeat_interleave(rows.abs()[:1], 2),
            functional.one_hot(rows.abs(), 5),
            functional.embedding(rows.abs() % 4, x[0]),
        )

    return Case(forward, [floats("batch", 4, "length"), ints("count", low=-4, high=4), ints(3, low=-4, high=4)])


def scatters() -> Case:
    def forward(x, places, mask):
        updates = x[:, :3] * 2
        distinct = torch.tensor([3, -4, 1])
        return (
            x.index_put((mask,), torch.tensor(2.0)),
            x.transpose(0, 1).index_put((distinct,), updates.transpose(0, 1)),
            x.index_put((places[:, 0, 0] % 2, places[:, 1, 0]), x[0, 0], accumulate=True),
            x.scatter(1, places, 1.5),
            x.scatter_add(1, places, x),
            x.scatter_reduce(1, places, x, "amax", include_self=False),
            x.scatter_reduce(1, places, x, "mean"),
            x.index_add(1, places[0, :, 0], updates, alpha=2),
            x.index_fill(1, distinct, 7),
            x.slice_scatter(x[:, 1::2] + 1, 1, 0, None, 2),
            x.select_scatter(x[..., 0], 2, -2),
            functional.embedding_bag(places[:, :, 0].flatten(), x[0], torch.tensor([0, 2, 2]), mode="max"),
        )

    return Case(forward, [floats("batch", 4, "length"), ints("batch", 3, 2, low=0, high=4), bools("batch", 4)])


def writes_through_views() -> Case:
    def forward(x, rows):
        y = x * 2
        earlier_view = y.transpose(0, 2)[1:]
        earlier_copy = y.clone()
        y[:, 0] += 1
        between = earlier_view * 1
        y[..., 1::2] = x[..., 1::2].cos()
        y.view(-1, x.shape[2])[2].mul_(3)
        y.chunk(2, 1)[1].masked_fill_(x[:, :2] > 0, 5)
        y[0].diagonal().zero_()
        y[:, rows, -1] = 4
        torch.add(x[1], 1, out=y[1])
        y.unsqueeze(0).squeeze_(0)[:, 3, :2].copy_(rows)
        return y, earlier_view, earlier_copy, between

    return Case(forward, [floats("batch", 4, "length"), ints(2, low=0, high=4)], sizes={"length": (7, 10)})


def views_that_may_be_copies() -> Case:
    """Each of these ops gives a view of one tensor and a copy of another, and only a view passes a change on."""

    def forward(x):
        changes = [
            lambda y: y.reshape(-1).add_(1),
            lambda y: y.transpose(0, 1).reshape(-1).add_(1),
            lambda y: y[:, :2].flatten(1).add_(1),
            lambda y: y[:, :2].flatten().add_(1),
            lambda y: y.mT.contiguous().add_(1),
            lambda y: y.to(torch.float32).add_(1),
            lambda y: y.to(torch.float32, copy=True).add_(1),
            lambda y: y.to(torch.int32).add_(1),
            lambda y: functional.dropout(y, training=False).relu_(),
            lambda y: y.detach()[0].neg_(),
        ]
        results = []
        for change in changes:
            y = x + 1
            results += [change(y), y]
        return results

    return Case(forward, [floats("batch", 4, "length")])


def write_through_overlapping_windows() -> Case:
    def forward(x):
        y = x + 1
        y.unfold(0, 3, 1)[0].add_(1)
        return y

    return Case(forward, [floats(6)], refused="may share memory through unfold")


def write_through_strides() -> Case:
    def forward(x):
        y = x + 1
        y.as_strided((2,), (3,)).add_(1)
        return y

    return Case(forward, [floats(6)], refused="may share memory through as_strided")


def buffer_written_through_a_view() -> Case:
    class Recent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("rows", torch.arange(12.0).view(3, 4))

        def forward(self, x):
            self.rows[1] = x
            return self.rows.sum(0)

    return Case(Recent(), [floats(4)])


def tiny_transformer() -> Case:
    """A step of Llama with a cache. It is exported at five tokens, and also run at one."""
    import transformers

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4, "num_key_value_heads": 2}
            config = transformers.LlamaConfig(vocab_size=10, num_hidden_layers=1, initializer_range=0.3, **sizes)
            self.model = transformers.LlamaForCausalLM(config).eval()

        def forward(self, tokens, keys, values):
            cache = transformers.DynamicCache([(keys, values)])
            return self.model(tokens, past_key_values=cache).logits, cache.layers[0].keys, cache.layers[0].values

    past = floats("batch", 2, "past", 4)
    return Case(Step(), [ints("batch", "length"), past, past], sizes={"length": (5, 1), "past": (3, 8)})
