// The few functions of ggml that describe a buffer. One build lacks ggml_get_name().
#include <cuda.h>
#include <stdlib.h>

struct Buffer {
  CUdeviceptr address;
  size_t size_bytes;
};

struct Buffer* ggml_backend_buft_alloc_buffer(struct Buffer* room, size_t size_bytes) {
  room->size_bytes = size_bytes;
  return cuMemAlloc(&room->address, size_bytes) == CUDA_SUCCESS ? room : NULL;
}

void* ggml_backend_buffer_get_base(struct Buffer* buffer) { return (void*)buffer->address; }
size_t ggml_backend_buffer_get_size(struct Buffer* buffer) { return buffer->size_bytes; }

#ifdef NAMES_TENSORS
const char* ggml_get_name(const char* tensor) { return tensor; }
#endif

// A type of buffer may leave the work to the function above, or do it by itself.
struct Buffer* ggml_backend_buft_alloc_buffer_n(struct Buffer* room, const char** tensors,
                                                int count) {
  (void)tensors;
  room->size_bytes = (size_t)count << 20;
  if (getenv("BY_DEFAULT") != NULL) return ggml_backend_buft_alloc_buffer(room, room->size_bytes);
  return cuMemAlloc(&room->address, room->size_bytes) == CUDA_SUCCESS ? room : NULL;
}

// The call goes through the loader, as it does between the libraries of a real ggml.
CUdeviceptr create_handle(void) {
  static struct Buffer buffer;
  const char* tensors[] = {"cache_k_l0", "cache_v_l0"};
  if (getenv("FOR_TENSORS") != NULL)
    return ggml_backend_buft_alloc_buffer_n(&buffer, tensors, 2)->address;
  return ggml_backend_buft_alloc_buffer(&buffer, 1 << 20)->address;
}
