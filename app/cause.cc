#include "command.h"
#include "hbmfit/report/cause_list.h"
#include "terminal.h"

namespace hbmfit::app {
namespace {

int run_cause(const Arguments& arguments) {
  const Cause& cause = cause_by_id(value_of(arguments, "ID").value());
  print(arguments.contains("--json") ? cause_json(cause) : cause_text(cause, terminal_style()));
  return exit_answered;
}

}  // namespace

Command cause_command() {
  return {.name = "cause",
          .summary = "Say what a cause means, and what helps.",
          .examples = R"(  hbmfit cause logits)",
          .options = {{.name = "ID",
                       .value_name = "CAUSE",
                       .help = "A cause, as a report or `hbmfit list causes` names it.",
                       .required = true},
                      {"--json", "", "Print JSON."}},
          .run = run_cause};
}

}  // namespace hbmfit::app
