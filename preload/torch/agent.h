// The agent is the Python code of agent.py, which runs inside a PyTorch program. It finds what no
// frame shows: the names of modules, and which tensors are parameters, gradients and optimizer
// state.
#pragma once

#include <cstdint>

namespace gpumemtrace::preload {

// Looks up what the agent needs, once. It calls the loader, so the session's lock must not be held.
void find_python_functions();
bool has_python_functions();

// The number that the thread's next autograd node will have.
uint64_t next_node_number();

// If the agent has errands, the main thread runs it before its next line of Python. Any thread may
// call this, with or without the GIL.
void wake_agent_if_wanted();

}  // namespace gpumemtrace::preload
