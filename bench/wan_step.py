"""The step that the Python benchmarks run: forward and backward of a small diffusers Wan."""

from collections.abc import Callable

import torch

Step = Callable[[], torch.Tensor]


def build_wan(heads: int, blocks: int) -> torch.nn.Module:
    """Each head has a width of 32."""
    from diffusers import WanTransformer3DModel  # It starts CUDA, so not before a fork.

    torch.manual_seed(0)
    model: torch.nn.Module = WanTransformer3DModel(
        num_attention_heads=heads,
        attention_head_dim=32,
        text_dim=64,
        freq_dim=32,
        ffn_dim=128 * heads,
        num_layers=blocks,
    )
    return model


def step_of(
    model: Callable[..., tuple[torch.Tensor]], latent: tuple[int, int, int], device: str = "cpu"
) -> Step:
    torch.manual_seed(0)
    on_host = torch.randn(1, 16, *latent), torch.tensor([500.0]), torch.randn(1, 32, 64)
    inputs = [each.to(device) for each in on_host]

    def step() -> torch.Tensor:
        loss = model(*inputs, return_dict=False)[0].square().mean()
        loss.backward()
        return loss

    return step
