"""Tries operations that take other paths through CUDA than train.py does, and says which ran."""

import traceback
from itertools import pairwise

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

torch.set_default_device("cuda")


def attention():
    query = torch.randn(2, 4, 256, 64, dtype=torch.bfloat16, requires_grad=True)
    for name in "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH":
        with sdpa_kernel(getattr(SDPBackend, name)):
            nn.functional.scaled_dot_product_attention(query, query, query).sum().backward()


def tuned_convolution():
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        nn.Conv2d(3, 8, 3)(torch.randn(2, 3, 16, 16)).sum().backward()


def sort_and_scan():
    torch.randn(100_000).sort().values.cumsum(0).topk(5)


def round_trip():
    numbers = torch.arange(100, device="cpu").pin_memory()
    assert torch.equal(numbers.cuda(non_blocking=True).cpu(), numbers)


def graph():
    matrix, captured = torch.randn(64, 64), torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        (matrix @ matrix).relu()
    captured.replay()


def recurrent():
    networks = (
        nn.LSTM(8, 16, 2, dropout=0.1, bidirectional=True, proj_size=4),
        nn.GRU(8, 16, 3),
        nn.RNN(8, 16).half(),
    )
    for network in networks:
        weights = list(network.parameters())
        # PyTorch has moved the weights to where cuDNN wants them: side by side, with no gaps.
        spans = sorted((weight.data_ptr(), weight.nbytes) for weight in weights)
        assert all(start + size == after for (start, size), (after, _) in pairwise(spans))
        assert weights[0].untyped_storage().nbytes() == sum(size for _, size in spans)
        network(torch.randn(3, 2, 8, dtype=weights[0].dtype))[0].sum().backward()


def fourier():
    torch.fft.irfft2(torch.fft.rfft2(torch.randn(4, 64, 64, requires_grad=True))).sum().backward()
    torch.stft(torch.randn(2, 1600), 400, window=torch.hann_window(400), return_complex=True)


def factorizations():
    for root in torch.randn(64, 64), torch.randn(8, 4, 4, dtype=torch.complex128):
        matrices = root @ root.mH + torch.eye(root.shape[-1])
        torch.linalg.qr(matrices)
        for factorize in torch.linalg.inv_ex, torch.linalg.cholesky_ex, torch.linalg.lu_factor_ex:
            assert not factorize(matrices).info.cpu().any()
        assert not torch.linalg.solve_ex(matrices, matrices).info.cpu().any()


def decompositions():
    torch.linalg.eigh(torch.randn(64, 64))
    torch.linalg.svd(torch.randn(64, 64))


def sampling():
    theta = torch.randn(2, 2, 3, requires_grad=True)
    grid = nn.functional.affine_grid(theta, [2, 3, 8, 8], align_corners=True)
    nn.functional.grid_sample(torch.randn(2, 3, 8, 8), grid, align_corners=True).sum().backward()


def alignment_loss():
    scores = torch.randn(50, 4, 20, requires_grad=True)
    labels = torch.ones(40, dtype=torch.int32, device="cpu")  # These choose cuDNN's version.
    loss = nn.functional.ctc_loss(scores, labels, [50] * 4, [10] * 4, reduction="none")
    assert "Cudnn" in loss.grad_fn.name()
    loss.sum().backward()


def narrow_products():
    floats, integers = (torch.empty(64, 64, dtype=it) for it in (torch.float8_e4m3fn, torch.int8))
    torch._scaled_mm(floats, floats.t(), torch.ones(1), torch.ones(1), out_dtype=torch.bfloat16)
    torch._int_mm(integers, integers)


def sparse(layout):
    return torch.eye(64, device="cpu").to_sparse(layout=layout).cuda()


def sparse_times_dense():
    torch.sparse.mm(sparse(torch.sparse_coo), torch.randn(64, 64))
    sparse(torch.sparse_csr) @ torch.randn(64)


def sparse_times_sparse():
    sparse(torch.sparse_csr) @ sparse(torch.sparse_csr)


operations = [
    *(attention, tuned_convolution, sort_and_scan, round_trip, graph, recurrent, fourier),
    *(factorizations, decompositions, sampling, alignment_loss, narrow_products),
    *(sparse_times_dense, sparse_times_sparse),
]
for operation in operations:
    try:
        operation()
        print(operation.__name__, "ran")
    except RuntimeError:
        traceback.print_exc()
        print(operation.__name__, "failed")
