// The functions of CPython's C API that the agent needs. They are the same in 3.10 to 3.14.
#pragma once

#include <sys/types.h>

#include "preload/stacks/python_frames.h"

namespace gpumemtrace::preload {

struct PyObject;
using PyFunction = PyObject* (*)(PyObject* self, PyObject* arguments);

struct PyMethodDef {
  static constexpr int takes_a_tuple = 1;
  const char* name;
  PyFunction function;
  int flags = takes_a_tuple;
  const char* documentation = nullptr;
};

#define GPUMEMTRACE_PYTHON_API(ENTRY)                                       \
  ENTRY(Py_AddPendingCall, int(int (*)(void*), void*))                      \
  ENTRY(Py_IsInitialized, int())                                            \
  ENTRY(Py_BuildValue, PyObject*(const char*, ...))                         \
  ENTRY(Py_CompileString, PyObject*(const char*, const char*, int))         \
  ENTRY(Py_DecRef, void(PyObject*))                                         \
  ENTRY(PyArg_ParseTuple, int(PyObject*, const char*, ...))                 \
  ENTRY(PyCapsule_New, PyObject*(void*, const char*, void (*)(PyObject*)))  \
  ENTRY(PyCFunction_NewEx, PyObject*(const PyMethodDef*, PyObject*, void*)) \
  ENTRY(PyDict_GetItemString, PyObject*(PyObject*, const char*))            \
  ENTRY(PyErr_Clear, void())                                                \
  ENTRY(PyErr_ExceptionMatches, int(PyObject*))                             \
  ENTRY(PyErr_Fetch, void(PyObject**, PyObject**, PyObject**))              \
  ENTRY(PyErr_Restore, void(PyObject*, PyObject*, PyObject*))               \
  ENTRY(PyEval_EvalCode, PyObject*(PyObject*, PyObject*, PyObject*))        \
  ENTRY(PyEval_GetBuiltins, PyObject*())                                    \
  ENTRY(PyGC_Disable, int())                                                \
  ENTRY(PyGC_Enable, int())                                                 \
  ENTRY(PyObject_CallFunction, PyObject*(PyObject*, const char*, ...))      \
  ENTRY(PyObject_CallObject, PyObject*(PyObject*, PyObject*))               \
  ENTRY(PyObject_GetAttrString, PyObject*(PyObject*, const char*))          \
  ENTRY(PySys_GetObject, PyObject*(const char*))                            \
  ENTRY(PyExc_RecursionError, PyObject*)                                    \
  ENTRY(_Py_NoneStruct, PyObject)

struct PythonApi {
#define GPUMEMTRACE_MEMBER(name, ...) std::add_pointer_t<__VA_ARGS__> name = nullptr;
  GPUMEMTRACE_PYTHON_API(GPUMEMTRACE_MEMBER)
#undef GPUMEMTRACE_MEMBER

  // Returns whether the interpreter has them all.
  bool load(const Interpreter& interpreter) {
    bool has_all = true;
#define GPUMEMTRACE_LOAD(name, ...)                                     \
  (name) = reinterpret_cast<decltype(name)>(interpreter.symbol(#name)); \
  has_all = has_all && (name) != nullptr;
    GPUMEMTRACE_PYTHON_API(GPUMEMTRACE_LOAD)
#undef GPUMEMTRACE_LOAD
    return has_all;
  }
};

#undef GPUMEMTRACE_PYTHON_API

}  // namespace gpumemtrace::preload
