"""The check against the schema, which every other test relies on, refuses a faulty report."""

import pytest
from harness import load_report
from samples import edited

FAULTS = {
    "a field of a leak is missing": lambda report: report["leaks"][0].pop("bytes"),
    "a field that leaks share with sites is missing": lambda report: report["leaks"][0].pop("api"),
    "a size is negative": lambda report: report["devices"][0].update(total_bytes=-1),
    "a size is a text": lambda report: report["sites"][0].update(peak_bytes="1"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_report_is_refused(lab, fault):
    run = lab.scenario("deep_leaks", "numbered", 1)
    load_report(edited(run, lambda report: None))
    with pytest.raises(ValueError, match=r"^data\.(leaks|devices|sites)\[0\]"):
        load_report(edited(run, FAULTS[fault]))
