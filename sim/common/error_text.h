// Messages for the error codes that the driver and the runtime number alike.
#pragma once

namespace sim {

/// Programs match on the common messages. For any other code, its name is the message.
inline const char* error_message(int code, const char* name) {
  switch (code) {
    case 0: return "no error";
    case 1: return "invalid argument";
    case 2: return "out of memory";
    case 3: return "initialization error";
    case 4: return "driver shutting down";
    case 100: return "no CUDA-capable device is detected";
    case 101: return "invalid device ordinal";
    case 201: return "invalid device context";
    case 400: return "invalid resource handle";
    case 801: return "operation not supported";
    case 900: return "operation not permitted when stream is capturing";
    default: return name;
  }
}

}  // namespace sim
