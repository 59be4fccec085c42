"""One step of the paper's Algorithm 3 in PyTorch, in float64: JSON in, JSON out.

Weights come and go flat, in the order and layout of analysis/nn.
"""
import json
import sys

import torch
import torch.nn.functional as F

given = json.load(sys.stdin)
y = torch.tensor(given["Classes"])
weights, logits = (torch.tensor(given[name], dtype=torch.float64, requires_grad=True) for name in ("Weights", "Logits"))
x, *noises = (torch.tensor(v, dtype=torch.float64).view(len(y), -1) for v in [given["X"], *given["Noise"]])


def loss(noise):
    used = 0

    def take(*shape):
        nonlocal used
        first, used = used, used + torch.Size(shape).numel()
        return weights[first:used].view(shape)

    blend = logits.sigmoid()
    h = ((1 - blend) * x + blend * noise)[:, None]
    for filters in 16, 32, 64:
        h = F.conv1d(h, take(11, h.shape[1], filters).permute(2, 1, 0), padding=5)
        h = F.selu(F.batch_norm(h, None, None, take(filters), take(filters), training=True))
        h = F.avg_pool1d(h, 2) if filters < 64 else h.mean(2)
    for _ in range(2):
        h = F.selu(h @ take(64, 64) + take(64))
    h = h @ take(64, 256) + take(256)
    assert used == len(weights)
    return F.cross_entropy(h, y)


first = loss(noises[0])
weights.grad, = torch.autograd.grad(first, weights)
torch.optim.Adam([weights], lr=1e-3).step()
second = loss(noises[1])
logits.grad, = torch.autograd.grad(logits.sigmoid().mean() - second, logits)
torch.optim.Adam([logits], lr=1e-2, betas=(0.5, 0.0)).step()
json.dump({
    "Losses": [first.item(), second.item()], "Gradient": weights.grad.tolist(), "Weights": weights.tolist(),
    "Descent": logits.grad.tolist(), "Logits": logits.tolist(),
}, sys.stdout)
