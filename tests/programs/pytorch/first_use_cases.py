"""Run by pytest with the plug-in. The first test is the first to use cuBLAS."""

import pytest
import torch

pytestmark = [pytest.mark.gpu_leak_limit(0), pytest.mark.gpu_peak_limit("40MiB")]
kept = []


def test_passes_though_it_makes_the_handles():
    layer = torch.nn.Linear(64, 64).cuda()
    layer(torch.ones(8, 64, device="cuda")).sum().backward()


def test_fails_by_keeping_a_tensor():
    kept.append(torch.ones(1024, device="cuda"))
