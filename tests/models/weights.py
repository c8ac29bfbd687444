import torch


def shake(network, spread):
    """Add seeded noise to every weight, since a few updates leave many too near zero to show in a clip."""
    generator = torch.Generator().manual_seed(0)
    for weight in network.parameters():
        weight.data += spread * torch.randn(weight.shape, generator=generator)
