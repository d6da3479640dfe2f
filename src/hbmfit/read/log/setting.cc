#include <algorithm>
#include <array>

#include "hbmfit/base/decimal.h"
#include "hbmfit/base/text.h"
#include "hbmfit/frameworks/pool.h"
#include "hbmfit/read/log/context.h"
#include "hbmfit/read/log/phrase.h"

namespace hbmfit::log {
namespace {

struct Marker {
  Framework framework;
  std::string_view flat_text;
};

// These are paths and the frameworks' own phrases, since a mere name may be in any setting or
// warning. Most specific first: vLLM runs on PyTorch or JAX, and JAX's own logs are full of
// TensorFlow's paths, since XLA used to live there.
constexpr auto markers = std::to_array<Marker>({
    {Framework::vllm, "/vllm/"},
    {Framework::vllm, "/tpu_inference/"},
    {Framework::vllm, "vllm_model."},
    {Framework::vllm, "(vllmworker"},
    {Framework::vllm, "(enginecore"},
    {Framework::levanter, "levanter/"},
    {Framework::maxtext, "maxtext/"},
    {Framework::iree, "whileinvokingnativefunction"},
    {Framework::iree, "/iree/"},
    {Framework::iree, "iree-run-"},
    {Framework::iree, "iree-compile"},
    {Framework::iree, "/vm/list.c"},
    {Framework::iree, ".mlir:"},
    {Framework::torch_tpu, "torch_tpu/_internal"},
    {Framework::torch_tpu, "torch_tpu._internal"},
    {Framework::torch_tpu, "thetpuranoutofmemorywhile"},
    {Framework::torch_xla, "torch_xla/"},
    {Framework::torch_xla, "/torch-xla"},
    {Framework::torch_xla, "pt-xla-profiler"},
    {Framework::torch_xla, "badstatusoraccess"},
    {Framework::torch_xla, "xrtexecute"},
    {Framework::torch_xla, "xrtcompile"},
    {Framework::torch_xla, "xrtallocate"},
    {Framework::torch_xla, "xla_client/"},
    {Framework::torch_tpu, "/torch_tpu/"},
    {Framework::torch_tpu, ".to(tpu)"},
    {Framework::torch_tpu, "torch.device(tpu)"},
    {Framework::torch_tpu, "torch.tpu."},
    {Framework::pytorch, "bypytorch"},
    {Framework::jax, "jax/"},
    {Framework::jax, "jaxlib"},
    {Framework::jax, "jax."},
    {Framework::jax, "jax_platforms"},
    {Framework::jax, "jaxhasremoved"},
    {Framework::jax, "op_name=jit("},
    {Framework::jax, "op_name=pjit("},
    {Framework::jax, "op_name=pmap("},
    {Framework::jax, "/jit(main)/"},
    {Framework::jax, "xlaruntimeerror"},
    {Framework::jax, "namedsharding("},
    {Framework::jax, "productofmesh_shape"},
    {Framework::pytorch, "torch/"},
    {Framework::pytorch, "torch."},
    {Framework::pytorch, "outofmemory.triedtoallocate"},
    {Framework::pytorch, "error:cudaerror:"},
    {Framework::pytorch, "defaultcpuallocator"},
    {Framework::tensorflow, "tensorflow/python"},
    {Framework::tensorflow, "tensorflow.python"},
    {Framework::tensorflow, "resourceexhaustederror"},
    {Framework::tensorflow, "oomwhenallocating"},
    {Framework::tensorflow, "dsttensorisnot"},
    {Framework::tensorflow, "op_type="},
    {Framework::tensorflow, "[[{{node"},
    {Framework::tensorflow, "keras/"},
    {Framework::unknown, "reactant"},  // Julia's, which builds XLA as JAX does
    {Framework::jax, "org_tensorflow"},
    {Framework::jax, "external/xla/"},
    {Framework::jax, "programjit_"},
    {Framework::jax, "logical_axis_index"},
    {Framework::tensorflow, "external/local_"},
    {Framework::tensorflow, "tensorflow/"},
});

bool mentions(const std::vector<Transcript>& transcripts, std::string_view flat_text) {
  return std::ranges::any_of(transcripts, [&](const Transcript& t) {
    return contains(t.flat, flat_text) || contains(t.origin_names, flat_text);
  });
}

Framework framework_of(const std::vector<Transcript>& transcripts, const Evidence& evidence) {
  const Symptom symptom = evidence.failure.symptom;
  const Framework speaker = evidence.failure.framework;
  if (symptom == Symptom::not_a_tensor || symptom == Symptom::input_mismatch ||
      symptom == Symptom::stack) {
    return Framework::iree;
  }
  const auto* const marker = std::ranges::find_if(
      markers, [&](const Marker& m) { return mentions(transcripts, m.flat_text); });
  if (marker == markers.end() ||
      (speaker != Framework::unknown && marker->framework != Framework::vllm))
    return speaker;
  const bool on_tpu = evidence.backend == Backend::tpu;
  return marker->framework == Framework::pytorch && on_tpu ? Framework::torch_xla
                                                           : marker->framework;
}

// As jax.print_environment_info(), pip and MaxText print it, and as a folder's name may have it.
// jaxlib comes first, since it is what sets the pool up.
constexpr auto release_phrases = std::to_array<std::string_view>({
    R"(jaxlib (?:version|\.__version__)? [:=-]{0,2} v? (?P<release>\d\.\d+\.\d+))",
    R"(jax (?:version|\.__version__)? [:=-]{0,2} v? (?P<release>\d\.\d+\.\d+))",
});

// What JAX had renamed, or no longer ran on, by the time that its pool began to grow.
constexpr auto signs_of_earlier_release = std::to_array<std::string_view>({
    "xlaruntimeerror",
    R"(jaxlib\.xla_extension)",
    "external/org_tensorflow/",
    R"(python3\.(?:[6-9]|10|11)/(?:site|dist)-packages/jax)",
});

std::optional<Release> jax_release_in(const std::vector<Transcript>& transcripts) {
  for (const std::string_view phrase : release_phrases) {
    for (const Transcript& transcript : transcripts) {
      for (const Match& match : find_some(whole(transcript), phrase)) {
        // Other packages' names end in "jax" too.
        const std::size_t start = transcript.origins[match.span.begin];
        const char lead = start > 0 ? transcript.source[start - 1] : ' ';
        if (!is_letter(lead) && lead != '-' && lead != '_')
          return parse_release(flat_of(capture(match, "release").value()));
      }
    }
  }
  for (const std::string_view phrase : signs_of_earlier_release) {
    for (const Transcript& transcript : transcripts) {
      if (find(whole(transcript), phrase)) return some_earlier_release;
    }
  }
  return std::nullopt;
}

// As a shell, a launcher or os.environ has the settings that frameworks/pool.h describes.
std::optional<double> pool_share_in(const std::vector<Transcript>& transcripts) {
  std::optional<double> share;
  for (const Transcript& transcript : transcripts) {
    for (const Match& match : find_some(
             whole(transcript), R"(client_mem_fraction [\]:=,]{1,2} (?P<share>0?\.\d{1,4}|1))")) {
      const std::string_view text = flat_of(capture(match, "share").value());
      if (const double value = parse_decimal(text).value_or(0); value >= 0.01) share = value;
    }
  }
  const auto stops_growth = [](const Transcript& transcript) {
    return find(whole(transcript), R"(xla_python_client_preallocate [\]:=,]{1,2} (?:false|0))") ||
           find(whole(transcript),
                R"(xla_python_client_allocator [\]:=,]{1,2} (?:platform|cuda_async|vmm))");
  };
  if (!share && std::ranges::any_of(transcripts, stops_growth)) share = fixed_share;
  return share;
}

}  // namespace

void read_setting(const std::vector<Transcript>& transcripts, Evidence& evidence) {
  evidence.backend = evidence.failure.backend;
  if (evidence.backend == Backend::unknown) {
    if (mentions(transcripts, "cuda") || mentions(transcripts, "gpu") ||
        mentions(transcripts, "rocm")) {
      evidence.backend = Backend::gpu;
    }
    if (mentions(transcripts, "libtpu") || mentions(transcripts, "tpu_worker") ||
        mentions(transcripts, ":tpu")) {
      evidence.backend = Backend::tpu;
    }
  }
  evidence.framework = framework_of(transcripts, evidence);
  evidence.jax_release = jax_release_in(transcripts);
  evidence.pool_share = pool_share_in(transcripts);
}

}  // namespace hbmfit::log
