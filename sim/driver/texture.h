// What the rest of the driver needs of textures and surfaces.
#pragma once

#include "driver/context.h"

namespace sim {

void reclaim_textures(const Context& context);

}  // namespace sim
