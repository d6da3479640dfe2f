#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace hbmfit {

// Names that tell who ran a job, and where.
struct Identity {
  std::vector<std::string> users{};
  std::vector<std::string> hosts{};
  std::vector<std::string> homes{};  // folders
};

// Of this process: a report is often made where the job ran.
Identity local_identity();

// Adds the names that the text gives away, as "/home/ada/x.py" and "ada@node7" do.
void learn_names(std::string_view text, Identity& identity);

// Home folders become "~", user names "USER", and host names and addresses "HOST".
std::string redacted(std::string text, const Identity& identity);

}  // namespace hbmfit
