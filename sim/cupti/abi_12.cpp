// What is particular to libcupti.so.12.
#include "cupti/settings.h"

const uint32_t sim::cupti::kOwnVersion = 28;
