"""Trains LoRA adapters on a small diffusers Wan, beside a frozen text encoder and VAE.

    pip install diffusers peft transformers
    python examples/wan_lora.py [OUTPUT_FOLDER]

The rule of thumb, 3 x forward, assumes that backward computes two gradients for every product. Here
the encoders have no backward at all, and the transformer's frozen weights need no gradient of their
own. So `tflops_3x` is far above `tflops_model`, which counts the work that was really done.
"""

import sys

import flopwatch
import torch
from diffusers import AutoencoderKLWan, WanTransformer3DModel
from peft import LoraConfig
from transformers import UMT5Config, UMT5EncoderModel


def main(output: str | None) -> None:
    # Random weights: the work depends on shapes alone.
    text_encoder = UMT5EncoderModel(
        UMT5Config(vocab_size=1000, d_model=64, d_kv=16, d_ff=256, num_layers=2, num_heads=4)
    )
    vae = AutoencoderKLWan(base_dim=4, num_res_blocks=1)
    dit = WanTransformer3DModel(
        num_attention_heads=4, attention_head_dim=64, text_dim=64, ffn_dim=1024, num_layers=4
    )
    models = {"text_encoder": text_encoder, "vae": vae, "dit": dit}
    for model in models.values():
        model.requires_grad_(False)
    dit.add_adapter(LoraConfig(r=8, target_modules=["to_q", "to_k", "to_v", "to_out.0"]))
    optimizer = torch.optim.AdamW([p for p in dit.parameters() if p.requires_grad], lr=1e-3)
    video, words = torch.randn(1, 3, 5, 128, 128), torch.randint(1000, (1, 32))

    with flopwatch.Profiler(
        models, output=output, log_every=1, blocks="WanTransformerBlock"
    ) as profiler:
        for _ in range(4):
            with profiler.step() as step:
                with torch.no_grad():
                    text = text_encoder(words).last_hidden_state
                    latent = vae.encode(video).latent_dist.sample()
                time, velocity = torch.rand(1), torch.randn_like(latent) - latent
                predicted = dit(latent + time * velocity, 1000 * time, text).sample
                loss = torch.nn.functional.mse_loss(predicted, velocity)
                loss.backward()
                with flopwatch.scope("optimizer"):
                    optimizer.step()
                    optimizer.zero_grad()
                step.log(loss=loss)
    print(profiler.report())

    print("\nBackward as a multiple of forward, where 3 x forward assumes 2:")
    for module in profiler.report().to_dict()["modules"]:
        if module["path"] in models:
            print(
                f"  {module['path']:<13} {module['backward_flops'] / module['forward_flops']:.2f}"
            )


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else None)
