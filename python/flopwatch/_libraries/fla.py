"""The recurrent kernels of flash-linear-attention.

They multiply a token at a time, with no `tl.dot`, and are flagged however they spell that.
The library's chunked kernels have a `tl.dot`, and need no entry.
"""

from .._entries import Entry
from .common import flag

# Each family's function that launches its forward kernel. One flag marks the whole step.
_LAUNCHERS = {
    "comba": "fused_recurrent_comba_fwd",
    "common": "fused_recurrent_fwd",
    "delta_rule": "fused_recurrent_delta_rule_fwd",
    "gated_delta_rule": "fused_recurrent_gated_delta_rule_fwd",
    "gated_oja_rule": "fused_recurrent_oja_fwd",
    "gated_oja_rule2": "fused_recurrent_oja2_fwd",
    "gdn2": "fused_recurrent_gdn2_fwd",
    "generalized_delta_rule.dplr": "fused_recurrent_dplr_delta_rule_fwd",
    "generalized_delta_rule.iplr": "fused_recurrent_iplr_delta_rule",
    "gka": "fused_recurrent_gka_fwd",
    "gsa": "fused_recurrent_gsa_fwd",
    "kda": "fused_recurrent_kda_fwd",
    "precond_gated_delta_rule": "fused_recurrent_precond_gated_delta_rule_fwd",
    "precond_kda": "fused_recurrent_precond_kda_fwd",
    "rwkv6": "fused_recurrent_rwkv6_fwd",
    "rwkv7": "fused_recurrent_rwkv7_fwd",
    "slstm": "fused_recurrent_slstm_fwd",
    "triadic_gdn": "fused_recurrent_triadic_gdn_fwd",
}

ENTRIES = tuple(
    Entry(f"fla.ops.{family}.fused_recurrent", function, flag)
    for family, function in _LAUNCHERS.items()
)
