#include "hbmfit/api/devices.h"

#include "command.h"
#include "progress_line.h"
#include "terminal.h"

namespace hbmfit::app {
namespace {

int run_devices(const Arguments& arguments) {
  const DevicesReport report = with_progress([&] {
    return devices({.paste = value_of(arguments, "PASTE"),
                    .root = value_of(arguments, "--root").value_or("")});
  });
  print(arguments.contains("--json") ? devices_json(report)
                                     : devices_text(report, terminal_style()));
  return exit_answered;
}

}  // namespace

Command devices_command() {
  return {
      .name = "devices",
      .summary = "Say who holds the memory, on this machine or in a pasted listing.",
      .details =
          "It reads NVIDIA and AMD GPUs, TPUs and the host's RAM. That needs Linux but not root, "
          "and it never opens a device for work. For a TPU it shows the holder but not the use, "
          "which only the holder knows.",
      .examples = R"(  hbmfit devices
  hbmfit devices smi.txt
  ssh gpu-host nvidia-smi | hbmfit devices -)",
      .options =
          {{"PASTE", "FILE",
            "What `nvidia-smi`, `rocm-smi`, `amd-smi` or `tpu-info` printed, as a table, CSV, JSON "
            "or XML, or `-` for standard input. For CSV with `noheader`, paste the command too."},
           {"--root", "DIR",
            "Read `DIR/proc` and `DIR/sys`, in a container that has the host's mounted there."},
           {"--json", "",
            "Print JSON, with null for what is unknown. Each of `devices` has `index`, `vendor`, "
            "`name`, `uuid`, `address`, `parent` (of a MIG slice), `total_bytes`, `used_bytes`, "
            "`free_bytes`, `reserved_bytes`, `used_share` and `unaccounted_bytes`. Each of "
            "`processes` has `device`, `device_index`, `pid`, `bytes`, `user`, `command` and "
            "`age_seconds`; `lists_processes` is false if a paste has no such list. `host` has "
            "`total_bytes`, `available_bytes`, `cgroup_limit_bytes` and `cgroup_used_bytes`. "
            "`tool` and `notes` say what was read."}},
      .run = run_devices};
}

}  // namespace hbmfit::app
