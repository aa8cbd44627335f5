"""Matrix products, convolutions and recurrent layers, with counts worked out by hand."""

import itertools
import math
import re

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st
from support import flops_of, leaf, meta, profile
from torch import nn

aten = torch.ops.aten
ones = torch.ones
M, K, N, B = 3, 5, 7, 4
ONE = 2 * M * K * N
a, b, batch_a, batch_b = ones(M, K), ones(K, N), ones(B, M, K), ones(B, K, N)


def fp8(*shape):
    return meta(*shape, dtype=torch.float8_e4m3fn)


def int8(*shape):
    return ones(shape, dtype=torch.int8)


def int4_linear():
    packed = aten._convert_weight_to_int4pack_for_cpu(ones(48, 64, dtype=torch.int32), 2)
    return aten._weight_int4pack_mm_for_cpu(
        ones(M, 64).bfloat16(), packed, 32, ones(2, 48, 2).bfloat16()
    )


def nested(*shapes, layout=torch.strided):
    return torch.nested.nested_tensor([ones(shape) for shape in shapes], layout=layout)


def ends(*values):
    return torch.tensor(values, dtype=torch.int32)


FORWARD = {
    "dot": (lambda: a[0] @ a[1], 2 * K),
    "vdot": (lambda: torch.vdot(a[0], a[1]), 2 * K),
    "dot.out": (lambda: torch.dot(a[0], a[1], out=ones(())), 2 * K),
    "mv": (lambda: a @ a[0], 2 * M * K),
    "mv.out": (lambda: torch.mv(a, a[0], out=ones(M)), 2 * M * K),
    "vector times matrix": (lambda: a[0] @ b, 2 * K * N),
    "addmv": (lambda: torch.addmv(ones(M), a, a[0]), 2 * M * K),
    "addmv_": (lambda: ones(M).addmv_(a, a[0]), 2 * M * K),
    "addr": (lambda: torch.addr(a, ones(M), ones(K)), 2 * M * K),
    "mm.out": (lambda: torch.mm(a, b, out=ones(M, N)), ONE),
    "addmm_": (lambda: ones(M, N).addmm_(a, b), ONE),
    "addmm.out": (lambda: torch.addmm(ones(N), a, b, out=ones(M, N)), ONE),
    "addmm with activation": (lambda: torch._addmm_activation(ones(N), a, b), ONE),
    "linear.out": (lambda: aten.linear.out(a, b.T, out=ones(M, N)), ONE),
    "bmm.out": (lambda: torch.bmm(batch_a, batch_b, out=ones(B, M, N)), B * ONE),
    "large bmm": (
        lambda: ones(B, 70, 80)[:, ::2] @ ones(B, 80, 90)[..., ::3],
        2 * B * 35 * 80 * 30,
    ),
    "baddbmm_": (lambda: ones(B, M, N).baddbmm_(batch_a, batch_b), B * ONE),
    "addbmm": (lambda: torch.addbmm(ones(M, N), batch_a, batch_b), B * ONE),
    "addbmm_": (lambda: ones(M, N).addbmm_(batch_a, batch_b), B * ONE),
    "einsum": (lambda: torch.einsum("bmk,bkn->mn", batch_a, batch_b), B * ONE),
    "tensordot": (lambda: torch.tensordot(batch_a, b, 1), B * ONE),
    "bilinear": (
        lambda: F.bilinear(ones(B, M), ones(B, K), ones(N, M, K)),
        B * ONE + 2 * B * N * K,
    ),
    "oneDNN linear": (lambda: F.linear(a.to_mkldnn(), ones(N, K).to_mkldnn()), ONE),
    "int8": (lambda: torch._int_mm(int8(32, 8), int8(8, 16)), 2 * 32 * 8 * 16),
    "fp8": (
        lambda: torch._scaled_mm(fp8(16, 32), fp8(48, 32).T, *[meta(dtype=torch.float32)] * 2),
        2 * 16 * 32 * 48,
    ),
    "int8 weights": (
        lambda: aten._weight_int8pack_mm(ones(M, 32), int8(48, 32), ones(48)),
        2 * M * 32 * 48,
    ),
    "int4 weights": (int4_linear, 2 * M * 64 * 48),
    "nested bmm": (
        lambda: nested((2, K), (6, K)).bmm(nested((K, 3), (K, N))),
        2 * K * (2 * 3 + 6 * N),
    ),
    "nested matmul": (
        lambda: nested((B, 2, K), (B, 6, K)) @ nested((B, K, 3), (B, K, N)),
        2 * B * K * (2 * 3 + 6 * N),
    ),
    "nested linear": (lambda: F.linear(nested((2, K), (6, K)), ones(N, K), ones(N)), 2 * 8 * K * N),
    "jagged linear": (
        lambda: F.linear(nested((2, K), (6, K), layout=torch.jagged), b.T),
        2 * 8 * K * N,
    ),
    "conv_tbc": (
        lambda: torch.conv_tbc(ones(9, B, K), ones(3, K, N), ones(N), 2),
        2 * 11 * B * 3 * K * N,
    ),
    "unbatched conv": (lambda: F.conv1d(ones(K, 9), ones(N, K, 3)), 2 * 7 * 3 * K * N),
    "same padding": (
        lambda: F.conv1d(ones(1, K, 9), ones(N, K, 4), padding="same"),
        2 * 9 * 4 * K * N,
    ),
    "a back end's conv": (
        lambda: aten.mkldnn_convolution(
            ones(1, K, 6, 6), ones(N, K, 3, 3), None, [1, 1], [2, 2], [1, 1], 1
        ),
        2 * 9 * 9 * K * N,
    ),
}


