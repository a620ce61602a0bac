"""Makes and ends one of a library's handles three times: library_leftovers.py LIBRARY FOLDER.

Whatever the profiler then reports as live is what the library keeps for itself.
"""

import ctypes
import glob
import sys
import sysconfig
from ctypes import byref, c_int, c_void_p

name = sys.argv[1]
handle = c_int() if name == "cufft" else c_void_p()
create, arguments, destroy = {
    "cublas": ("cublasCreate_v2", (), "cublasDestroy_v2"),
    "cudnn": ("cudnnCreate", (), "cudnnDestroy"),
    "cufft": ("cufftPlan1d", (4099, 0x29, 1), "cufftDestroy"),
}[name]
wheels = f"{sysconfig.get_path('platlib')}/nvidia/*/lib"
paths = [
    path for folder in (*sys.argv[2:], wheels) for path in glob.glob(f"{folder}/lib{name}*.so.*")
]
paths = [path for path in paths if f"/lib{name}.so." in path or "stand_in" in path]
if not paths:
    print(f"not asked: lib{name} was not found")
    sys.exit()
print(f"library: {paths[0]}")
library = ctypes.CDLL(paths[0])
for _ in range(3):
    status = getattr(library, create)(byref(handle), *arguments)
    print(f"{create}={status}")
    if status == 0:
        print(f"{destroy}={getattr(library, destroy)(handle)}")
