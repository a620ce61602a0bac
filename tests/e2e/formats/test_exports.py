"""The exports, each read by the program that it is for, and the flags that choose a format."""

import json
import os
import pty
import re
import subprocess
import time
from collections import defaultdict

import pytest
from harness import KiB, MiB, one, unavailable
from readers import reader
from samples import HOSTILE, edited, merged, with_hostile_frames, with_tensors
from server import server

pytestmark = [pytest.mark.sim_only, pytest.mark.no_sanitizer]


def export(lab, source, format_name, *flags):
    return lab.cli("report", source, "--format", format_name, *flags, "-o", "out").folder / "out"


def pprof(path, *flags):
    return subprocess.check_output([reader("pprof"), "-symbolize=none", *flags, path], text=True)


def pprof_total(path, sample_type, *flags):
    unit = "B" if sample_type.endswith("space") else "count"
    top = pprof(
        path, "-top", "-nodefraction=0", f"-sample_index={sample_type}", f"-unit={unit}", *flags
    )
    return int(re.search(r"Showing nodes accounting for (\d+)", top)[1])


def folded(lab, source, *flags):
    lines = export(lab, source, "folded", *flags).read_text().splitlines()
    return {stack: int(size) for stack, size in (line.rsplit(" ", 1) for line in lines)}


def metrics(text):
    """Checks the text with promtool, and returns its series."""
    subprocess.run([reader("promtool"), "check", "metrics"], input=text, text=True, check=True)
    lines = re.findall(r"(?m)^gpumemtrace_(\w+)\{(.*)\} (\d+)$", text)
    assert len({line[:2] for line in lines}) == len(lines), "a series is there twice"
    return [
        dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels), name=name, value=int(value))
        for name, labels, value in lines
    ]


def perfetto(lab, source):
    """Each track's name and events, in the order of the file."""
    try:
        from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
    except ImportError:
        unavailable("Perfetto's Python package")
    content = export(lab, source, "perfetto").read_bytes()
    trace = Trace.FromString(content)
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == len(content), "it has fields that Perfetto does not know"
    tracks = {}
    for packet in trace.packet:
        if packet.HasField("track_descriptor"):
            assert packet.track_descriptor.parent_uuid in (0, *tracks)
            tracks[packet.track_descriptor.uuid] = (packet.track_descriptor.name, [])
        else:
            assert packet.trusted_packet_sequence_id != 0
            tracks[packet.track_event.track_uuid][1].append((packet.timestamp, packet.track_event))
    return list(tracks.values())


def slices(tracks):
    """The path of every slice, as a viewer would nest them."""
    paths = []
    for _, events in tracks:
        names = []
        for _, event in sorted(events, key=lambda pair: pair[0]):
            if event.type == event.TYPE_SLICE_BEGIN:
                names.append(event.name)
                paths.append(tuple(names))
            elif event.type == event.TYPE_SLICE_END:
                names.pop()
        assert names == []
    return sorted(paths)


def test_pprof_finds_the_totals(lab):
    profile = export(lab, lab.scenario("nested_ranges").path, "pprof")

    expected = {
        "alloc": (26 * MiB, 5),
        "inuse": (MiB, 1),
        "peak": (22 * MiB, 4),
        "leaked": (MiB, 1),
    }
    for name, totals in expected.items():
        assert tuple(pprof_total(profile, f"{name}_{of}") for of in ("space", "objects")) == totals
    assert pprof_total(profile, "alloc_space", "-tagfocus=region=train/forward") == 10 * MiB
    listing = pprof(profile, "-top", "-lines")
    assert "Type: peak_space" in listing
    assert re.search(r"16MB .* nested_ranges .*regions\.cpp:\d+", listing)


def test_pprof_tells_devices_and_kinds_of_memory_apart(lab):
    run = lab.scenario("free_from_other_device", gpus=2)
    profile = export(lab, run.path, "pprof")
    assert (
        pprof_total(profile, "peak_space", "-tagfocus=device=gpu1")
        == run.device(1)["peak_bytes"]
        > 0
    )

    profile = export(lab, lab.scenario("other_kinds").path, "pprof")
    assert pprof_total(profile, "leaked_space", "-tagfocus=memory=pinned") == 4 * KiB


