"""The program cannot tell that it runs under `run`, nor can whoever started it."""

import os
import pty
import re
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from harness import MiB, expect, load_report

pytestmark = pytest.mark.sim_only
SPREAD_OF_ONE_SIGNAL_S = 0.05  # Within this time, `run` takes a job's signals for one.


def command(lab, *scenario, flags=()):
    program = [lab.programs / "driver", *map(str, scenario)]
    return [lab.build / "bin/gpumemtrace", "run", "--sim", *flags, "--", *program]


@contextmanager
def job(lab, words, processes=1):
    """Starts a command in a process group of its own, and gives it and its programs' pids."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    variables = os.environ | {"TMPDIR": str(lab.folder)}
    with subprocess.Popen(
        words, cwd=lab.folder, env=variables, start_new_session=True, **pipes
    ) as top:
        try:
            yield top, [int(top.stdout.readline().split("=")[1]) for _ in range(processes)]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(top.pid, signal.SIGKILL)


def children_of(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def wait_until_ended(pid):
    for _ in range(3000):
        try:
            if ") Z " in Path(f"/proc/{pid}/stat").read_text():
                return
        except OSError:
            return
        time.sleep(0.01)
    pytest.fail(f"process {pid} is still running")


def to_each(pid, number, is_picked):
    for each in [it for it in (pid, *children_of(pid)) if is_picked(Path(f"/proc/{it}"))]:
        os.kill(each, number)


def to_every_process(pid, number):
    to_each(pid, number, lambda _: True)


def by_command_line(pid, number):
    to_each(pid, number, lambda it: b"count_signals" in (it / "cmdline").read_bytes())


def by_name(pid, number, name="gpumemtrace"):
    to_each(pid, number, lambda it: (it / "comm").read_text() == f"{name}\n")


def count_of_signals(run):
    """Asks through `run`, which passes the question on after the signals that came before it."""
    run.send_signal(signal.SIGRTMIN + 1)
    return int(run.stdout.readline().removeprefix("signals="))


def as_timeout_does(pid, number):
    os.kill(pid, number)
    os.killpg(pid, number)


@pytest.mark.parametrize(
    ("send", "number", "group"),
    [
        (os.kill, signal.SIGTERM, "same"),
        (os.kill, signal.SIGWINCH, "same"),
        (os.kill, signal.SIGRTMIN, "same"),
        (os.kill, signal.SIGCONT, "same"),
        (os.killpg, signal.SIGTSTP, "same"),
        (os.killpg, signal.SIGTERM, "same"),
        (os.killpg, signal.SIGRTMIN, "same"),
        (os.killpg, signal.SIGTERM, "own-group"),
        (as_timeout_does, signal.SIGTERM, "same"),
        (to_every_process, signal.SIGUSR1, "same"),
        (by_command_line, signal.SIGUSR1, "same"),
        (by_name, signal.SIGUSR1, "same"),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_each_signal_arrives_once(lab, send, number, group):
    while True:
        with job(lab, command(lab, "count_signals", int(number), group)) as (run, _):
            start = time.monotonic()
            send(run.pid, number)
            if time.monotonic() - start >= SPREAD_OF_ONE_SIGNAL_S:
                continue  # This process was held up, and so has sent two separate signals.
            assert count_of_signals(run) == 1
            assert run.wait(timeout=60) == 0
            return


def test_signal_for_the_witness_alone_does_not_hide_a_later_one(lab):
    with job(lab, command(lab, "count_signals", int(signal.SIGTERM), "same")) as (run, _):
        by_name(run.pid, signal.SIGTERM, "signal-witness")
        assert count_of_signals(run) == 0
        run.terminate()
        assert count_of_signals(run) == 1


def test_witness_is_there_before_the_program_starts(lab):
    names = "for pid in $(cat /proc/$PPID/task/$PPID/children); do cat /proc/$pid/comm; done"
    assert "signal-witness" in lab.cli("run", "--", "sh", "-c", names).stdout


def type_into_bash(lab, arguments, dialogue):
    """Runs bash on a terminal, types each pair's keys once its text shows, and gives the status."""
    pid, terminal = pty.fork()
    if pid == 0:
        os.chdir(lab.folder)
        for number in signal.SIGINT, signal.SIGTSTP:
            signal.signal(number, signal.SIG_DFL)
        signal.alarm(60)
        os.execvp("bash", ["bash", *arguments])
    for awaited, keys in dialogue:
        screen = b""
        while awaited not in screen:
            screen += os.read(terminal, 4096)
        os.write(terminal, keys)
    with suppress(OSError):
        while os.read(terminal, 4096):
            pass
    os.close(terminal)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def test_ctrl_c_stops_a_shells_loop(lab):
    line = " ".join(map(str, command(lab, "serve")))
    loop = f"for round in 1 2; do {line}; exit 7; done"
    assert type_into_bash(lab, ["-c", loop], [(b"ready", b"\x03")]) == -signal.SIGINT
    assert len(list(lab.folder.glob("*.json"))) == 1


