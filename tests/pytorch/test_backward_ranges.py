"""The ranges of a backward pass, which runs on PyTorch's own threads."""

from harness import MiB


def test_a_backward_pass_counts_in_the_ranges_of_the_thread_that_called_it(python, scripts):
    run = python(scripts / "backward_on_threads.py")

    for name, size in {
        "small": 8,
        "large": 64,
        "hooked": 32,
        "hook": 32,
        "checkpointed": 16,
    }.items():
        usage = run.usage(name)
        most_bytes = usage.get("peak_bounds", {}).get("most_bytes", usage["peak_in_use_bytes"])
        assert size * MiB <= usage["peak_in_use_bytes"] <= most_bytes < (size + 1) * MiB, name
    assert run.usage("prefetch")["peak_in_use_bytes"] < MiB
