#include "hbmfit/job/job_options.h"

#include <array>

namespace hbmfit {

std::span<const JobOption> job_options() {
  using enum JobOption::Of;
  using J = JobOptions;
  static constexpr auto options = std::to_array<JobOption>({
      {"--on", "HW", &J::hardware, hardware,
       "The hardware. Give a TPU slice such as `v5e-16` or `v5p-4x4x8`, a kind and a count of "
       "devices such as `h100:8`, `8xH100` or `cpu:8`, or a kind alone. `hbmfit list hardware` "
       "lists the kinds."},
      {"--slices", "N", &J::slices, hardware,
       "The number of such slices, for a job that spans several."},
      {"--memory", "SIZE", &J::memory, hardware,
       "How much of each device the job may use, such as `24GiB`. It replaces the catalogue's "
       "figure."},
      {"--mem-fraction", "F", &J::mem_fraction, hardware,
       "The share of each device that the job has set for itself, such as `0.9` or `90%`."},
      {"--jax-version", "V", &J::jax_version, hardware,
       "The job's release of JAX, which decides its default share of a GPU, and how XLA lays out "
       "products. The default is the release that the job shows, or else the newest."},
      {"--host-memory", "SIZE", &J::host_memory, hardware,
       "The RAM of each host. With this option, loading a model must fit in it too."},
      {"--framework", "jax|maxtext|levanter|torch-xla|vllm|iree", &J::framework, both,
       "The framework that runs the job. It sets the defaults, and the advice is in its terms. For "
       "a model, `jax` means a hand-written step and `torch-xla` means FSDPv2."},
      {"--mesh", "AXES", &J::mesh, both,
       "The size of each mesh axis, over all slices, such as `fsdp=4,tensor=2`. An axis that is "
       "left out has size 1. A model's axes are `data`, `fsdp`, `expert`, `context`, `tensor`, "
       "`pipeline` and `zero1`, a data axis that also splits the optimizer's state."},
      {"--batch", "N", &J::batch, both,
       "The examples in one optimizer step, over all devices. In serving, the requests that must "
       "fit at once."},
      {"--per-device-batch", "N", &J::per_device_batch, both,
       "The same batch, divided by the number of devices."},
      {"--grad-accum", "N", &J::grad_accum, both,
       "Accumulate gradients over this many parts of the batch."},
      {"--batch-axis", "ARG:DIM", &J::batch_axis, program,
       "The argument and dimension that hold the batch, if the report chose the wrong ones. ARG is "
       "an argument's number, its path (`state.params.wq`), the start of a path, or a pattern with "
       "`*`."},
      {"--donate", "ARG,...", &J::donate, program,
       "Donate these arguments, as `donate_argnums` does."},
      {"--shard", "ARG=SPEC", &J::shard, program,
       "Shard an argument, and the result that replaces it. `x=(data,None)` gives a PartitionSpec, "
       "`state=largest(data)` splits each array on the largest dimension that the axis divides, "
       "and `%dot.12=(data,None)` constrains a value that `hbmfit hlo` names. It may be repeated."},
      {"--module", "NAME", &J::module, program,
       "Which of PyTorch/XLA's saved graphs to change. The default is the last, and the others "
       "must fit as they are."},
      {"--verify", "", &J::verify, program,
       "Compile the program with XLA, and use its total in place of the estimate. It needs "
       "StableHLO text, `--on` and JAX, but no device, unless that is an AMD GPU. `HBMFIT_PYTHON` "
       "may name the Python that has JAX. `plan` compiles its plans in order until one fits."},
      {"--task", "train|infer|serve", &J::task, model,
       "What the model does. `infer` is one forward pass with every position's logits, and `serve` "
       "keeps a key-value cache."},
      {"--seq", "N", &J::seq, model, "The tokens in each example."},
      {"--lora", "RANK", &J::lora, model,
       "Freeze the model, and train adapters of this rank on every dense layer except the routed "
       "experts."},
      {"--param-dtype", "DTYPE", &J::param_dtype, model,
       "The type of the weights. It is `f32`, `bf16` or `f16`, or one of the quantised types "
       "`fp8`, `s8`, `s4` and `f4e2m1fn`. Those have a scale for each channel, or below 8 bits for "
       "each 128 inputs, and leave embeddings and norms wide."},
      {"--compute-dtype", "f32|bf16|f16", &J::compute_dtype, model, "The type of the activations."},
      {"--grad-dtype", "f32|bf16|f16", &J::grad_dtype, model, "The type of the gradients."},
      {"--mu-dtype", "DTYPE", &J::mu_dtype, model, "The type of the optimizer's first moment."},
      {"--kv-dtype", "DTYPE", &J::kv_dtype, model,
       "The type of the key-value cache. The state of a linear-attention or state-space layer "
       "keeps its own type."},
      {"--optimizer", "adam|adamw|adafactor|sgd|lion|muon", &J::optimizer, model, "The optimizer."},
      {"--remat", "none|dots|full|POLICY", &J::remat, model,
       "What the backward pass recomputes. POLICY is one of the framework's own, such as "
       "`save_qkv_proj` or `nested`, or a list of MaxText's names for the values to keep."},
      {"--offload", "none|optimizer|NAME,...", &J::offload, model,
       "What is kept in the host's RAM. NAME is MaxText's name for a value, such as "
       "`decoder_layer_input` or `query_proj`."},
      {"--attention", "dense|flash|block=N", &J::attention, model,
       "How attention is computed. `flash`, or `splash`, is a fused kernel, and `block=N` takes N "
       "queries at a time."},
      {"--loss-block", "none|positions=N|vocab=N", &J::loss_block, model,
       "Compute the loss for N positions, or N words of the vocabulary, at a time."},
      {"--resident", "NAME=SIZE", &J::resident, model,
       "Something else that stays on each device, and is taken off the capacity. `NAME=MODEL` "
       "counts a second model, sharded as the first is. It may be repeated."},
      {"--no-scan", "", &J::no_scan, model, "The layers are unrolled, and not in a `scan`."},
      {"--no-donate", "", &J::no_donate, both,
       "Do not donate a model's state, and add no donation to a program's plan."},
  });
  return options;
}

bool is_given(const JobOptions& options, const JobOption& option) {
  return std::visit(
      [&](auto member) {
        return options.*member != std::remove_cvref_t<decltype(options.*member)>{};
      },
      option.member);
}

void give(JobOptions& options, const JobOption& option, std::string value) {
  if (const auto* const text = std::get_if<0>(&option.member)) {
    options.** text = std::move(value);
  } else if (const auto* const list = std::get_if<1>(&option.member)) {
    (options.**list).push_back(std::move(value));
  } else {
    options.*std::get<2>(option.member) = true;
  }
}

}  // namespace hbmfit
