#include "hbmfit/read/lowered.h"

#include "hbmfit/base/error.h"
#include "hbmfit/base/limits.h"
#include "hbmfit/read/hlo/hlo.h"
#include "hbmfit/read/mlir/mlir.h"
#include "hbmfit/read/proto/proto.h"
#include "hbmfit/read/saved_graphs.h"

namespace hbmfit {

std::vector<Program> read_lowered(Input& input) {
  std::vector<Program> programs;
  if (input.format == Format::mlir) {
    programs.push_back(read_stablehlo(*input.stream));
  } else if (input.format == Format::hlo) {
    programs.push_back(read_hlo(*input.stream));
  } else if (input.format == Format::saved_graphs) {
    programs = read_saved_graphs(*input.stream);
  } else if (input.format == Format::proto) {
    for (CompiledProgram& module : read_proto(read_all(*input.stream, limits::program_bytes)))
      programs.push_back(std::move(module.program));
  } else if (is_for_iree(input.format)) {
    throw Error("is for IREE, and not a program of XLA's. `hbmfit explain` reads it");
  } else {
    throw Error(
        "is not a program. Save one with open(\"step.mlir\", \"w\").write("
        "jax.jit(step).lower(*args).as_text(debug_info=True))");
  }
  return programs;
}

IreeModule read_iree_module(Input& input) {
  if (input.format == Format::vmfb) return read_vmfb(*input.stream);
  if (input.format == Format::iree_mlir || input.format == Format::mlir)
    return read_iree_mlir(*input.stream);
  throw Error("is not an IREE module: expected MLIR as text, or a .vmfb");
}

}  // namespace hbmfit
