#include "hbmfit/api/mesh.h"

#include "command.h"
#include "hbmfit/report/page.h"
#include "report_options.h"
#include "terminal.h"

namespace hbmfit::app {
namespace {

int run_mesh(const Arguments& arguments) {
  const Presentation presentation = presentation_of(arguments);
  const MeshReport report = place_mesh({.hardware = value_of(arguments, "HW").value(),
                                        .mesh = value_of(arguments, "--mesh").value(),
                                        .topology = value_of(arguments, "--topology"),
                                        .dcn = value_of(arguments, "--dcn"),
                                        .slices = value_of(arguments, "--slices")});
  present(
      presentation.output == Output::json ? mesh_json(report) : mesh_text(report, terminal_style()),
      [&] { return mesh_html(report); }, presentation);
  return exit_answered;
}

}  // namespace

Command mesh_command() {
  return {
      .name = "mesh",
      .summary = "Say whether JAX accepts a mesh, and which device should go where.",
      .details =
          "It predicts what `create_device_mesh` and PyTorch/XLA's `HybridMesh` will do, finds an "
          "order of the devices with short rings, and estimates the time of each axis's "
          "collectives. Device ids count cores first, then x, y and z, and then slices.",
      .examples = R"(  hbmfit mesh v4-128 --mesh fsdp=8,tensor=8
  hbmfit mesh v5p-512 --topology 4x4x16 --mesh fsdp=-1,tensor=4
  hbmfit mesh v6e-256 --slices 4 --mesh data=4,fsdp=256)",
      .options = {{.name = "HW",
                   .value_name = "HW",
                   .help = "One slice, such as `v4-32` or `h100:16`. A kind alone takes its size "
                           "from the other options.",
                   .required = true},
                  {.name = "--mesh",
                   .value_name = "AXES",
                   .help = "The axes and their sizes, with the busiest last. One size may be -1.",
                   .required = true},
                  {"--topology", "XxYxZ",
                   "The slice's chips, if they are not in the default shape."},
                  {"--slices", "N",
                   "The number of slices that `--mesh` spans. Its first axes cross them."},
                  {"--dcn", "AXES",
                   "The slices along each axis, as in `create_hybrid_device_mesh`. `--mesh` is "
                   "then one slice's."},
                  {"--json", "",
                   "Print JSON. `order` has hbmfit's device ids, row-major over `shape`. `jax`, "
                   "`jax_split` and `torch_xla` have the frameworks' orders, or null for a "
                   "refusal, which `jax_refusal` and `nearest` explain. `older_split_may_fail` and "
                   "`torch_xla_splits` warn of older releases. Each of `axes` has `links`, "
                   "`spans`, `islands` (slices or hosts), `ring_hops`, and `seconds` for "
                   "`timed_bytes`. `hardware` and `dcn` describe the slices."},
                  output_option("--html")},
      .run = run_mesh};
}

}  // namespace hbmfit::app
