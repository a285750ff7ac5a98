"""Modules of each kind that people write, with the shape of a row."""

import types

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune
from trained import Module


class AlwaysDropout(nn.Dropout):
    def forward(self, x):
        return F.dropout(x, self.p, True)


def perceptron():
    def forward(m, x):
        h = F.dropout(F.relu(m.a(x.view(len(x), -1))), 0.2, m.training)
        return m.c(m.drop(m.b(h)).relu_())

    return Module(
        forward, a=nn.Linear(3, 6), b=nn.Linear(6, 5), c=nn.Linear(5, 1), drop=AlwaysDropout(0.1)
    )


def residual():
    def forward(m, x):
        h = m.a(x)
        for activation in (F.gelu, nn.GELU("tanh"), F.silu, F.elu, F.selu, F.mish, F.hardswish):
            h += m.drop(activation(m.shared(m.norm(h))))
        h = m.prelu(F.leaky_relu(m.frozen(h), 0.2)) + F.softplus(h, 2) + F.relu6(h) + F.softsign(h)
        return m.out(torch.cat([h, x], 1)).squeeze()

    frozen = nn.Linear(4, 4).requires_grad_(False)
    parts = {"a": nn.Linear(3, 4), "shared": nn.Linear(4, 4), "out": nn.Linear(7, 1, bias=False)}
    return Module(
        forward,
        **parts,
        frozen=frozen,
        norm=nn.LayerNorm(4),
        drop=nn.Dropout(0.1),
        prelu=nn.PReLU(),
    )


def images():
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(4), nn.ReLU()),
        *(nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.Dropout2d(0.3)),
        *(nn.Conv2d(4, 6, (2, 3), (1, 2), 2, dilation=2, groups=2), nn.GroupNorm(2, 6), nn.Tanh()),
        *(nn.AvgPool2d(3, 1, 1, count_include_pad=False), nn.Dropout(0.1), nn.InstanceNorm2d(6)),
        *(nn.AdaptiveAvgPool2d((3, 2)), nn.Flatten(), nn.Linear(36, 3), nn.Softmax(1)),
    )


def signals():
    return nn.Sequential(
        *(nn.Conv1d(1, 4, 4, padding="same"), nn.Sigmoid(), nn.Dropout1d(0.2), nn.MaxPool1d(2)),
        *(nn.Conv1d(4, 3, 2), nn.AvgPool1d(2), nn.AdaptiveMaxPool1d(1), nn.Flatten()),
        *(nn.BatchNorm1d(3), nn.AlphaDropout(0.1), nn.Linear(3, 2), nn.Sigmoid()),
    )


def recurrent():
    def forward(m, x):
        outputs, (h, c) = m.lstm(x)
        _, last = m.gru(m.rnn(outputs.transpose(0, 1))[0])
        return m.out(m.drop(m.cell(last[-1], outputs[:, -1, :3]) + h[-2] * c[0]))

    lstm = nn.LSTM(2, 3, 2, batch_first=True, dropout=0.2, bidirectional=True)
    parts = {"rnn": nn.RNN(6, 4, bias=False), "gru": nn.GRU(4, 3), "cell": nn.GRUCell(3, 3)}
    return Module(forward, lstm=lstm, **parts, drop=nn.Dropout(), out=nn.Linear(3, 1))


def text():
    def forward(m, x):
        h = m.encoder(m.words(x) + m.places, src_key_padding_mask=x == 0)
        h = h + F.scaled_dot_product_attention(h, h, h, is_causal=True)
        return F.log_softmax(m.out(m.attention(h, h, h)[0].mean(1) + h.max(1).values), -1)

    return Module(
        forward,
        words=nn.Embedding(9, 4),
        places=nn.Parameter(torch.randn(5, 4)),
        encoder=nn.TransformerEncoderLayer(4, 2, 6, batch_first=True),
        attention=nn.MultiheadAttention(4, 2, 0.1, batch_first=True),
        out=nn.Linear(4, 3),
    )


