#include "job_options.h"

#include <algorithm>
#include <array>
#include <functional>
#include <string_view>

#include "hbmfit/frameworks/iree_flags.h"

namespace hbmfit::app {

Option job_option(std::string_view name) {
  // In the order of JobOption::Of.
  constexpr std::array groups = {"Hardware options", "Options for a program or a model",
                                 "Options for a program", "Options for a model"};
  const JobOption& option = *std::ranges::find(job_options(), name, &JobOption::name);
  return {.name = std::string(option.name),
          .value_name = std::string(option.value_name),
          .help = std::string(option.help),
          .repeats = option.member.index() == 1,
          .group = groups.at(static_cast<std::size_t>(option.of))};
}

std::vector<Option> with_job_options(std::vector<Option> own, bool takes_program) {
  for (const JobOption& option : job_options()) {
    if ((option.of == JobOption::Of::program && !takes_program) ||
        std::ranges::count(own, option.name, &Option::name) > 0)
      continue;
    own.push_back(job_option(option.name));
  }
  return own;
}

std::vector<Option> with_iree_options(std::vector<Option> own) {
  const std::string group = "Options for an IREE module";
  own.push_back({.name = "--function",
                 .value_name = "NAME",
                 .help = "The function to size. The default is each of them.",
                 .group = group});
  own.push_back({.name = "--input",
                 .value_name = "VALUE",
                 .help = "One input, as `iree-run-module` takes it; repeat it for each. The inputs "
                         "give the dynamic sizes. Without them, each counts as 1, and the report "
                         "gives the largest size that fits.",
                 .repeats = true,
                 .group = group});
  return own;
}

JobOptions job_options_of(const Arguments& arguments) {
  JobOptions options;
  for (const JobOption& option : job_options()) {
    const auto given = arguments.find(std::string(option.name));
    if (given == arguments.end()) continue;
    for (const std::string& value : given->second) give(options, option, value);
  }
  return options;
}

std::vector<std::string> take_iree_flags(std::vector<std::string>& words) {
  const auto flags = std::ranges::stable_partition(words, std::not_fn(is_iree_flag));
  std::vector<std::string> taken(flags.begin(), flags.end());
  words.erase(flags.begin(), flags.end());
  return taken;
}

std::vector<std::string> take_dotted_options(std::vector<std::string>& words) {
  // Those of Levanter's options that are in no group.
  constexpr auto top_level = std::to_array<std::string_view>(
      {"--train_seq_len", "--initialize_from_hf", "--use_hf_model_config",
       "--initialize_from_checkpoint_path", "--z_loss_weight"});
  std::vector<std::string> taken;
  for (auto word = words.begin(); word != words.end();) {
    const std::size_t equals = word->find('=');
    const bool is_top_level = std::ranges::count(top_level, word->substr(0, equals)) > 0;
    if (!is_top_level && (!word->starts_with("--") || word->find('.') >= equals)) {
      ++word;
      continue;
    }
    const bool has_value =
        equals == std::string::npos && word + 1 != words.end() && !word[1].starts_with("--");
    taken.insert(taken.end(), word, word + (has_value ? 2 : 1));
    word = words.erase(word, word + (has_value ? 2 : 1));
  }
  return taken;
}

}  // namespace hbmfit::app
