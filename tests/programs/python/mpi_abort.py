"""Two ranks hold memory. One calls MPI_Abort, and mpirun then ends the other."""

import ctypes

mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
cuda = ctypes.CDLL("libcudart.so.13")
world = ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world"))
rank, block = ctypes.c_int(), ctypes.c_void_p()
mpi.MPI_Init(None, None)
mpi.MPI_Comm_rank(world, ctypes.byref(rank))
cuda.cudaMalloc(ctypes.byref(block), (rank.value + 1) << 20)
mpi.MPI_Barrier(world)
if rank.value == 0:
    mpi.MPI_Abort(world, 3)
mpi.MPI_Barrier(world)
