#include "hbmfit/frameworks/attention_kernel.h"

#include "hbmfit/hardware/vendor.h"

namespace hbmfit {

bool has_attention_kernel(Framework framework, Backend backend, const Device* device) {
  if (backend != Backend::gpu) return backend != Backend::cpu;
  if (framework == Framework::torch_xla) return false;  // its kernel is written for TPUs
  if (device == nullptr) return true;
  if (is_trainium(*device)) return false;
  // JAX's own is cuDNN's. MaxText and Levanter call Transformer Engine, which ROCm has ported to
  // the Instinct series: AMD's recipes for MaxText say `attention: cudnn_flash_te` too.
  if (is_amd(*device)) return framework != Framework::jax && is_instinct(*device);
  return device->kind != "t4" && !device->kind.starts_with("v100");  // cuDNN's needs Ampere
}

}  // namespace hbmfit