@pytest.mark.filterwarnings("ignore:.*(prototype|padding='same')")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", FORWARD)
def test_forward(name, mode):
    run, flops = FORWARD[name]
    with mode():
        assert flops_of(run) == (flops, 0, 0)


@pytest.mark.parametrize(
    ("left", "right", "offsets", "multiply_adds"),
    [
        ((32, 16), (3, 16, 8), (8, 8, 32), 32 * 16 * 8),
        ((32, 16), (3, 16, 8), (8, 16, 24), 24 * 16 * 8),  # The last rows are padding.
        ((16, 32), (32, 8), (8, 32), 16 * 32 * 8),
        ((2, 16, 8), (8, 24), (8, 24), 16 * 8 * 24),
        ((2, 16, 8), (2, 8, 24), None, 2 * 16 * 8 * 24),
    ],
)
def test_grouped_products(left, right, offsets, multiply_adds):
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key("aten::_grouped_mm", "CPU"):
        pytest.skip("this torch has grouped products on CUDA only")

    def run():
        output = torch._grouped_mm(leaf(left), leaf(right), offsets and ends(*offsets))
        output.backward(torch.ones_like(output))

    assert flops_of(run) == (2 * multiply_adds, 4 * multiply_adds, 0)


def test_bilinear_backward():
    # Each gradient goes through the whole weight, and those of the inputs contract once more.
    backward = 3 * B * ONE + 2 * B * M * K + 2 * B * N * K
    assert flops_of(lambda: F.bilinear(leaf(B, M), leaf(B, K), leaf(N, M, K)))[1] == backward


@pytest.mark.filterwarnings("ignore")
def test_dynamically_quantised_linear():
    layer = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(K, N)))
    assert profile(lambda: layer(batch_a), {"m": layer})["m.0"] == (B * ONE, 0, 0)


def test_jagged_backward():
    x = nested((2, K), (6, K), layout=torch.jagged).requires_grad_()
    assert flops_of(lambda: F.linear(x, leaf(N, K)).values()) == (2 * 8 * K * N, 4 * 8 * K * N, 0)


def test_a_sparse_product_is_uncounted_and_not_dense():
    with pytest.warns(UserWarning, match="sparse"):
        result = profile(lambda: torch.mm(torch.eye(K).to_sparse(), b))
    assert result.flops == (0, 0, 0)
    assert result.uncounted == {"aten::mm": 1}