def test_pprof_shows_sites_without_stacks(lab):
    profile = export(lab, lab.scenario("nested_ranges", stack_depth=0).path, "pprof")

    assert re.search(r"22MB +100% .* cuMemAlloc", pprof(profile, "-top"))


def test_folded_stacks_add_up(lab):
    path = lab.scenario("nested_ranges").path

    for measure, total in {"peak": 22, "live": 1, "leaked": 1, "allocated": 26}.items():
        assert sum(folded(lab, path, "--measure", measure).values()) == total * MiB
    (stack,) = folded(lab, path, "--measure", "leaked")
    assert re.fullmatch(r"GPU 0;\[train\];\[forward\];.*;nested_ranges at .*;cuMemAlloc", stack)


def test_suppressed_leaks_are_left_out(lab):
    rules = lab.folder / "rules"
    rules.write_text("leak:nested_ranges\n")
    path = lab.scenario("nested_ranges", suppressions=rules).path

    assert folded(lab, path, "--measure", "leaked") == {}


def test_tensors_are_never_added_to_their_segments(lab):
    plain = lab.scenario("nested_ranges")
    path = edited(plain, with_tensors)

    assert sum(folded(lab, path).values()) == 22 * MiB
    assert folded(lab, path, "--tensors") == {"GPU 0;step at train.py:7;tensor": 3 * MiB}
    assert pprof_total(export(lab, path, "pprof", "--tensors"), "peak_space") == 3 * MiB
    series = metrics(export(lab, path, "prometheus").read_text())
    assert one(series, name="tensor_peak_bytes")["value"] == 3 * MiB
    refused = lab.cli("report", plain.path, "--format", "folded", "--tensors", status=2)
    assert "no tensors" in refused.stderr


def test_perfetto_has_a_counter_the_regions_and_the_peak(lab):
    tracks = perfetto(lab, lab.scenario("nested_ranges").path)

    levels = [event.counter_value for _, event in dict(tracks)["GPU 0"]]
    assert (max(levels), levels[-1]) == (22 * MiB, MiB)
    assert slices(tracks) == [("cleanup",), ("train",), *[("train", "forward")] * 2]
    assert [event.name for _, event in dict(tracks)["Peaks"]] == ["GPU 0 peak: 22.0 MiB"]


def test_perfetto_puts_overlapping_ranges_on_tracks_of_their_own(lab):
    assert slices(perfetto(lab, lab.scenario("overlapping_ranges").path)) == [
        ("first",),
        ("second",),
    ]


def test_perfetto_marks_failures(lab):
    run = lab.scenario("out_of_memory")
    ((time_ns, mark),) = dict(perfetto(lab, run.path))["Failures"]

    assert (mark.type, mark.name) == (mark.TYPE_INSTANT, run.report["failures"][0]["error"])
    assert time_ns == round(run.report["failures"][0]["time_s"] * 1e9)
    assert {it.name: it.uint_value for it in mark.debug_annotations}["bytes"] == run.notes[
        "total_bytes"
    ]


def test_prometheus_has_the_totals(lab):
    series = metrics(export(lab, lab.scenario("out_of_memory").path, "prometheus").read_text())

    assert one(series, name="peak_bytes", memory="device", device="0")["value"] == 136 * MiB
    assert one(series, name="leaked_bytes")["value"] == 128 * MiB
    assert one(series, name="failures_total", cause="out_of_memory")["value"] == 1
    assert one(series, name="running")["value"] == 0


def test_prometheus_joins_numbered_regions(lab):
    path = lab.scenario("many_names", "numbers", 3000).path
    series = metrics(export(lab, path, "prometheus").read_text())

    assert one(series, name="region_live_bytes", region="step #")["value"] == 3 * KiB


