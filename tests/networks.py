import torch


def take_step(model, forward):
    """One optimiser step must give finite gradients to the whole network, and change it."""
    weights = list(model.parameters())
    before = [weight.detach().clone() for weight in weights]
    optimiser = torch.optim.SGD(weights, 0.01)
    (forward(model) - 1).square().mean().backward()
    optimiser.step()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in weights)
    assert any(not torch.equal(old, new) for old, new in zip(before, weights, strict=True))
