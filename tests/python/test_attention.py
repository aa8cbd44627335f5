"""Attention in every back end: CUDA's ops on meta tensors, and other libraries' as stubs."""

import flopwatch
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import Net, Result, flops_of, leaf, meta, profile
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import flex_attention

aten = torch.ops.aten
B, H, L, S, E = 2, 4, 10, 14, 16
DENSE = 2 * B * H * L * S * (E + E)
small = st.integers(1, 4)


@given(
    small,
    small,
    small,
    st.integers(1, 9),
    st.integers(1, 9),
    small,
    small,
    st.booleans(),
    st.tuples(*[st.booleans()] * 3),
)
def test_sdpa_equals_the_products_written_out(
    batch, heads, group, queries, keys, width, value_width, fused, grads
):
    q = torch.randn(batch, heads * group, queries, width).requires_grad_(grads[0])
    k = torch.randn(batch, heads, keys, width).requires_grad_(grads[1])
    v = torch.randn(batch, heads, keys, value_width).requires_grad_(grads[2])
    scores, output = (2 * batch * heads * group * queries * keys * w for w in (width, value_width))
    backward = scores * (grads[0] + grads[1]) + output * ((grads[0] or grads[1]) + grads[2])

    def run():
        result = F.scaled_dot_product_attention(q, k, v, enable_gqa=True)
        if any(grads):
            result.sum().backward()

    with sdpa_kernel([SDPBackend.FLASH_ATTENTION] * fused + [SDPBackend.MATH]):
        result = profile(run)
    assert result.flops == (scores + output, backward, 0)
    assert result.summary["flops_by_kind"]["attention"] == scores + output + backward


