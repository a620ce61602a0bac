"""CMake warns where a test on the simulated GPU has a runtime that cannot run there."""

import re

import pytest
from harness import ROOT, unavailable

PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(user NONE)
enable_testing()
include("{root}/cmake/GpumemtraceGate.cmake")
foreach(name CUDA::cudart CUDA::cudart_static kernels)
  add_library(${{name}} INTERFACE IMPORTED)
endforeach()
target_link_libraries(kernels INTERFACE CUDA::cudart_static)
foreach(name direct indirect shared on_gpu)
  add_executable(${{name}} IMPORTED)
  set_target_properties(${{name}} PROPERTIES IMPORTED_LOCATION /bin/true)
endforeach()
gpumemtrace_discover_tests(direct GATE --sim=t4)
gpumemtrace_add_test(NAME indirect COMMAND indirect GATE --sim)
gpumemtrace_add_test(NAME shared COMMAND shared GATE --sim)
gpumemtrace_add_test(NAME on_gpu COMMAND on_gpu)
target_link_libraries(direct INTERFACE CUDA::cudart_static)
target_link_libraries(indirect INTERFACE kernels)
target_link_libraries(shared INTERFACE CUDA::cudart)
target_link_libraries(on_gpu INTERFACE CUDA::cudart_static)
"""


@pytest.mark.parametrize(("flags", "more"), [("", []), ("--sim", ["on_gpu"])])
def test_each_static_runtime_under_the_simulator_is_named(lab, flags, more):
    cache = lab.build / "CMakeCache.txt"
    if not cache.exists():
        unavailable("CMake")
    cmake = re.search("^CMAKE_COMMAND:INTERNAL=(.*)", cache.read_text(), re.M)[1]
    (lab.folder / "CMakeLists.txt").write_text(PROJECT.format(root=ROOT))
    settings = f"-DGPUMEMTRACE_RUN_FLAGS={flags}", "-DGPUMEMTRACE_COMMAND=/bin/true"

    said = lab.execute(cmake, "-GNinja", "-S", lab.folder, "-B", ".", *settings).stderr

    assert re.findall(r"(\w+) links the static", said) == ["direct", "indirect", *more]
