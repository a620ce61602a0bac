// Masks the secrets in a state that was made without masking.
#pragma once

#include "ledger/state/image.h"

namespace gpumemtrace::report {

void mask_secrets(ledger::StateImage& image);

}  // namespace gpumemtrace::report
