#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

// Named when an argument is copied.
std::optional<Finding> layout_copy_rule(const Case& c) {
  auto finding = finding_for_role(c, Role::copies);
  if (!finding) return std::nullopt;
  finding->summary = fmt::format("Copies of the arguments in another layout take {}.",
                                 amount_of(c, Role::copies, *finding->bytes));
  finding->offers = {offer(Action::match_layout)};
  return finding;
}

}  // namespace

Cause layout_copy() {
  return {.id = "layout-copy",
          .title = "copies that only change a layout",
          .meaning =
              "A program's arguments arrive in a default layout. Where an operation wants another "
              "order of dimensions, XLA copies the whole array, and for stacked weights that is "
              "every layer at once.",
          .help =
              "Store the array in the layout that the program uses, or let the compiler choose the "
              "arguments' layouts.",
          .rule = layout_copy_rule};
}

}  // namespace hbmfit::causes
