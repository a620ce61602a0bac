"""`fit` on real JAX, whose pool takes most of any card unless it is told not to."""

import json
import re

import pytest
from harness import GiB, MiB, expect
from test_pools_of_frameworks import PUTS_AN_ARRAY


@pytest.mark.parametrize("allocator", ["default", "cuda_async"])
def test_a_preallocation_is_no_need_and_the_advice_turns_it_off(lab, request, allocator):
    variables = {
        "JAX_PLATFORMS": "cuda,cpu",
        "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": 1,
        "TPU_SKIP_MDS_QUERY": 1,
        "XLA_PYTHON_CLIENT_ALLOCATOR": allocator,
    }
    command = "fit", "--format=json", "--", request.config.option.pytorch, "-c", PUTS_AN_ARRAY

    answer = json.loads(lab.cli(*command, status=3, **variables).stdout)
    expect(answer, verdict="unsure", needed_bytes=0, fits_on=[])
    variables |= dict(re.findall(r"(\w+)=(\w+)", answer["doubt"]))
    answer = json.loads(lab.cli(*command, **variables).stdout)
    assert 80 * MiB < answer["needed_bytes"] < GiB and "t4" in answer["fits_on"]
