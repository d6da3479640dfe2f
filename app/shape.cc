#include "hbmfit/api/shape.h"

#include "command.h"
#include "terminal.h"

namespace hbmfit::app {
namespace {

int run_shape(const Arguments& arguments) {
  const ShapeReport report = size_shape({.shape = value_of(arguments, "SHAPE").value(),
                                         .dtype = value_of(arguments, "--dtype"),
                                         .hardware = value_of(arguments, "--on"),
                                         .slices = value_of(arguments, "--slices"),
                                         .mesh = value_of(arguments, "--mesh"),
                                         .spec = value_of(arguments, "--spec")});
  print(arguments.contains("--json") ? shape_json(report) : shape_text(report, terminal_style()));
  return exit_answered;
}

}  // namespace

Command shape_command() {
  return {.name = "shape",
          .summary = "Say how large an array is, with its padding and on each device.",
          .details =
              "A bounded dimension counts at its bound, and a tuple is the sum of its arrays. Each "
              "shard is cut first and padded afterwards.",
          .examples = R"(  hbmfit shape 'bf16[2,4096,128258]{1,2,0:T(8,128)(2,1)}'
  hbmfit shape 'torch.Size([65536, 3])' --dtype float32 --on v4
  hbmfit shape 'f32[8192,28672]' --mesh fsdp=4,tensor=2 --spec fsdp,tensor)",
          .options =
              {{.name = "SHAPE",
                .value_name = "TEXT",
                .help = "A shape such as `bf16[2,4096]`, `tensor<2x4096xbf16>`, "
                        "`ShapeDtypeStruct(shape=(2, 4096), dtype=bfloat16)`, "
                        "`ShapedArray(bfloat16[2,4096])` or `torch.Size([2, 4096])`.",
                .required = true},
               {"--dtype", "DTYPE", "The element type, if the shape names none."},
               {"--on", "HW",
                "Pad the array as this hardware usually would. A layout from a log is surer, as "
                "the compiler may choose another."},
               {"--slices", "N", "The number of slices that `--mesh` spans."},
               {"--mesh", "AXES", "The mesh, such as `fsdp=4,tensor=2`."},
               {"--spec", "SPEC",
                "The axes that split each dimension. Write `fsdp,None`, `P('x', None, ('y', "
                "'z'))`, or PyTorch/XLA's axis numbers."},
               {"--json", "",
                "Print JSON. It has `shape`, `basis`, `bytes` and `unpadded_bytes` for the whole "
                "array, and `device_shape`, `device_bytes`, `padded_dimensions`, `fixes` and "
                "`notes`. A mesh adds `devices`, and a `split` with `shards`, `copies`, `uneven` "
                "and `waste_bytes`. `even_split` is the same for a spec that divides."}},
          .run = run_shape};
}

}  // namespace hbmfit::app
