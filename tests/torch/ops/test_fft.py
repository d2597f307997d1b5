# SPDX-License-Identifier: MIT
"""Fourier transforms of the sizes that op_db's samples leave out."""

import pytest
import torch
from support import assert_same, no_synchronization


def error_of(actual, exact):
    """Relative, in the 2-norm, and in units of the type's epsilon."""
    error = (actual.cpu().to(exact.dtype) - exact).norm() / exact.norm()
    return error.item() / torch.finfo(actual.dtype).eps


# Primes, a prime's multiple, the largest radix, and more lines than one piece holds on either side.
@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        ([65537], 0),
        ([2, 6 * 4099], 1),
        ([61 * 61 * 8], 0),
        ([1 << 18], 0),
        ([2, 300, 1000], 2),
        ([1, 127, 1100], 1),
    ],
    ids=str,
)
def test_long_transforms_are_accurate(shape, dim):
    x, n = torch.randn(shape), shape[dim]
    exact = torch.fft.rfft(x.double(), dim=dim)
    spectrum = torch.fft.rfft(x.npu(), dim=dim)
    assert error_of(spectrum, exact) < 5
    assert error_of(torch.fft.irfft(spectrum, n, dim), x.double()) < 7


def test_float64_is_accurate_at_a_prime_length():
    z = torch.randn(10007, dtype=torch.complex128)
    assert error_of(torch.fft.ifft(torch.fft.fft(z.npu())), z) < 7
    assert error_of(torch.fft.fft(z.npu()), torch.fft.fft(z)) < 10


@pytest.mark.guest
def test_a_spectrogram_and_its_inverse():
    x, window = torch.randn(2, 4000), torch.hann_window(400)
    there = x.npu().requires_grad_(), window.npu()
    with no_synchronization():
        spectrum = torch.stft(there[0], 400, 160, window=there[1], return_complex=True)
    expected = torch.stft(x, 400, 160, window=window, return_complex=True)
    assert_same(spectrum, expected, atol=5e-5, rtol=0)

    again = torch.istft(spectrum, 400, 160, window=there[1], length=4000)
    again.backward(there[0].detach())
    assert_same(again, x)
    assert_same(there[0].grad, x)


def test_a_graph_replays_a_transform():
    x, graph = torch.zeros(3, 67, 40, device="npu"), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        spectrum = torch.fft.rfft2(x, norm="ortho")
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_same(spectrum, torch.fft.rfft2(x.cpu(), norm="ortho"))


def test_bad_arguments_name_their_cause():
    z = torch.ones(4, 3, dtype=torch.complex64, device="npu")
    with pytest.raises(RuntimeError, match="multiple times"):
        torch._fft_c2c(z, [1, 1], 0, True)
    with pytest.raises(RuntimeError, match="exceeds"):
        torch._fft_c2r(z, [1], 0, 9)
    with pytest.raises(NotImplementedError, match="Half"):
        torch._fft_r2c(z.real.half(), [1], 0, True)
    with pytest.raises(RuntimeError, match="normalization"):
        torch._fft_c2c(z, [1], 3, True)
