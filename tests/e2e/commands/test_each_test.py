"""A verdict for each test of a CTest or GoogleTest suite."""

import re
import xml.etree.ElementTree as ET

import pytest
from harness import ROOT, SOURCES, line_of, unavailable

LEAKY = {f"Memory.Leaks{kind}" for kind in ("OnDevice", "Pinned", "Managed", "OnSecondGpu")}
CLEAN = {"Odd/Fixture.Clean/0", "Host.CleanWithNoGpu"}


def configure(lab, program, tests, *flags):
    """Returns the build folder of a project whose target `app` is this program, and its CTest."""
    cache = lab.build / "CMakeCache.txt"
    if not cache.exists():
        unavailable("CMake")
    cmake, ctest = (
        re.search(f"^CMAKE_{name}COMMAND:INTERNAL=(.*)", cache.read_text(), re.M)[1]
        for name in ("", "CTEST_")
    )
    build = lab.folder / "the build"
    (lab.folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(user NONE)
        enable_testing()
        include("{ROOT}/cmake/GpumemtraceGate.cmake")
        add_executable(app IMPORTED)
        set_target_properties(app PROPERTIES IMPORTED_LOCATION "{program}")
        {tests}""")
    command = f"-DGPUMEMTRACE_COMMAND={lab.build}/bin/gpumemtrace"
    lab.execute(cmake, "-GNinja", "-S", lab.folder, "-B", build, command, *flags)
    return build, ctest


def test_the_cmake_function_makes_a_test_a_gate(lab):
    driver = lab.programs / "driver"
    tests = f"""
        gpumemtrace_add_test(NAME clean COMMAND app no_leak)
        gpumemtrace_add_test(NAME leaky COMMAND app one_leak)
        gpumemtrace_add_test(NAME allowed COMMAND "{driver}" one_leak GATE --max-leak 1000)
        gpumemtrace_add_test(NAME idle COMMAND app no_cuda)"""
    build, ctest = configure(lab, driver, tests)

    results = lab.on_gpu(ctest, "--test-dir", build, status=8).stdout

    outcomes = dict(re.findall(r"#\d: (\w+) \.+[ *]+(\w+)", results))
    assert outcomes == {"clean": "Passed", "leaky": "Failed", "allowed": "Passed", "idle": "Failed"}
    assert ET.parse(build / "gpumemtrace/leaky.xml").getroot().get("failures") == "1"


@pytest.mark.sim_only
def test_discovered_google_tests_are_each_gated(lab):
    tests = """
        gpumemtrace_discover_tests(app)
        gpumemtrace_discover_tests(app TEST_PREFIX lax. GATE --max-leak 400)"""
    flags = "-DGPUMEMTRACE_RUN_FLAGS=--sim=2xh100"
    build, ctest = configure(lab, lab.programs / "google_tests", tests, flags)

    results = lab.execute(ctest, "--test-dir", build, status=8).stdout

    assert set(re.findall(r"(?m)^\s+\d+ - (\S+) \(Failed\)", results)) == LEAKY | {
        "lax.Memory.LeaksManaged",
        "lax.Memory.LeaksOnSecondGpu",
    }
    assert set(re.findall(r"#\d+: (\S+) \.+ +Passed", results)) > CLEAN
    assert "Host.DISABLED_Leaks (Disabled)" in results


def test_a_program_whose_tests_cannot_be_listed_fails(lab):
    build, ctest = configure(lab, "/bin/false", "gpumemtrace_discover_tests(app)")
    assert "app_NOT_LISTED (Failed)" in lab.execute(ctest, "--test-dir", build, status=8).stdout


def failed_tests(run):
    return set(re.findall(r"(?m)^\[  FAILED  \] (\S+\.[^\s,]+)", run.stdout))


@pytest.mark.sim_only
@pytest.mark.threads
def test_the_listener_fails_each_test_that_leaks_and_names_the_line(lab):
    command = [lab.programs / "google_tests", "--listen"]
    run = lab.trace(*command, gpus=2, status=1)

    assert failed_tests(run) == LEAKY
    line = line_of(SOURCES / "google_tests.cpp", "cudaMallocHost")
    assert re.search(rf"400 B from .* at google_tests.cpp:{line}\b", run.stdout)

    (lab.folder / "rules").write_text("leak:on_device\n")
    run = lab.trace(*command, gpus=2, suppressions=lab.folder / "rules", status=1)
    assert failed_tests(run) == {"Memory.LeaksPinned", "Memory.LeaksManaged"}

    unwatched = lab.on_gpu(*command, gpus=2, status=1)
    assert failed_tests(unwatched) == LEAKY | CLEAN and "Nothing is watching" in unwatched.stdout
