#include <fmt/core.h>

#include "command.h"
#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"
#include "hbmfit/report/cause_list.h"
#include "hbmfit/report/hardware_list.h"
#include "hbmfit/report/model_list.h"
#include "terminal.h"

namespace hbmfit::app {
namespace {

int run_list(const Arguments& arguments) {
  const std::string what = lower(value_of(arguments, "WHAT").value());
  const bool as_json = arguments.contains("--json");
  if (what == "causes") {
    print(as_json ? causes_json() : causes_text(terminal_style()));
  } else if (what == "hardware") {
    print(as_json ? hardware_json() : hardware_text(terminal_style()));
  } else if (what == "models") {
    print(as_json ? models_json() : models_text(terminal_style()));
  } else {
    throw Error(fmt::format("cannot list '{}'; choose models, causes or hardware", what));
  }
  return exit_answered;
}

}  // namespace

Command list_command() {
  return {.name = "list",
          .summary = "List the causes, hardware or models that hbmfit knows.",
          .examples = R"(  hbmfit list causes
  hbmfit list hardware --json)",
          .options =
              {{.name = "WHAT",
                .value_name = "causes|hardware|models",
                .help = "One of `causes`, `hardware` and `models`.",
                .required = true},
               {"--json", "",
                "Print JSON. It adds every TPU slice, and each model's source and other names."}},
          .run = run_list};
}

}  // namespace hbmfit::app