def two_heads():
    def forward(m, x):
        h = m.body(x)
        return m.mean(h), F.softplus(m.scale(h)) + 1e-3

    body = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Dropout(0.1))
    return Module(forward, body=body, mean=nn.Linear(5, 1), scale=nn.Linear(5, 1))


def own_masks():
    """Written by hand, with other noise that must stay off."""

    def forward(m, x):
        x = x + torch.randn_like(x) if m.training else x
        h = m.a(x) * (torch.rand_like(m.a(x)) > 0.3).float() / 0.7
        h = m.noisy(h @ m.w) * torch.bernoulli(torch.full_like(h, 0.9))
        h[:, 0] = h[:, 1:].std(1)
        return m.b(h.masked_fill(torch.empty(h.shape, dtype=torch.bool).bernoulli_(0.2), 0))

    a, b = (
        parametrizations.weight_norm(nn.Linear(3, 4)),
        prune.l1_unstructured(nn.Linear(4, 1), "weight", 1),
    )
    return Module(forward, a=a, b=b, w=nn.Parameter(torch.randn(4, 4)), noisy=nn.RReLU())


def replaced():
    net = nn.Sequential(nn.Linear(3, 5), nn.ReLU(), last := nn.Linear(5, 1))
    last.forward = lambda x: nn.Linear.forward(last, F.dropout(x, 0.25))
    net[0].forward = types.MethodType(
        lambda self, x: F.linear(2 * x, self.weight, self.bias), net[0]
    )
    return net


def squeezed():
    """It fails on a single row."""
    return Module(
        lambda m, x: m.b(F.dropout(m.a(x).squeeze().sin().transpose(0, 1).T)),
        a=nn.Linear(3, 4),
        b=nn.Linear(4, 1),
    )


def several_inputs():
    def forward(m, x):
        return m.out(F.dropout(torch.cat([x[:, :2], m.sites(x[:, 2].long())], 1), 0.1))

    return Module(forward, sites=nn.Embedding(9, 2), out=nn.Linear(4, 1))


def decoder():
    return nn.Sequential(
        *(nn.ConvTranspose2d(2, 4, (2, 3), 2, (0, 1), (1, 0), groups=2), nn.Dropout2d(0.2)),
        *(nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True), nn.Tanh()),
        *(nn.Flatten(2), nn.ConvTranspose1d(4, 1, 2, padding=3, dilation=2), nn.Flatten()),
        nn.Linear(96, 1),
    )


def volumes():
    """With a choice made by logic, and a second head whose dropout does not matter."""

    def forward(m, x):
        h = m.body(torch.nan_to_num(x) * ((x > -1) & (x < 1) | (x > 2)))
        unused = F.dropout(h, 0.3)
        return m.out(F.dropout(h, 0.3)), unused

    body = nn.Sequential(
        *(nn.Conv3d(1, 2, 2), nn.MaxPool3d((1, 2, 3), 1, (0, 1, 1)), nn.AvgPool3d(2, 1, 1)),
        *(nn.AdaptiveAvgPool3d((2, 3, 2)), nn.AdaptiveMaxPool3d((1, 3, 2)), nn.Flatten()),
    )
    return Module(forward, body=body, out=nn.Linear(12, 1))


SHAPES = {
    perceptron: (3,),
    residual: (3,),
    images: (2, 7, 8),
    signals: (1, 12),
    recurrent: (4, 2),
    text: (5,),
    two_heads: (3,),
    own_masks: (3,),
    replaced: (3,),
    squeezed: (3,),
    several_inputs: (3,),
    decoder: (2, 2, 3),
}


def made(kind, rows=6):
    """The module, in eval mode with statistics that are not the first, and rows for it."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        net, x = kind(), torch.randn(rows, *SHAPES[kind])
        if kind is text:
            x = torch.randint(1, 9, x.shape) * (torch.arange(5) < 4)
        if kind is several_inputs:
            x[:, 2] = torch.randint(9, (rows,))
        net(x)
    return net.eval(), x


def targets(kind, rows=6):
    if kind in (images, text):
        return np.arange(rows) % 3
    return np.eye(rows)[:, :2] if kind is signals else np.random.default_rng(0).normal(size=rows)
