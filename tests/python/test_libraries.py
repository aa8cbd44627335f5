"""The rules in flopwatch._libraries, on stand-ins for libraries that need a GPU.

A stand-in has its library's module and function names, and those of its parameters that matter, in
the library's order. It computes nothing. tests/libraries runs the packages that work on a CPU.
"""

import importlib
import inspect
import sys
from types import SimpleNamespace

import pytest
import torch
from flopwatch._entries import Op
from flopwatch._libraries import ENTRIES
from support import flops_of, leaf, profile

BF16, FP8, FP4 = torch.bfloat16, torch.float8_e4m3fn, torch.float4_e2m1fn_x2

# A string's `format` plays a pybind function: it is built in and takes any arguments.
STAND_INS = {
    "flash_attn.cute.interface": """
def _flash_attn_fwd(
    q, k, v, qv=None, cu_seqlens_q=None, cu_seqlens_k=None, seqused_q=None, seqused_k=None,
    max_seqlen_q=None, max_seqlen_k=None, min_seqlen_k=None, page_table=None, softmax_scale=None,
    causal=False, softcap=None, window_size_left=None, window_size_right=None, *, mask_mod=None,
    block_sparse_tensors=None, gather_kv_indices=None,
): pass
def _flash_attn_bwd(
    q, k, v, out, dout, lse, softmax_scale=None, causal=False, softcap=0.0, window_size_left=None,
    window_size_right=None, *, cu_seqlens_q=None, cu_seqlens_k=None, seqused_q=None,
    seqused_k=None, max_seqlen_q=None, max_seqlen_k=None, mask_mod=None, block_sparse_tensors=None,
): pass
""",
    "transformer_engine.pytorch.cpp_extensions.gemm": """
def general_gemm(A, B, out_dtype=None, *, layout="TN", ub=None): pass
def general_grouped_gemm(A, B, out, quantization_params, out_dtype, layout="TN"): pass
def general_grouped_gemm_for_grouped_tensor(A, B, out, *, layout="TN"): pass
""",
    "transformer_engine.pytorch.cpp_extensions.fused_attn": """
def fused_attn_fwd(
    is_training, max_seqlen_q, max_seqlen_kv, cu_seqlens_q, cu_seqlens_kv, q, k, v, *,
    qkv_layout="sbh3d", attn_mask_type="padding", window_size=(-1, -1), bottom_right_diagonal=None,
): pass
def fused_attn_bwd(
    max_seqlen_q, max_seqlen_kv, cu_seqlens_q, cu_seqlens_kv, q, k, v, *,
    qkv_layout="sbh3d", attn_mask_type="padding", window_size=(-1, -1), bottom_right_diagonal=None,
): pass
""",
    "transformer_engine.pytorch.cpp_extensions.__init__": """
from .fused_attn import *
from .gemm import *
""",
    "fused_weight_gradient_mlp_cuda": """
wgrad_gemm_accum_fp32 = "1".format
wgrad_gemm_accum_fp16 = "2".format
""",
    "sageattention.core": """
def sageattn(q, k, v, tensor_layout="HND", is_causal=False, **kwargs):
    sageattn_qk_int8_pv_fp8_cuda_sm90(q, k, v, tensor_layout=tensor_layout, is_causal=is_causal)
def sageattn_qk_int8_pv_fp16_triton(
    q, k, v, tensor_layout="HND", quantization_backend="triton", is_causal=False, **kwargs
): pass
def sageattn_qk_int8_pv_fp16_cuda(q, k, v, tensor_layout="HND", is_causal=False, **kwargs): pass
def sageattn_qk_int8_pv_fp8_cuda(q, k, v, tensor_layout="HND", is_causal=False, **kwargs): pass
def sageattn_qk_int8_pv_fp8_cuda_sm90(q, k, v, tensor_layout="HND", is_causal=False, **kwargs): pass
def sageattn_varlen(
    q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, is_causal=False, **kwargs
): pass
""",
    "sageattention.__init__": "from .core import *",
    "sageattn3.api": """
def sageattn3_blackwell(q, k, v, attn_mask=None, is_causal=False, **kwargs): pass
""",
    "deep_gemm._C": """
fp8_fp4_gemm_nt = fp8_gemm_nt = "3".format
bf16_gemm_tn = "4".format
m_grouped_fp8_gemm_nt_contiguous = "5".format
m_grouped_bf16_gemm_nt_masked = "6".format
k_grouped_bf16_gemm_tn_contiguous = "7".format
fp8_mqa_logits = "8".format
""",
    "deep_gemm.__init__": "from ._C import *",
    "grouped_gemm.backend": """
def gmm(a, b, batch_sizes, trans_a=False, trans_b=False, c=None): pass
""",
    "cut_cross_entropy.cce_lse_forward": """
def cce_lse_forward_kernel(e, c, bias=None, valids=None): pass
""",
    "cut_cross_entropy.cce_backward": """
def cce_backward_kernel(do, dlse, e, e_info, c, c_info, bias, bias_info, lse, valids): pass
""",
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Imports a stand-in. None outlives this file, because other packages look for these names."""
    folder = tmp_path_factory.mktemp("libraries")
    for name, source in STAND_INS.items():
        path = folder.joinpath(*name.split(".")).with_suffix(".py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    for package in folder.glob("*/**/"):
        (package / "__init__.py").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield importlib.import_module
    packages = {name.partition(".")[0] for name in STAND_INS}
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[name]


def empty(*shape, dtype=BF16):
    return torch.empty(shape, dtype=dtype)


def integers(*values):
    return torch.tensor(values, dtype=torch.int32)


def counted(module, name, *args, **kwargs):
    """The FLOPs of one call, with causal masks applied, and the dtype that prices them."""
    result = profile(lambda: getattr(module, name)(*args, **kwargs), causal="half")
    assert not result.uncounted

    # A report on a CPU does not show the dtype, so ask the rule.
    (entry,) = (entry for entry in ENTRIES if entry.function == name)
    if entry.parameters:
        work = entry.rule(dict(zip(entry.parameters, args, strict=False)))
    else:
        call = inspect.signature(getattr(module, name)).bind(*args, **kwargs)
        call.apply_defaults()
        work = entry.rule(call.arguments)
    priced = work.arguments.get("like", work.arguments.get("q")) if isinstance(work, Op) else work
    return sum(result.flops), priced.dtype


def assert_flagged(run, function):
    result = profile(run)
    (entry,) = result.uncounted
    assert function in entry
    assert result.summary["flops_source"] == "incomplete"


def through_function(forward, backward, x):
    """Runs two kernels as a library does: in a Function whose results no op has written."""

    class Kernels(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            forward()
            return torch.empty_like(x)

        @staticmethod
        def backward(ctx, gradient):
            backward()
            return torch.empty_like(gradient)

    return Kernels.apply(x)


# All attention below has 4 query heads, 2 key heads, keys of width 16 and values of width 8.
PER_PAIR = 2 * 4 * (16 + 8)


def heads(queries, keys):
    return empty(*queries, 4, 16), empty(*keys, 2, 16), empty(*keys, 2, 8)


@pytest.mark.parametrize(
    ("queries", "keys", "options", "pairs"),
    [
        ((3, 5), (3, 7), {}, 3 * 5 * 7),
        ((3, 5), (3, 7), {"causal": True}, 3 * (3 + 4 + 5 + 6 + 7)),
        ((1, 5), (1, 5), {"window_size_left": 1, "window_size_right": 0}, 1 + 2 + 2 + 2 + 2),
        ((2, 5), (2, 7), {"seqused_k": integers(2, 6)}, 5 * 2 + 5 * 6),
        (
            (9,),
            (12,),
            {"cu_seqlens_q": integers(0, 2, 9), "cu_seqlens_k": integers(0, 4, 12)},
            2 * 4 + 7 * 8,
        ),
    ],
)
def test_flash_attention_4(library, queries, keys, options, pairs):
    flash = library("flash_attn.cute.interface")
    q, k, v = heads(queries, keys)

    def run():
        return through_function(
            lambda: flash._flash_attn_fwd(q, k, v, **options),
            lambda: flash._flash_attn_bwd(q, k, v, None, None, None, **options),
            leaf(1),
        )

    assert flops_of(run, causal="half") == (pairs * PER_PAIR, 2 * pairs * PER_PAIR, 0)


@pytest.mark.parametrize("name", ["qv", "mask_mod", "block_sparse_tensors", "gather_kv_indices"])
def test_flash_attention_4_is_flagged_where_other_products_run(library, name):
    flash, operands = library("flash_attn.cute.interface"), heads((1, 5), (1, 5))
    assert_flagged(lambda: flash._flash_attn_fwd(*operands, **{name: empty(1)}), "_flash_attn_fwd")


@pytest.fixture
def engine(library):
    return library("transformer_engine.pytorch.cpp_extensions")


def float8_storage(*shape):
    """A quantised operand of TransformerEngine's, which is no tensor."""
    return SimpleNamespace(_fp8_dtype=0, size=lambda: torch.Size(shape), device="cpu")


def float4_columns(rows, columns):
    data = empty(columns, rows // 2, dtype=torch.uint8)
    return SimpleNamespace(_fp4_dtype=0, _rowwise_data=None, _columnwise_data=data)


@pytest.mark.parametrize(
    ("a", "b", "layout", "dtype"),
    [
        (empty(7, 5), empty(2, 3, 5), "TN", BF16),
        (empty(7, 5), empty(2, 3, 7), "NN", BF16),
        (empty(2, 3, 5), empty(2, 3, 7), "NT", BF16),
        (float8_storage(7, 5), float8_storage(6, 5), "TN", FP8),
        (float4_columns(6, 5), float4_columns(6, 7), "NT", FP4),
        (
            SimpleNamespace(rowwise_sub_storage=None, columnwise_sub_storage=float8_storage(7, 5)),
            SimpleNamespace(rowwise_sub_storage=float8_storage(6, 7), columnwise_sub_storage=None),
            "NN",
            FP8,
        ),
    ],
)
def test_transformer_engines_product(engine, a, b, layout, dtype):
    work = counted(engine, "general_gemm", a, b, torch.float32, layout=layout)
    assert work == (2 * 6 * 5 * 7, dtype)


def test_transformer_engines_product_is_flagged_if_it_may_gather_an_operand(engine):
    overlap = SimpleNamespace(with_cublasmp=lambda: True)
    a, b = empty(7, 5), empty(6, 5)
    assert_flagged(lambda: engine.general_gemm(a, b, ub=overlap), "general_gemm")


def test_transformer_engines_product_of_lists(engine):
    weights, tokens = [empty(7, 5)] * 3, [empty(2, 5), empty(0, 5), empty(9, 5)]
    work = counted(engine, "general_grouped_gemm", weights, tokens, None, None, None)
    assert work == (2 * 11 * 5 * 7, BF16)


def grouped(rows, width, first_dims=None, quantizer=None):
    return SimpleNamespace(
        logical_shape=(rows, width),
        num_tensors=2,
        first_dims=first_dims,
        quantizer=quantizer,
        fake_dtype=BF16,
    )


@pytest.mark.parametrize(
    ("a", "b", "layout", "rows", "dtype"),
    [
        ([empty(7, 5)] * 2, grouped(64, 5, integers(2, 9)), "TN", 11, BF16),
        (grouped(2 * 7, 5), grouped(64, 7), "NN", 64, BF16),
        (grouped(64, 5), grouped(64, 7, integers(2, 9), object()), "NT", 11, FP8),
        (
            grouped(2 * 7, 5),
            grouped(64, 5, integers(2, 9), type("NVFP4Quantizer", (), {})()),
            "TN",
            11,
            FP4,
        ),
    ],
)
def test_transformer_engines_product_of_grouped_tensors(engine, a, b, layout, rows, dtype):
    work = counted(engine, "general_grouped_gemm_for_grouped_tensor", a, b, None, layout=layout)
    assert work == (2 * rows * 5 * 7, dtype)


@pytest.mark.parametrize(
    ("layout", "queries", "keys", "mask", "window", "pairs"),
    [
        ("sbh3d", (5, 2), (5, 2), "no_mask", (-1, -1), 2 * 5 * 5),
        ("bshd_bshd_bshd", (2, 5), (2, 5), "causal", (-1, 0), 2 * (1 + 2 + 3 + 4 + 5)),
        ("bshd_sbhd_sbhd", (2, 5), (5, 2), "causal", (1, 0), 2 * (1 + 2 + 2 + 2 + 2)),
        ("sbhd_sb2hd", (5, 2), (5, 2), "padding", (-1, -1), 2 * 3 + 4 * 5),
        ("thd_thd_thd", (8,), (8,), "padding_causal_bottom_right", (-1, 0), 2 + 3 + 2 + 3 + 4 + 5),
        ("paged_kv_thd_bshd_bshd", (6,), (9, 16), "padding", (-1, -1), 2 * 3 + 4 * 5),
    ],
)
def test_transformer_engines_attention(engine, layout, queries, keys, mask, window, pairs):
    arguments = 5, 5, integers(0, 2, 6), integers(0, 3, 8), *heads(queries, keys)
    options = {"qkv_layout": layout, "attn_mask_type": mask, "window_size": window}

    def run():
        return through_function(
            lambda: engine.fused_attn_fwd(True, *arguments, **options),
            lambda: engine.fused_attn_bwd(*arguments, **options),
            leaf(1),
        )

    assert flops_of(run, causal="half") == (pairs * PER_PAIR, 2 * pairs * PER_PAIR, 0)


def test_transformer_engines_attention_in_float8(engine):
    q = float8_storage(5, 2, 4, 16)
    arguments = True, 5, 5, None, None, q, q, q
    work = counted(engine, "fused_attn_fwd", *arguments, attn_mask_type="no_mask")
    assert work == (2 * (2 * 4 * 5 * 5) * (16 + 16), FP8)


def test_transformer_engines_attention_is_flagged_if_its_mask_is_aligned_otherwise(engine):
    arguments = True, 5, 7, None, None, *heads((5, 2), (7, 2))
    assert_flagged(
        lambda: engine.fused_attn_fwd(*arguments, attn_mask_type="causal"), "fused_attn_fwd"
    )


@pytest.mark.parametrize("function", ["wgrad_gemm_accum_fp32", "wgrad_gemm_accum_fp16"])
def test_megatrons_fused_weight_gradient(library, function):
    fused = library("fused_weight_gradient_mlp_cuda")
    x, weight, gradient = empty(2, 3, 5), empty(7, 5), empty(2, 3, 7)
    arguments = x, gradient, empty(7, 5, dtype=torch.float32)
    assert counted(fused, function, *arguments) == (2 * 6 * 5 * 7, BF16)

    def backward():
        gradient @ weight
        getattr(fused, function)(*arguments)

    result = profile(lambda: through_function(lambda: x @ weight.T, backward, leaf(1)).backward())
    assert result.flops == (2 * 6 * 5 * 7, 4 * 6 * 5 * 7, 0)


@pytest.mark.parametrize(
    "function",
    [
        "sageattn",
        "sageattn_qk_int8_pv_fp16_triton",
        "sageattn_qk_int8_pv_fp16_cuda",
        "sageattn_qk_int8_pv_fp8_cuda",
        "sageattn_qk_int8_pv_fp8_cuda_sm90",
    ],
)
def test_sage_attention(library, function):
    sage, operands = library("sageattention"), heads((3, 5), (3, 5))
    heads_first = [operand.transpose(1, 2) for operand in operands]
    assert counted(sage, function, *heads_first) == (3 * 5 * 5 * PER_PAIR, BF16)
    causal = counted(sage, function, *operands, "NHD", is_causal=True)
    assert causal == (3 * (1 + 2 + 3 + 4 + 5) * PER_PAIR, BF16)


def test_sage_attention_of_packed_sequences(library):
    sage, starts = library("sageattention"), integers(0, 2, 9)
    work = counted(sage, "sageattn_varlen", *heads((9,), (9,)), starts, starts, 7, 7, True)
    assert work == ((2 * 3 // 2 + 7 * 8 // 2) * PER_PAIR, BF16)


def test_sage_attention_3(library):
    heads_first = [operand.transpose(1, 2) for operand in heads((3, 5), (3, 7))]
    work = counted(library("sageattn3.api"), "sageattn3_blackwell", *heads_first)
    assert work == (3 * 5 * 7 * PER_PAIR, BF16)


def scaled(*shape, dtype=FP8):
    return empty(*shape, dtype=dtype), empty(1, dtype=torch.float32)


# K is 16 and N is 7 throughout.
@pytest.mark.parametrize(
    ("function", "arguments", "rows", "dtype"),
    [
        ("fp8_gemm_nt", (scaled(6, 16), scaled(7, 16), empty(6, 7)), 6, FP8),
        ("bf16_gemm_tn", (empty(16, 6), empty(16, 7), empty(6, 7), None, "mn"), 6, BF16),
        ("fp8_fp4_gemm_nt", (scaled(6, 8, dtype=torch.int8), scaled(7, 16), empty(6, 7)), 6, FP8),
        (
            "fp8_fp4_gemm_nt",
            (scaled(6, 8, dtype=torch.int8), scaled(7, 8, dtype=torch.int8), empty(6, 7)),
            6,
            FP4,
        ),
        (
            "m_grouped_fp8_gemm_nt_contiguous",
            (scaled(6, 16), scaled(2, 7, 16), empty(6, 7), integers(0, -1, 1, 1, -1, -1)),
            3,
            FP8,
        ),
        (
            "m_grouped_fp8_gemm_nt_contiguous",
            (scaled(6, 16), scaled(2, 7, 16), empty(6, 7), integers(2, 5)),
            5,
            FP8,
        ),
        (
            "m_grouped_bf16_gemm_nt_masked",
            (empty(2, 6, 16), empty(2, 7, 16), empty(2, 6, 7), integers(1, 3), 2),
            4,
            BF16,
        ),
        (
            "k_grouped_bf16_gemm_tn_contiguous",
            (empty(6, 16), empty(6, 7), empty(2, 16, 7), [2, 4], integers(2, 4)),
            6,
            BF16,
        ),
        (
            "k_grouped_bf16_gemm_tn_contiguous",
            (empty(6, 16), empty(6, 7), empty(2, 16, 7), None, integers(2, 5)),
            5,
            BF16,
        ),
    ],
)
def test_deep_gemm(library, function, arguments, rows, dtype):
    assert counted(library("deep_gemm"), function, *arguments) == (2 * rows * 16 * 7, dtype)


def test_deep_gemms_other_kernels_are_flagged(library):
    deep_gemm = library("deep_gemm")
    assert_flagged(lambda: deep_gemm.fp8_mqa_logits(empty(1), empty(1)), "fp8_mqa_logits")


def test_grouped_gemm(library):
    backend, sizes = library("grouped_gemm.backend"), torch.tensor([2, 0, 9])
    x, weights, gradient = empty(11, 5), empty(3, 5, 7), empty(11, 7)

    def backward():
        backend.gmm(gradient, weights, sizes, trans_b=True)
        backend.gmm(x, gradient, sizes, trans_a=True)

    def run():
        return through_function(lambda: backend.gmm(x, weights, sizes), backward, leaf(1))

    assert flops_of(run) == (2 * 11 * 5 * 7, 4 * 11 * 5 * 7, 0)


@pytest.mark.parametrize(
    ("valids", "tokens", "trains_head"), [(None, 6, True), (integers(0, 1, 4), 3, False)]
)
def test_cut_cross_entropy(library, valids, tokens, trains_head):
    forward = library("cut_cross_entropy.cce_lse_forward")
    backward = library("cut_cross_entropy.cce_backward")
    e, e_info = empty(6, 5), SimpleNamespace(requires_grad=True)
    c, c_info = empty(99, 5), SimpleNamespace(requires_grad=trains_head)

    def run():
        return through_function(
            lambda: forward.cce_lse_forward_kernel(e, c, valids=valids),
            lambda: backward.cce_backward_kernel(
                None, None, e, e_info, c, c_info, None, None, None, valids
            ),
            leaf(1),
        )

    logits = 2 * tokens * 5 * 99
    assert flops_of(run) == (logits, (1 + trains_head) * logits, 0)
