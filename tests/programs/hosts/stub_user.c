// A plug-in that calls the stubs of a library which it depends on.
#include <stddef.h>
#include <stdio.h>

void* use_stubs(void* unused);
int cuMemAlloc_v2(void** address, size_t size_bytes);

void* use_stubs_of_dependency(void* unused) {
  const int* stub_calls = use_stubs(unused);
  void* address = NULL;
  printf("own_cuMemAlloc=%d\n", cuMemAlloc_v2(&address, 4000));
  printf("all_stub_calls=%d\n", *stub_calls);
  return (void*)stub_calls;
}