def test_backward_is_only_what_autograd_grad_asks_for():
    q, k, v = leaf(B, H, L, E), leaf(B, H, S, E), leaf(B, H, S, E)
    counted = flops_of(
        lambda: torch.autograd.grad(F.scaled_dot_product_attention(q, k, v).sum(), v)
    )
    assert counted == (DENSE, DENSE // 2, 0)


@given(st.integers(1, 12), st.integers(1, 12))
def test_causal_half_counts_the_lower_triangle(queries, keys):
    def run():
        return F.scaled_dot_product_attention(
            leaf(1, 1, queries, E), leaf(1, 1, keys, E), leaf(1, 1, keys, E), is_causal=True
        )

    pairs = int(torch.ones(queries, keys).tril().sum())
    assert flops_of(run, causal="half") == (4 * E * pairs, 8 * E * pairs, 0)
    assert flops_of(run)[0] == 4 * E * queries * keys


CUDA_KERNELS = {
    "flash": (1, lambda *qkv: aten._scaled_dot_product_flash_attention(*qkv)),
    "efficient": (1, lambda *qkv: aten._scaled_dot_product_efficient_attention(*qkv, None, True)),
    "cudnn": (1, lambda *qkv: aten._scaled_dot_product_cudnn_attention(*qkv, None, True)),
    "inner flash": (
        2,
        lambda *qkv: aten._flash_attention_forward(*qkv, None, None, L, S, 0.0, False, False),
    ),
    "inner efficient": (
        2,
        lambda *qkv: aten._efficient_attention_forward(*qkv, None, None, None, L, S, 0.0, 0, True),
    ),
}


@pytest.mark.parametrize("name", CUDA_KERNELS)
def test_cuda_kernels(name):
    heads_axis, kernel = CUDA_KERNELS[name]
    qkv = [meta(B, H, n, E).transpose(1, heads_axis).requires_grad_() for n in (L, S, S)]
    assert flops_of(lambda: kernel(*qkv)[0]) == (DENSE, 2 * DENSE, 0)


def test_a_padded_width_does_not_raise_the_count():
    qkv = [meta(B, H, L, 24).requires_grad_() for _ in range(3)]
    flops = 2 * B * H * L * L * (20 + 20)
    assert flops_of(lambda: aten._scaled_dot_product_flash_attention(*qkv, scale=20**-0.5)[0]) == (
        flops,
        2 * flops,
        0,
    )


# The arguments of each library's ops, in their published order. "?" marks an optional tensor.
LIBRARY_OPS = {
    "flash_attn::_flash_attn_forward": """
        q k v dropout_p softmax_scale causal window_size_left window_size_right softcap
        alibi_slopes? return_softmax""",
    "flash_attn::_flash_attn_backward": """
        dout q k v out softmax_lse dq? dk? dv? dropout_p softmax_scale causal
        window_size_left window_size_right softcap alibi_slopes? deterministic rng_state?""",
    "flash_attn::_flash_attn_varlen_forward": """
        q k v cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k dropout_p softmax_scale
        causal window_size_left window_size_right softcap alibi_slopes? return_softmax
        block_table? leftpad_k? seqused_k? zero_tensors num_splits""",
    "flash_attn::_flash_attn_varlen_backward": """
        dout q k v out softmax_lse dq? dk? dv? cu_seqlens_q cu_seqlens_k max_seqlen_q
        max_seqlen_k dropout_p softmax_scale causal window_size_left window_size_right
        softcap alibi_slopes? deterministic rng_state? zero_tensors""",
    "flash_attn_3::_flash_attn_forward": """
        q k v k_new? v_new? qv? out_? cu_seqlens_q? cu_seqlens_k? cu_seqlens_k_new?
        seqused_q? seqused_k? max_seqlen_q max_seqlen_k page_table? kv_batch_idx?
        leftpad_k? rotary_cos? rotary_sin? seqlens_rotary? q_descale? k_descale?
        v_descale? softmax_scale causal window_size_left window_size_right attention_chunk
        softcap rotary_interleaved scheduler_metadata? num_splits pack_gqa sm_margin""",
    "flash_attn_3::_flash_attn_backward": """
        dout q k v out softmax_lse cu_seqlens_q? cu_seqlens_k? sequed_q? sequed_k?
        max_seqlen_q max_seqlen_k dq? dk? dv? softmax_scale is_causal window_size_left
        window_size_right softcap deterministic sm_margin""",
    "flash_attn_3::fwd": """
        q k v k_new? v_new? q_v? out? cu_seqlens_q? cu_seqlens_k? cu_seqlens_k_new?
        seqused_q? seqused_k? max_seqlen_q max_seqlen_k page_table? kv_batch_idx?
        leftpad_k? rotary_cos? rotary_sin? seqlens_rotary? q_descale? k_descale?
        v_descale? softmax_scale is_causal window_size_left window_size_right
        attention_chunk softcap is_rotary_interleaved scheduler_metadata? num_splits
        pack_gqa sm_margin""",
    "flash_attn_3::bwd": """
        dout q k v out softmax_lse dq? dk? dv? cu_seqlens_q? cu_seqlens_k? seqused_q?
        seqused_k? max_seqlen_q max_seqlen_k softmax_scale is_causal window_size_left
        window_size_right softcap deterministic sm_margin""",
    "xformers_flash::flash_fwd": """
        query key value cu_seqlens_q? cu_seqlens_k? seqused_k? max_seqlen_q max_seqlen_k p
        softmax_scale is_causal window_left window_right return_softmax block_tables?""",
    "xformers_flash::flash_bwd": """
        grads_share_storage grad query key value out lse cu_seqlens_q? cu_seqlens_k?
        max_seqlen_q max_seqlen_k p softmax_scale is_causal window_left window_right
        rng_state?""",
    "xformers_flash3::flash_fwd": """
        query key value cu_seqlens_q? cu_seqlens_k? seqused_k? leftpad_k? max_seqlen_q
        max_seqlen_k p softmax_scale is_causal descale_q? descale_k? descale_v?
        block_table? use_kvsplit window_left window_right""",
    "xformers_flash3::flash_bwd": """
        grads_share_storage dout query key value out softmax_lse cu_seqlens_q?
        cu_seqlens_k? max_seqlen_q max_seqlen_k softmax_scale is_causal window_left
        window_right""",
    "xformers::efficient_attention_forward_cutlass": """
        query key value bias? cu_seqlens_q? cu_seqlens_k? max_seqlen_q max_seqlen_k
        dropout_p custom_mask_type compute_log_sumexp scale seqlen_k? window_size""",
    "xformers::efficient_attention_backward_cutlass": """
        grad_out_ query key value bias? out cu_seqlens_q? cu_seqlens_k? max_seqlen_q
        max_seqlen_k logsumexp dropout_p philox_seed? philox_offset? custom_mask_type
        bias_requires_grad scale num_splits_key window_size""",
    "xformers::efficient_attention_forward_ck": """
        query key value attn_bias? seqstart_q? seqstart_k? max_seqlen_q dropout_p
        compute_logsumexp custom_mask_type scale seqlen_k? window_size block_tables?
        page_size""",
    "xformers::efficient_attention_backward_ck": """
        grad_out query key value attn_bias? seqstart_q? seqstart_k? max_seqlen_q
        max_seqlen_k seqlen_k? logsumexp output dropout_p rng_seed rng_offset
        custom_mask_type scale window_size""",
}
TENSORS = """q k v query key value dout grad grad_out grad_out_ out output lse softmax_lse
    logsumexp cu_seqlens_q cu_seqlens_k"""


def type_of(argument):
    if argument.endswith("?") or argument in TENSORS.split():
        return "Tensor?" if argument.endswith("?") else "Tensor"
    if argument in ("p", "dropout_p", "scale", "softmax_scale", "softcap"):
        return "float"
    is_integer = argument.startswith(
        ("max_", "window_", "num_", "rng_", "custom_", "page_", "sm_", "attention_")
    )
    return "SymInt" if is_integer else "bool"


@pytest.fixture
def library_op(define_op):
    """Gives a function that calls the op with those of its keyword arguments that the op has."""

    def make(full_name):
        namespace, name = full_name.split("::")
        types = {arg.rstrip("?"): type_of(arg) for arg in LIBRARY_OPS[full_name].split()}
        schema = f"{name}({', '.join(f'{kind} {arg}' for arg, kind in types.items())}) -> Tensor"
        op = define_op(schema, lambda *_: torch.zeros(1), namespace)

        def call(q, k, v, starts=(None, None), causal=False, window=(-1, -1), **more):
            defaults = {"Tensor": q, "Tensor?": None, "float": E**-0.5, "SymInt": 0, "bool": False}
            given = {
                "q": q,
                "query": q,
                "k": k,
                "key": k,
                "v": v,
                "value": v,
                "causal": causal,
                "is_causal": causal,
                "custom_mask_type": 2 * causal,
                "window_size": window[0] + 1,
            }
            for side, value in zip("qk", starts, strict=True):
                given[f"cu_seqlens_{side}"] = given[f"seqstart_{side}"] = value
            for side, value in zip(("left", "right"), window, strict=True):
                given[f"window_{side}"] = given[f"window_size_{side}"] = value
            given.update(more)
            return op(*(given.get(arg, defaults[kind]) for arg, kind in types.items()))

        return call

    return make


def starts(*values, device="cpu"):
    return torch.tensor(values, dtype=torch.int32, device=device)


def visible_pairs(queries, keys, left):
    """Causal from the bottom right, and `left` keys back."""
    return int(torch.ones(queries, keys).tril(keys - queries).triu(keys - queries - left).sum())


@pytest.mark.parametrize("name", LIBRARY_OPS)
def test_flash_attn_and_xformers(name, library_op):
    call = library_op(name)
    per_pair = 2 * H * (E + E) * (2 if "bwd" in name or "backward" in name else 1)

    def total(*args, mode="dense", **kwargs):
        return sum(flops_of(lambda: call(*args, **kwargs), causal=mode))

    masked = {"mode": "half", "causal": True, "window": (3, 0)}
    if "varlen" not in name:
        batched = torch.ones(B, L, H, E), torch.ones(B, S, 2, E), torch.ones(B, S, 2, E)
        assert total(*batched, causal=True) == per_pair * B * L * S
        assert total(*batched, **masked) == per_pair * B * visible_pairs(L, S, 3)
    if "seqlens_q" in LIBRARY_OPS[name] or "seqstart_q" in LIBRARY_OPS[name]:
        packed = torch.ones(10, H, E), torch.ones(14, 2, E), torch.ones(14, 2, E)
        if name.startswith("xformers::"):
            packed = [tensor[None] for tensor in packed]
        offsets = starts(0, 3, 10), starts(0, 5, 14)
        assert total(*packed, offsets) == per_pair * (3 * 5 + 7 * 9)
        assert total(*packed, offsets, **masked) == per_pair * (
            visible_pairs(3, 5, 3) + visible_pairs(7, 9, 3)
        )


def test_lengths_on_a_device_count_only_where_shapes_tell_them(library_op):
    call = library_op("flash_attn::_flash_attn_varlen_forward")
    offsets = [starts(0, 0, 0, device="meta")] * 2

    def run(longest_query):
        return lambda: call(
            meta(10, H, E),
            meta(14, H, E),
            meta(14, H, E),
            offsets,
            max_seqlen_q=longest_query,
            max_seqlen_k=9,
        )

    assert flops_of(run(5))[0] == 2 * H * 5 * 14 * (E + E)
    with pytest.warns(UserWarning, match="lengths are on the device"):
        result = profile(run(7))
    assert result.uncounted == {"flash_attn::_flash_attn_varlen_forward": 1}


@pytest.mark.filterwarnings("ignore:.*prototype")
def test_jagged_attention_counts_no_padding():
    x = torch.nested.nested_tensor(
        [torch.randn(n, H, E) for n in (3, 7)], layout=torch.jagged
    ).transpose(1, 2)
    assert flops_of(lambda: F.scaled_dot_product_attention(x, x, x))[0] == 2 * H * (
        3 * 3 + 7 * 7
    ) * (E + E)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention():
    model = Net(lambda _, *qkv: flex_attention(*qkv, enable_gqa=True))
    qkv = torch.randn(B, H, L, E), torch.randn(B, 2, S, E), torch.randn(B, 2, S, E)
    result = profile(lambda: model(*qkv), model)
    assert result["model"] == (DENSE, 0, 0)
    assert result.summary["flops_by_kind"]["attention"] == DENSE
    assert Result(flopwatch.count(model, qkv)).flops == (DENSE, 0, 0)


def test_flex_attention_backward():
    from torch._higher_order_ops.flex_attention import flex_attention as operator
    from torch.nn.attention.flex_attention import create_block_mask, noop_mask

    # The public function refuses to train on a CPU; the operator behind it does not.
    mask = create_block_mask(noop_mask, None, None, L, S, device="cpu").as_tuple()
    qkv = leaf(B, H, L, E), leaf(B, H, S, E), leaf(B, H, S, E)
    assert flops_of(lambda: operator(*qkv, lambda score, b, h, q, k: score, mask, 1.0, {})[0]) == (
        DENSE,
        2 * DENSE,
        0,
    )


@pytest.mark.filterwarnings("ignore:.*prototype")
@pytest.mark.parametrize("lengths", [(L, L), (L, 4)])
def test_fused_encoder_layers(lengths):
    encoder = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(E, H, 24, batch_first=True), 2
    ).eval()
    padding = torch.arange(L) >= torch.tensor(lengths)[:, None]
    with torch.no_grad():
        result = profile(
            lambda: encoder(torch.randn(B, L, E), src_key_padding_mask=padding), encoder
        )
    tokens = sum(lengths)
    attention = 2 * tokens * 4 * E * E + sum(2 * n * n * 2 * E for n in lengths)
    assert result["model.layers.1"][0] == attention + 2 * tokens * 2 * E * 24
    assert result["model.layers.1.self_attn"][0] == attention
    assert result["model.layers.1.linear2"][0] == 2 * tokens * E * 24
    assert result.modules["model.layers.1.linear2"]["attribution"] == "weights"


def test_fused_multi_head_attention():
    layer, x = nn.MultiheadAttention(E, H, batch_first=True).eval(), torch.randn(B, L, E)
    with torch.no_grad():
        result = profile(lambda: layer(x, x, x), layer)
    assert result.flops == (2 * B * L * (4 * E * E + 2 * L * E), 0, 0)
    assert result["model.out_proj"][0] == 2 * B * L * E * E
