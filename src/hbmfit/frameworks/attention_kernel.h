#pragma once

#include "hbmfit/frameworks/framework.h"
#include "hbmfit/hardware/catalogue.h"

namespace hbmfit {

// Whether the fused attention that we advise for a framework runs on this device. A GPU of an
// unknown kind, whose `device` is null, is taken for a recent one of NVIDIA's.
bool has_attention_kernel(Framework framework, Backend backend, const Device* device);

}  // namespace hbmfit
