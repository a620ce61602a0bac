// The linker sends each library's calls of __cxa_atexit here, so that it has no static destructors.
// Those of the C++ library inside each would overflow glibc's first list of 32 exit handlers.
// exit() then frees a second list, and hangs there if a signal handler has interrupted malloc().
extern "C" {

int __real___cxa_atexit(void (*function)(void*), void* object, void* library);

// atexit() gives no object.
int __wrap___cxa_atexit(void (*function)(void*), void* object, void* library) {
  return object == nullptr ? __real___cxa_atexit(function, object, library) : 0;
}
}