def test_names_stay_text_in_every_export(lab):
    path = edited(lab.scenario("range_named", HOSTILE), with_hostile_frames)
    shown = HOSTILE.replace("\n", r"\x0a")

    assert slices(perfetto(lab, path)) == [(shown,)]
    assert shown in pprof(export(lab, path, "pprof"), "-tags")
    region = one(metrics(export(lab, path, "prometheus").read_text()), name="region_peak_bytes")
    assert json.loads(f'"{region["region"]}"') == re.sub(r"\d+", "#", HOSTILE).replace(
        "\n", r"\x0a"
    )
    ((stack, size),) = folded(lab, path).items()
    assert (stack.split(";")[1], size) == (f"[{shown.replace(';', ':')}]", MiB)


def test_invalid_utf8_reaches_no_reader(lab):
    path = lab.scenario("hostile_names").path

    assert len(slices(perfetto(lab, path))) == 4
    series = metrics(export(lab, path, "prometheus").read_text())
    assert sum(it["value"] for it in series if it["name"] == "region_live_bytes") == 4 * MiB


def test_exports_of_a_job(lab):
    job = merged(lab, ["nested_ranges"], ["nested_ranges"], ["one_leak"])

    assert pprof_total(export(lab, job, "pprof"), "leaked_space") == 2 * MiB + 1000
    assert sum(folded(lab, job, "--measure", "live").values()) == 2 * MiB + 1000
    leaked = defaultdict(int)
    for it in metrics(export(lab, job, "prometheus").read_text()):
        leaked[it["rank"]] += it["value"] * (it["name"] == "leaked_bytes")
    assert leaked == {"0": MiB, "1": MiB, "2": 1000}
    assert "no timelines" in lab.cli("report", job, "--format", "perfetto", status=2).stderr


def test_the_suffix_chooses_the_format_unless_a_flag_does(lab):
    path = lab.scenario("one_leak").path

    def start_of(name, *flags):
        return (lab.cli("report", path, "-o", name, *flags).folder / name).read_bytes()

    assert start_of("a.html").startswith(b"<!doctype html>")
    assert start_of("a.pb.gz").startswith(b"\x1f\x8b")
    assert start_of("a.html", "--format", "prometheus").startswith(b"# HELP")
    assert start_of("a.unknown").startswith(b"gpumemtrace:")


def test_flags_that_make_no_sense_are_refused(lab):
    path = lab.scenario("one_leak").path

    assert "pprof or folded" in lab.cli("report", path, "--measure", "peak", status=2).stderr
    assert "--format" in lab.cli("diff", path, path, "--format", "pprof", status=2).stderr
    assert "-o" in lab.cli("snapshot", os.getpid(), "--every", "1", status=2).stderr
    ours, theirs = pty.openpty()
    command = [lab.build / "bin/gpumemtrace", "report", path, "--format", "pprof"]
    assert subprocess.run(command, stdout=theirs, stderr=theirs).returncode == 2
    assert b"-o memory.pb.gz" in os.read(ours, 4096)


@pytest.mark.parametrize("name", ["gpu.prom", "gpu.folded"])
def test_snapshot_replaces_its_file_until_the_process_ends(lab, name):
    path = lab.folder / name

    def wait_for(text):
        for _ in range(6000):
            if path.exists() and text in (content := path.read_text()):
                return content
            time.sleep(0.01)
        pytest.fail(f"{text} never came")

    with server(lab) as (_, pid, request):
        command = [lab.build / "bin/gpumemtrace", "snapshot", str(pid), "--every", "0.02"]
        writer = subprocess.Popen([*command, "-o", path])
        first = wait_for(str(64 * MiB))
        with path.open() as held_open:
            request(3)
            later = wait_for(str(3 * MiB))
            assert held_open.read() == first, "the file was rewritten in place"
    assert writer.wait(timeout=60) == 0
    assert path.exists() == (name != "gpu.prom")
    if name == "gpu.prom":
        assert one(metrics(later), name="live_bytes", memory="device")["value"] == 67 * MiB
        assert one(metrics(later), name="running")["value"] == 1
