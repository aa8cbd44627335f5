"""Makes a small model, and a batch for it, from each architecture that transformers ships.

The recipe is the same for all of them, so some come out unable to run.
"""

import inspect
from typing import Any

import torch
import transformers
from torch import nn
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

BATCH, TOKENS, WIDTH, HEADS, LAYERS = 2, 16, 64, 4, 2
MAX_ELEMENTS = 30_000_000

# The largest value of each setting, under the names that the configurations give it.
LIMITS = {
    WIDTH: "hidden_size d_model n_embd dim embed_dim embedding_size emb_dim hidden_dim d_embed "
    "intermediate_size d_ff ffn_dim n_inner d_inner encoder_ffn_dim decoder_ffn_dim dff "
    "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size "
    "ffn_hidden_size expert_ffn_hidden_size intermediate_size_mlp projection_dim mlp_dim "
    "word_embed_proj_dim pooler_hidden_size lru_width attention_hidden_size image_size",
    HEADS: "num_attention_heads num_key_value_heads n_head n_heads num_heads attention_heads "
    "encoder_attention_heads decoder_attention_heads num_experts num_local_experts "
    "n_routed_experts moe_num_experts linear_num_key_heads linear_num_value_heads",
    WIDTH // HEADS: "head_dim d_kv d_head rotary_dim kv_channels kv_lora_rank q_lora_rank "
    "qk_rope_head_dim linear_key_head_dim linear_value_head_dim chunk_size mamba_chunk_size "
    "mamba_d_state",
    LAYERS: "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers depth "
    "num_encoder_layers num_decoder_layers num_experts_per_tok moe_topk moe_k",
    1: "n_group topk_group first_k_dense_replace attn_layer_offset",
    512: "vocab_size vocab_size_per_layer_input",
    # A real step with a layer drop has no one count to agree with.
    0: "layerdrop encoder_layerdrop decoder_layerdrop speech_encoder_layerdrop",
}
LIMIT_OF = {name: limit for limit, names in LIMITS.items() for name in names.split()}


def architectures() -> list[str]:
    return sorted(MODEL_MAPPING_NAMES)


def _shrink(config: Any) -> None:
    layers = getattr(config, "num_hidden_layers", None)
    for name, value in list(vars(config).items()):
        if isinstance(value, transformers.PreTrainedConfig):
            _shrink(value)
        elif name == "embed_dim" and isinstance(getattr(config, "num_heads", 0), (list, tuple)):
            continue  # Each stage has its own number of heads, which must divide its width.
        elif name == "head_dim" and value is None:
            config.head_dim = WIDTH // HEADS
        elif name in LIMIT_OF and isinstance(value, (int, float)):
            setattr(config, name, min(value, type(value)(LIMIT_OF[name])))
        elif name.endswith("_token_id") and isinstance(value, int) and value >= 512:
            setattr(config, name, 1)
        elif name == "depths":
            setattr(config, name, [min(depth, LAYERS) for depth in value])
        elif name.endswith("_types") and isinstance(value, list) and len(value) == layers:
            # The first and the last layer are often of different kinds.
            setattr(config, name, [value[0], value[-1]])
    if "qk_head_dim" in vars(config):
        config.qk_head_dim = config.qk_nope_head_dim + config.qk_rope_head_dim
    if isinstance(rope := getattr(config, "rope_parameters", None), dict) and "rope_type" in rope:
        # Models with three rotary axes share out half of each head's rotary width among them.
        half = int(WIDTH // HEADS * rope.get("partial_rotary_factor", 1)) // 2
        rope["mrope_section"] = [half // 2, half // 4, half // 4]


def _images(config: Any) -> torch.Tensor:
    config = getattr(config, "vision_config", None) or config
    size = getattr(config, "image_size", None) or WIDTH
    sides = (size, size) if isinstance(size, int) else size
    frames = (config.num_frames,) if hasattr(config, "num_frames") else ()
    return torch.randn(BATCH, *frames, getattr(config, "num_channels", 3), *sides)


def _batch(model: Any) -> dict[str, torch.Tensor]:
    config, accepted = model.config, inspect.signature(model.forward).parameters
    batch = {}
    if "input_values" in accepted:
        batch["input_values"] = torch.randn(BATCH, 4000)
    elif model.main_input_name == "input_features":
        frames = 2 * getattr(config, "max_source_positions", 32)
        batch["input_features"] = torch.randn(BATCH, getattr(config, "num_mel_bins", 80), frames)
    elif "input_ids" in accepted:
        batch["input_ids"] = torch.randint(3, 20, (BATCH, TOKENS))
        if "attention_mask" in accepted:
            batch["attention_mask"] = torch.ones(BATCH, TOKENS, dtype=torch.long)
    if "decoder_input_ids" in accepted:
        batch["decoder_input_ids"] = torch.randint(3, 20, (BATCH, TOKENS))
    # A language model that also takes images wants tokens that mark their places.
    if "pixel_values" in accepted and (
        "input_ids" not in batch
        or "return_loss" in accepted
        or accepted["pixel_values"].default is inspect.Parameter.empty
    ):
        batch["pixel_values"] = _images(config)
    return batch


def build(architecture: str) -> tuple[nn.Module, dict[str, torch.Tensor]]:
    """The model, in training mode, and its keyword arguments."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture)
    _shrink(config)
    with torch.device("meta"):
        outline = transformers.AutoModel.from_config(config)
    if sum(each.numel() for each in (*outline.parameters(), *outline.buffers())) > MAX_ELEMENTS:
        raise ValueError("it is still too large")
    model = transformers.AutoModel.from_config(config)
    return model.train(), _batch(model)