def test_a_watched_op_is_reported_only_if_nothing_is_counted_in_it():
    assert profile(lambda: torch.cdist(a, a, p=3)).uncounted == {"aten::_cdist_forward": 1}
    # Two more columns carry the squared norms.
    assert flops_of(lambda: torch.cdist(a, a, compute_mode="use_mm_for_euclid_dist"))[
        0
    ] == 2 * M * M * (K + 2)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    ("layer", "weights"),
    [
        (lambda: nn.LSTM(K, N), 4 * N * (K + N)),
        (lambda: nn.LSTM(K, N, 2, bias=False, bidirectional=True), 2 * 4 * N * (K + N + 2 * N + N)),
        (lambda: nn.LSTM(K, N, proj_size=2), 4 * N * (K + 2) + N * 2),
        (lambda: nn.GRU(K, N), 3 * N * (K + N)),
    ],
)
def test_recurrent_layers(layer, weights, fused, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", fused)
    rnn = layer()
    stacks = rnn.num_layers * (1 + rnn.bidirectional)
    hidden = leaf(stacks, B, rnn.proj_size or N)
    state = (hidden, leaf(stacks, B, N)) if isinstance(rnn, nn.LSTM) else hidden
    flops = 2 * M * B * weights
    assert flops_of(lambda: rnn(leaf(M, B, K), state)[0]) == (flops, 2 * flops, 0)


@pytest.mark.parametrize("weights_train", [True, False])
@pytest.mark.parametrize(("mode", "gates"), [(2, 4), (3, 3)], ids=["lstm", "gru"])
def test_cudnn_recurrent_layers(mode, gates, weights_train):
    weights = [meta(gates * N, K), meta(gates * N, N), meta(gates * N), meta(gates * N)]
    x, state, flops = meta(M, B, K), meta(1, B, N), 2 * M * B * gates * N * (K + N)
    layers = (mode, N, 0, 1, False, 0.0, True, False, [], None)
    assert flops_of(lambda: aten._cudnn_rnn(x, weights, 4, None, state, state, *layers))[0] == flops

    mask = [True, True, True, weights_train]
    arguments = (x, weights, 4, x, state, state, x, x, state, state, *layers, x, mask)
    with torch.library._scoped_library("aten", "IMPL") as library:  # It has no meta kernel.
        library.impl("_cudnn_rnn_backward", lambda *_: (x, state, state, weights), "Meta")
        counted = flops_of(lambda: aten._cudnn_rnn_backward(*arguments))
    assert sum(counted) == flops * (1 + weights_train)


sizes = st.integers(1, 4)


@given(
    st.lists(st.tuples(sizes, st.sampled_from(["left", "right", "both"])), max_size=3),
    sizes,
    sizes,
    sizes,
)
def test_matmul_equals_the_sum_of_a_product_of_ones(batch, m, k, n):
    left = ones(*(size if side != "right" else 1 for size, side in batch), m, k)
    right = ones(*(size if side != "left" else 1 for size, side in batch), k, n)
    assert flops_of(lambda: left @ right)[0] == 2 * int((left @ right).sum())


axis = st.tuples(
    st.integers(1, 7), st.integers(1, 3), st.integers(1, 3), st.integers(0, 2), st.integers(1, 2)
)


@given(
    st.lists(axis, min_size=1, max_size=3),
    sizes,
    sizes,
    sizes,
    sizes,
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_convolutions_equal_a_brute_force_count(
    axes, batch, inputs, outputs, groups, transposed, input_grad, weight_grad
):
    size, kernel, stride, padding, dilation = zip(*axes, strict=True)
    if transposed:
        assume(all((n - 1) * s + d * (k - 1) + 1 > 2 * p for n, k, s, p, d in axes))
        places = [range(n) for n in size]
    else:
        places = [
            [at for at in range(-p, n + p, s) if at + d * (k - 1) < n + p] for n, k, s, p, d in axes
        ]
        assume(all(places))
    flops = 2 * sum(
        batch * groups * inputs * outputs * math.prod(kernel) for _ in itertools.product(*places)
    )

    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    x = ones(batch, groups * inputs, *size, requires_grad=input_grad)
    weight = ones(*channels, *kernel, requires_grad=weight_grad)
    counted = flops_of(
        lambda: torch.convolution(
            x, weight, None, stride, padding, dilation, transposed, [0] * len(axes), groups
        )
    )
    assert counted == (flops, flops * (input_grad + weight_grad), 0)


PRODUCT_LIKE = re.compile(
    r"mm(_|$)|mv|dot|addr|matmul|conv|linear|attention|attn|lstm|gru|rnn|transformer|dist"
)
KNOWINGLY_EXCLUDED = [
    # Only the name is alike.
    r".*(upsample|convert).*|_nested_get_jagged_dummy|dist|_pdist_.*ward|mvlgamma_?",
    # These prepare weights or pick a kernel.
    r"mkldnn_reorder_.*|_cudnn_rnn_flatten_weight|_cslt_sparse_mm_search",
    # The gates alone; their products run before.
    r"_thnn_fused_(gru|lstm)_cell.*",
    # These call ops that are counted.
    r"linear|_euclidean_dist",
]


def test_every_product_like_aten_op_is_intercepted_or_knowingly_excluded():
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    seen, missed = 0, []
    for overload in torch._C._dispatch_get_all_op_names():
        namespace, _, name = overload.partition(".")[0].partition("::")
        if namespace != "aten" or not PRODUCT_LIKE.search(name):
            continue
        if has_kernel(overload, "BackendSelect"):
            seen += 1
        elif not has_kernel(overload, "CompositeImplicitAutograd") and not any(
            re.fullmatch(pattern, name) for pattern in KNOWINGLY_EXCLUDED
        ):
            missed.append(overload)
    assert missed == []
    assert seen > 100


def test_the_elementwise_estimate_is_opt_in_and_apart():
    model = nn.Sequential(nn.Linear(K, N), nn.LayerNorm(N), nn.GELU(), nn.Softmax(-1))

    def run():
        model(a).backward(ones(M, N))

    assert profile(run, model).summary["elementwise_flops"] is None
    model.zero_grad()
    result = profile(run, model, elementwise=True)
    assert result.flops == (ONE, ONE, 0)
    estimates = [result.modules[f"model.{i}"]["elementwise_flops"] for i in range(4)]
    assert estimates == [0, (7 + 14) * M * N, (8 + 16) * M * N, (5 + 4) * M * N]
    assert result.summary["tflops_model"] == pytest.approx(
        2 * ONE / result.summary["time_ms"] / 1e9
    )
    gate = profile(lambda: ones(M, 1) * ones(N) * 2, elementwise=True)
    assert gate.summary["elementwise_flops"] == 2 * M * N
    # Its kernels stay, since taking one out races with other threads, but they count nothing.
    assert profile(run, model).summary["elementwise_flops"] is None


def test_a_complex_multiply_add_is_eight_flops():
    a, b = leaf(3, 5, dtype=torch.cfloat), leaf(2, 5, 7, dtype=torch.cfloat)
    assert flops_of(lambda: (a @ b).real) == (8 * 2 * 105, 16 * 2 * 105, 0)


def test_triangular_solves():
    solve, triangle = torch.linalg.solve_triangular, torch.eye(5)
    assert flops_of(lambda: solve(triangle, torch.ones(2, 5, 3), upper=True))[0] == 2 * 25 * 3
    assert flops_of(lambda: solve(triangle, torch.ones(3, 5), upper=True, left=False))[0] == 25 * 3


@pytest.mark.parametrize(
    "run",
    [
        torch.fft.fft2,
        torch.linalg.cholesky,
        torch.linalg.eigh,
        torch.linalg.inv,
        torch.linalg.qr,
        torch.linalg.svd,
        lambda x: torch.linalg.solve(x, x),
    ],
)
def test_transforms_and_factorisations_are_flagged(run):
    result = profile(lambda: run(torch.eye(4)))
    assert (list(result.uncounted.values()), result.summary["flops_source"]) == ([1], "incomplete")


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*deprecated")
@pytest.mark.parametrize(
    ("name", "shape", "positions"),
    [
        ("Conv1d", (9,), 7),
        ("Conv2d", (5, 6), 12),
        ("Conv3d", (3, 4, 5), 6),
        ("ConvTranspose2d", (5, 6), 30),
    ],
)
def test_quantised_convolutions(name, shape, positions):
    layer = getattr(torch.ao.nn.quantized, name)(4, 6, 3, groups=2)
    x = torch.quantize_per_tensor(torch.ones(2, 4, *shape), 0.1, 0, torch.quint8)
    assert flops_of(lambda: layer(x))[0] == 2 * 2 * positions * 6 * 2 * 3 ** len(shape)


@pytest.mark.parametrize("trains_input", [True, False])
def test_a_deformable_convolution(trains_input):
    from torchvision.ops import deform_conv2d

    x, weight = torch.ones(2, 4, 5, 6, requires_grad=trains_input), leaf(6, 2, 3, 3)
    result = profile(lambda: deform_conv2d(x, torch.zeros(2, 18, 3, 4), weight).sum().backward())
    forward = 2 * 2 * 12 * weight.numel()
    assert result.flops == (forward, (1 + trains_input) * forward, 0)
    assert result.summary["flops_by_kind"]["convolution"] == sum(result.flops)


def test_the_ops_of_sage_attention_and_bitsandbytes(define_op):
    sage = define_op(
        "qk_int8_sv_f8_accum_f32_attn(Tensor query, Tensor key, Tensor value, int tensor_layout, "
        "int is_causal) -> Tensor",
        lambda query, *_: query.clone(),
    )
    q, k, padded_values = torch.ones(2, 5, 3, 8), torch.ones(2, 7, 3, 8), torch.ones(2, 8, 3, 64)
    assert flops_of(lambda: sage(q, k, padded_values, 0, 0))[0] == 4 * 2 * 3 * 5 * 7 * 8
    gemm = define_op("gemm_4bit(Tensor A, Tensor B, int[] shapeB) -> Tensor", lambda a, *_: a + 1)
    assert flops_of(lambda: gemm(torch.ones(2, 3, 8), torch.ones(20, 1), [5, 8]))[0] == 2 * 48 * 5
