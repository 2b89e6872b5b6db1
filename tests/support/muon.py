import torch

from numscope.training.optimizers import Muon


def distance_from_torchs_muon(device, dtype):
    """The largest relative difference between the two optimizers' movements over five steps."""
    torch.manual_seed(0)
    start = [torch.randn(shape, device=device) for shape in [(32, 64), (32, 64), (96, 32), (4, 64)]]
    ours, theirs = ([torch.nn.Parameter(W.clone()) for W in start] for _ in range(2))
    settings = {"lr": 0.02, "momentum": 0.9, "weight_decay": 0.1}
    optimizers = (
        Muon(ours, dtype=dtype, **settings),
        torch.optim.Muon(theirs, adjust_lr_fn="match_rms_adamw", **settings),
    )
    for _ in range(5):
        for scale, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            a.grad = torch.randn_like(a) * 10**scale
            b.grad = a.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    return max((a - b).norm() / (b - W).norm() for a, b, W in zip(ours, theirs, start, strict=True))
