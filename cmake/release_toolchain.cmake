# conda-forge's compilers, whose binaries run on glibc 2.28. scripts/package.sh installs them, and
# names their folder and the processor in the environment.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR $ENV{GPUMEMTRACE_ARCH})
set(GPUMEMTRACE_GLIBC 2.28)

set(tools $ENV{GPUMEMTRACE_TOOLCHAIN}/bin/${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu)
set(CMAKE_C_COMPILER ${tools}-gcc)
set(CMAKE_CXX_COMPILER ${tools}-g++)
set(CMAKE_SKIP_RPATH ON)

# The header-only libraries are the system's, and must come after the older glibc's headers.
set(CMAKE_CXX_FLAGS_INIT "-idirafter /usr/include")
set(CMAKE_PREFIX_PATH /usr)
cmake_host_system_information(RESULT host QUERY OS_PLATFORM)
set(CMAKE_LIBRARY_ARCHITECTURE ${host}-linux-gnu)
set(CMAKE_PREFIX_PATH ${CMAKE_PREFIX_PATH} /usr/lib/${host}-linux-gnu/cmake)
set(GPUMEMTRACE_ZLIB $ENV{GPUMEMTRACE_TOOLCHAIN}-zlib/lib/libz.a CACHE FILEPATH "")
