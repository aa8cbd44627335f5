"""A video trainer as people write them, which knows nothing of flopwatch.

    flopwatch run --log-every 10 examples/wrapped_trainer.py

One module wraps three models: a frozen text encoder, a frozen VAE that runs through `encode`, and a
transformer whose pieces a plain function calls. Every tenth step it samples and saves.
"""

import io

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

WIDTH = 128


def stack(depth: int) -> nn.ModuleList:
    return nn.ModuleList(
        nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True)
        for _ in range(depth)
    )


class TextEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.layers = nn.Embedding(100, WIDTH), stack(2)

    def forward(self, words: Tensor) -> Tensor:
        text: Tensor = self.embed(words)
        for layer in self.layers:
            text = layer(text)
        return text


class Vae(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = [nn.Conv3d(c, WIDTH, 3, stride=(1, 2, 2), padding=1) for c in (3, WIDTH, WIDTH)]
        self.stages = nn.Sequential(*(nn.Sequential(layer, nn.SiLU()) for layer in layers))

    def encode(self, videos: Tensor) -> Tensor:
        latents: Tensor = self.stages(videos)
        return latents.flatten(2).transpose(1, 2)


class Dit(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks, self.head = stack(4), nn.Linear(WIDTH, WIDTH)


def denoise(dit: Dit, latents: Tensor, text: Tensor) -> Tensor:
    tokens = torch.cat([latents, text], dim=1)
    for block in dit.blocks:
        tokens = block(tokens)
    noise: Tensor = dit.head(tokens[:, : latents.shape[1]])
    return noise


class Training(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.text_encoder = TextEncoder().requires_grad_(False)
        self.vae = Vae().requires_grad_(False)
        self.dit = Dit()

    def forward(self, videos: Tensor, words: Tensor) -> Tensor:
        text, latents = self.text_encoder(words), self.vae.encode(videos)
        noise = torch.randn_like(latents)
        return nn.functional.mse_loss(denoise(self.dit, latents + noise, text), noise)

    @torch.no_grad()
    def sample(self, words: Tensor) -> Tensor:
        text, latents = self.text_encoder(words), torch.randn(len(words), 64, WIDTH)
        for _ in range(20):
            latents = latents - denoise(self.dit, latents, text) / 20
        return latents


def main() -> None:
    model = Training()
    optimizer = torch.optim.AdamW(model.dit.parameters(), lr=1e-4)
    data = TensorDataset(torch.randn(60, 3, 4, 32, 32), torch.randint(100, (60, 16)))
    for step, (videos, words) in enumerate(DataLoader(data, batch_size=2), start=1):
        model(videos, words).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 10 == 0:
            model.eval().sample(words)
            model.train()
            torch.save(model.dit.state_dict(), io.BytesIO())


if __name__ == "__main__":
    main()
