// cudaGetDeviceProperties, for the layouts of CUDA 12 and 13.
#pragma once

namespace cudart {

void get_properties(void* properties, int device, int major_version);

}  // namespace cudart
