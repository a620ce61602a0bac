"""No secret of the command is in anything that is written, and commands still match."""

import gzip
import json
import subprocess

import pytest
from harness import one
from steps import check, program

pytestmark = pytest.mark.sim_only
SECRET = "Zq7Secret4Xw"
FORMATS = ["table", "json", "markdown", "html", "perfetto", "pprof", "folded", "prometheus"]


def arguments(secret=SECRET, batch=8):
    """The scenario ends before it comes to these."""
    return ["--hf-token", secret, f"s3://me:{secret}@bucket", "--max-tokens", str(batch)]


def assert_clean(run):
    assert SECRET not in run.stdout + run.stderr
    for path in run.folder.iterdir():
        content = (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes())
        assert SECRET not in path.name and SECRET.encode() not in content, path


def assert_exports_are_clean(lab, path):
    for name in FORMATS:
        suffix = "gz" if name == "pprof" else "out"
        assert_clean(lab.cli("report", path, "--format", name, "-o", f"export.{suffix}"))
    assert_clean(lab.cli("merge", path, "-o", "job.out"))
    gate = ("--max-region-peak=*=0", "--junit=gate.xml", "--markdown=gate.md")
    assert_clean(lab.cli("check", path, *gate, status=1))


def test_a_run_writes_no_secret(lab):
    def run(ending, status):
        steps = program(lab, f"gpu=0 'push=get https://me:{SECRET}@host' keep=1 {ending}")
        names = {"output": "%q{HF_TOKEN}.json", "HF_TOKEN": SECRET, "record": "run.rec"}
        launch = {"PMIX_RANK": 0, "PMIX_NAMESPACE": f"tcp://me:{SECRET}@head"}
        return lab.trace(*steps, *arguments(), log="trace", status=status, **names, **launch)

    exited, killed = run("exit=0", 0), run("kill", -9)

    assert {path.suffix for path in killed.folder.iterdir()} == {".state", ".rec"}
    assert_clean(exited)
    assert_clean(killed)
    masked = ["--hf-token", "***", "s3://***@bucket", "--max-tokens", "8"]
    assert exited.report["process"]["command"][-5:] == masked
    assert exited.leak()["region"] == ["get https://***@host"]


def with_secrets(path):
    """Turns words that are not masked into secrets, as the first release would have kept them."""
    path.chmod(0o600)
    path.write_bytes(path.read_bytes().replace(b"-tokem", b"-token").replace(b"=//", b"://"))
    assert SECRET.encode() in path.read_bytes()
    return path


def disguised(words):
    return [str(word).replace("-token", "-tokem", 1).replace("://", "=//") for word in words]


@pytest.mark.parametrize("suffix", ["json", "state", "rec"])
def test_nothing_that_is_made_from_a_released_file_has_its_secrets(lab, suffix):
    ending, status = ("exit=0", 0) if suffix == "json" else ("kill", -9)
    steps = program(lab, f"gpu=0 push=https://me:{SECRET}@host keep=1 {ending}")
    run = lab.trace(*disguised([*steps, *arguments()]), record="run.rec", status=status)
    (path,) = run.folder.glob(f"*.{suffix}")

    assert_exports_are_clean(lab, with_secrets(path))
    read = lab.cli("report", path, "-o", "read.json")
    assert read.report["process"]["command"][-5:-2] == ["--hf-token", "***", "s3://***@bucket"]
    assert one(read.report["regions"])["path"] == ["https://***@host"]


def test_a_released_baseline_matches_when_the_token_has_changed(lab):
    def trace(batch, used_bytes, secret):
        report = lab.trace(*program(lab, f"gpu=0 use={used_bytes}")).report
        report["process"]["command"] = ["app", *arguments(secret, batch)]
        return report

    job = lab.cli("merge", *(lab.trace(*program(lab, "gpu=0")).path for _ in "ab"), "-o", "job")
    baseline = json.loads((job.folder / "job").read_text())
    baseline["ranks"] = [trace(8, 100, SECRET), trace(16, 200, SECRET)]
    for rank in baseline["ranks"]:
        rank["sites"] = []
    (lab.folder / "baseline").write_text(json.dumps(baseline))

    for batch, status in (8, 1), (16, 0):
        (lab.folder / "new").write_text(json.dumps(trace(batch, 150, "another")))
        said = check(lab, lab.folder / "new", "--baseline", lab.folder / "baseline", status=status)
        assert SECRET not in said


def test_the_state_of_a_newer_run_is_noticed_when_the_token_has_changed(lab):
    def trace(secret, status, **variables):
        steps = program(lab, "gpu=0 use=1 'system=test -z \"$DIE\" || kill -9 $PPID' exit=0")
        options = {"output": lab.folder / "r-%p.json", "status": status} | variables
        return lab.trace(*steps, "--hf-tokem", secret, **options)

    trace("earlier" + SECRET, 0)
    trace(SECRET, -9, DIE=1)
    (report,), (state,) = lab.folder.glob("*.json"), lab.folder.glob("*.state")

    check(lab, report, status=0)
    with_secrets(state)
    assert "newer run" in check(lab, with_secrets(report), status=3)


def test_messages_have_no_secret(lab):
    echo = ("sh", "-c", 'echo "usage: $*"; echo "refused: $2"; echo "Args(key=$KEY)"; exit 1', "sh")
    for words, status, shown in [
        (("run", "--", f"HF_TOKEN={SECRET}", "app"), 2, "cannot run HF_TOKEN=***: No such"),
        (("fit", "--", f"HF_TOKEN={SECRET}", "app"), 2, "cannot run HF_TOKEN=***: No such"),
        (("run", f"--api-key={SECRET}", "--", "true"), 2, "--api-key=***"),
        (("top", "1", "--token", SECRET), 2, "***"),
        (("report", f"https://me:{SECRET}@host/r.json"), 2, "https://***@host"),
        (("fit", "--", *echo, "--token", SECRET), 3, "refused: ***"),
    ]:
        run = lab.cli(*words, status=status, KEY=SECRET)
        assert shown in run.stderr
        assert_clean(run)
    doctor = lab.cli("doctor", limit=f"https://me:{SECRET}@host", status=None)
    assert "***@host" in doctor.stdout
    assert_clean(doctor)


def test_top_and_snapshot_have_no_secret(lab):
    run = [lab.build / "bin/gpumemtrace", "run", "--sim", "--", lab.programs / "driver", "serve"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*run, "--key", SECRET], cwd=lab.folder, **pipes) as server:
        for words in ("top", "-n1"), ("snapshot",):
            shown = lab.cli(*words, server.pid).stdout
            assert "***" in shown and SECRET not in shown
        server.communicate(timeout=60)