def test_ctrl_z_stops_the_job_and_fg_continues_it(lab):
    line = " ".join(map(str, command(lab, "serve")))
    dialogue = (b"ready", b"\x1a"), (b"stopped=148", b"\n"), (b"served=1", b"\x04")
    assert type_into_bash(lab, ["-mc", f"{line}; echo stopped=$?; fg"], dialogue) == 0


def test_signal_that_the_program_sends_to_its_parent_reaches_the_parent_of_run(lab):
    inner = f"{lab.build / 'bin/gpumemtrace'} run -- sh -c 'kill -USR1 $PPID; echo lived'"
    run = lab.execute("sh", "-c", f"trap 'echo told' USR1; {inner}; true")

    assert run.stdout.split() == ["lived", "told"]


def test_program_does_not_outlive_a_killed_run_and_the_next_command_points_to_its_state(lab):
    words = command(lab, "count_signals", 1, "same", flags=["-o", "out.json"])
    with job(lab, words) as (run, (pid,)):
        run.kill()
        wait_until_ended(pid)
        run.communicate(timeout=60)
    (state,) = lab.folder.glob("*.state")
    missing = lab.folder / "out.json"
    for words in (["check", missing], ["report", missing], ["merge", missing, "-o", "-"]):
        assert f"gpumemtrace report {state}" in lab.cli(*words, status=2).stderr
    assert str(state) in lab.cli("run", "-o", missing, "--", "true").stderr
    assert lab.cli("report", state).stderr == ""


def test_job_that_timeout_ends_leaves_a_report_for_each_process(lab):
    words = ["timeout", "60", *command(lab, "job_that_is_slow_to_end")]
    with job(lab, words, processes=2) as (timeout, _):
        timeout.send_signal(signal.SIGALRM)  # Its time is up.
        summaries = timeout.communicate(timeout=60)[1]
    assert timeout.returncode == 124
    reports = [load_report(path) for path in lab.folder.glob("*.json")]
    assert sorted(report["devices"][0]["live_bytes"] for report in reports) == [MiB, 2 * MiB]
    assert summaries.count("The process was killed") == 2
    assert not list(lab.folder.glob("*.state"))


def test_process_that_outlives_the_program_is_named_and_left_running(lab):
    os.mkfifo(lab.folder / "ready")
    daemon = f"{lab.programs / 'driver'} count_signals 1 same >{lab.folder / 'ready'} 2>/dev/null"
    run = lab.cli("run", "--sim", "--", "sh", "-c", f"{daemon} & head -n 1 {lab.folder / 'ready'}")

    os.kill(run.notes["ready"], signal.SIGKILL)
    assert re.search(rf"process {run.notes['ready']} is still running.*\.state", run.stderr)


@pytest.mark.parametrize(("scenario", "status"), [("no_leak", 0), ("one_leak", 23)])
def test_program_that_cleans_the_temporary_folder(lab, scenario, status):
    temporary = lab.folder / "temporary"
    temporary.mkdir()
    script = f"rm -r {temporary}/gpumemtrace-* && exec {lab.programs / 'driver'} {scenario}"
    flags = ("--sim", "--max-leak", 0)
    lab.cli("run", *flags, "--", "sh", "-c", script, TMPDIR=temporary, status=status)


@pytest.mark.parametrize(("scenario", "status"), [("no_leak", 0), ("leak_and_exit_with 5", 5)])
def test_closed_stderr_changes_no_status(lab, scenario, status):
    line = " ".join(map(str, command(lab, scenario, flags=["--max-leak=0"])))
    run = lab.execute("sh", "-c", f"{line} <&- 2>&-", status=status)

    assert run.device()["allocations"] > 0


@pytest.mark.parametrize(("scenario", "status"), [("one_leak", 0), ("die_holding_memory _exit", 5)])
def test_report_that_cannot_be_written_is_kept_elsewhere(lab, scenario, status):
    (lab.folder / "out").mkdir()
    output = lab.folder / "out/report.json"
    script = f"mkdir {output} && exec {lab.programs / 'driver'} {scenario}"
    flags = ("--sim", "-o", output)
    run = lab.cli("run", *flags, "--", "sh", "-c", script, TMPDIR=lab.folder, status=status)

    kept = Path(re.search(r"so the report is in (\S+)", run.stderr)[1])
    expect(load_report(kept)["devices"][0], peak_bytes=8 * MiB)
