#include "completion.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"
#include "hbmfit/diagnose/cause.h"
#include "hbmfit/frameworks/framework.h"
#include "hbmfit/hardware/catalogue.h"
#include "hbmfit/read/config/catalogue.h"
#include "hbmfit/xla/pipeline.h"
#include "terminal.h"

namespace hbmfit::app {
namespace {

// It also runs in bash 3.2, which macOS has, and so uses neither mapfile nor negative indices.
constexpr auto bash_script = R"script(_hbmfit() {
  # Bash breaks words at = and :, so join the pieces that have no space between them.
  local rest=${COMP_LINE:0:COMP_POINT} words=() piece i
  for ((i = 0; i <= COMP_CWORD; i++)); do
    if [[ $i == 0 || $rest == [[:space:]]* ]]; then words+=(""); fi
    rest=${rest#"${rest%%[![:space:]]*}"}
    piece=${rest:0:${#COMP_WORDS[i]}}
    words[${#words[@]} - 1]+=$piece
    rest=${rest:${#piece}}
  done

  # Bash replaces only $2, the end of the last word.
  local kept=${words[${#words[@]} - 1]%"$2"} also line
  COMPREPLY=()
  {
    read -r also
    while IFS=$'\t' read -r line _; do COMPREPLY+=("${line#"$kept"}"); done
  } <<< "$("${1/#\~/$HOME}" __complete "${words[@]:1}" 2> /dev/null)"
  if [[ $3 == *[\<\>] ]]; then also=files COMPREPLY=(); fi  # after a redirection

  case $also in
    files) also=file ;;
    folders) also=directory ;;
    commands) also=command ;;
    *) return 0 ;;
  esac
  local count=${#COMPREPLY[@]}
  while IFS= read -r line; do
    if [[ -n $line ]]; then COMPREPLY+=("$line"); fi
  done <<< "$(compgen -A "$also" -- "$2")"
  if ((${#COMPREPLY[@]} > count)); then compopt -o filenames 2> /dev/null; fi
  return 0
}
complete -F _hbmfit hbmfit
)script";

// It works when it is sourced, and as a file named _hbmfit in a folder of $fpath.
constexpr auto zsh_script = R"script(#compdef hbmfit
_hbmfit() {
  local -a answer offers
  answer=("${(@f)$(${(Q)words[1]/#\~/$HOME} __complete "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2> /dev/null)}")
  offers=("${(@)${(@)answer[2,-1]//:/\\:}/$'\t'/:}")
  local -i result=1
  if (($#offers)); then _describe hbmfit offers && result=0; fi
  compset -P '--[^=]#='
  case $answer[1] in
    files) _files && result=0 ;;
    folders) _files -/ && result=0 ;;
    commands) _command_names -e && result=0 ;;
  esac
  return result
}
if [[ $funcstack[1] == _hbmfit ]]; then
  _hbmfit "$@"
else
  (($+functions[compdef])) || { autoload -Uz compinit && compinit }
  compdef _hbmfit hbmfit
fi
)script";

struct Offer {
  std::string word;
  std::string description{};
};

struct Offers {
  std::string_view also = "nothing";  // what the shell adds
  std::vector<Offer> words{};
};

// A kind's slices are many, so they are offered only once the kind has been typed.
void offer_hardware(std::string_view typed, std::vector<Offer>& words) {
  words.push_back({"cpu", "The host's processors"});
  for (const Device& device : catalogue()) {
    words.push_back({device.kind, device.name});
    if (!typed.starts_with(device.kind + '-')) continue;
    for (const ChipGrid& chips : device.slices) {
      const std::int64_t count = chip_count(chips);
      words.push_back({fmt::format("{}-{}", device.kind, count * device.slice_units_per_chip),
                       count_of(count * device.devices_per_chip, "device")});
    }
  }
}

// `kind` is one alternative of an Option::value_name.
void offer_kind(std::string_view kind, std::string_view typed, Offers& offers) {
  std::vector<Offer>& words = offers.words;
  if (kind == "FILE" || kind == "PATH") {
    offers.also = "files";
  } else if (kind == "DIR") {
    offers.also = "folders";
  } else if (kind == "HW") {
    offer_hardware(typed, words);
  } else if (kind == "MODEL") {
    for (const KnownModel& model : model_catalogue().models) words.push_back({model.name});
  } else if (kind == "CAUSE") {
    for (const Cause& cause : all_causes())
      words.push_back({std::string(cause.id), std::string(cause.title)});
  } else if (kind == "FRAMEWORK") {
    for (const Framework framework : all_frameworks())
      words.push_back({std::string(to_string(framework)), std::string(name_of(framework))});
  } else if (kind == "PASS") {
    for (std::string& name : compiler::pass_names()) words.push_back({std::move(name)});
  } else if (kind == "DTYPE") {
    for (const char* const type : {"f32", "bf16", "f16", "fp8", "s8", "s4", "f4e2m1fn"})
      words.push_back({type});
  } else if (!kind.empty() && kind == lower(kind)) {
    words.push_back({std::string(kind)});
  }
}

// `typed` is what there is of the value so far.
Offers offers_for_value(const Option& option, std::string_view typed) {
  constexpr std::string_view list_mark = ",...";
  std::string_view kinds = option.value_name;
  std::string_view earlier;  // the items of a list before the one that is being typed
  if (kinds.ends_with(list_mark)) {
    kinds.remove_suffix(list_mark.size());
    earlier = typed.substr(0, typed.rfind(',') + 1);
  }
  Offers offers;
  for (const std::string_view kind : split(kinds, '|')) offer_kind(kind, typed, offers);
  for (Offer& offer : offers.words) offer.word.insert(0, earlier);
  return offers;
}

std::string first_sentence_of(std::string_view text) {
  text = text.substr(0, text.find(". "));
  return std::string(text.ends_with('.') ? text.substr(0, text.size() - 1) : text);
}

Offers offers_for_option_name(const Command& command) {
  Offers offers{.words = {{"--help", "Print this command's help"}}};
  for (const Option& option : command.options) {
    if (is_positional(option) || option.hidden) continue;
    for (const std::string_view name : split(option.name, ','))
      offers.words.push_back({std::string(name), first_sentence_of(option.help)});
  }
  return offers;
}

const Option* option_with_value(const Command& command, std::string_view word) {
  const auto found = std::ranges::find_if(command.options, [&](const Option& option) {
    return !is_positional(option) && !option.value_name.empty() &&
           std::ranges::count(split(option.name, ','), word) > 0;
  });
  return found == command.options.end() ? nullptr : &*found;
}

// `before` has the words between the command's name and the one that is being typed.
Offers offers_in_command(const Command& command, const std::vector<std::string>& before,
                         std::string_view typed) {
  const bool takes_job = std::ranges::count(command.options, "COMMAND", &Option::value_name) > 0;
  std::size_t positionals = 0;
  for (auto word = before.begin(); word != before.end(); ++word) {
    if (takes_job && *word == "--")
      return {.also = word + 1 == before.end() ? "commands" : "files"};
    if (const Option* const option = option_with_value(command, *word)) {
      if (++word == before.end()) return offers_for_value(*option, typed);
    } else if (*word == "-" || !word->starts_with('-')) {
      ++positionals;
    }
  }
  if (const std::size_t equals = typed.find('='); typed.starts_with("--") && equals != npos) {
    const Option* const option = option_with_value(command, typed.substr(0, equals));
    if (option == nullptr) return {};
    Offers offers = offers_for_value(*option, typed.substr(equals + 1));
    for (Offer& offer : offers.words) offer.word.insert(0, typed.substr(0, equals + 1));
    return offers;
  }
  if (!typed.starts_with('-') && !takes_job) {
    for (const Option& option : command.options) {
      if (is_positional(option) && (option.many || positionals-- == 0))
        return offers_for_value(option, typed);
    }
  }
  Offers offers = offers_for_option_name(command);
  if (takes_job) offers.words.push_back({"--", "The job's own command follows"});
  return offers;
}

Offers offers_on_line(std::vector<std::string> before, std::string_view typed,
                      const std::vector<Command>& commands) {
  const bool is_after_help = before.size() == 1 && before.front() == "help";
  if (is_after_help || (before.empty() && !typed.starts_with('-'))) {
    Offers offers{.also = is_after_help || typed.empty() ? "nothing" : "files"};
    for (const Command& command : commands)
      offers.words.push_back({command.name, first_sentence_of(command.summary)});
    return offers;
  }
  const bool is_first = before.empty();
  auto command = std::ranges::find(commands, is_first ? "" : before.front(), &Command::name);
  if (command == commands.end()) {
    command = std::ranges::find(commands, "explain", &Command::name);  // which may be left out
  } else {
    before.erase(before.begin());
  }
  Offers offers = offers_in_command(*command, before, typed);
  if (is_first) offers.words.push_back({"--version", "Print the version"});
  return offers;
}

int run_completion(const Arguments& arguments) {
  const std::string shell = value_of(arguments, "SHELL").value();
  if (shell != "bash" && shell != "zsh")
    throw Error(fmt::format("there is no completion for '{}'; choose bash or zsh", shell));
  print(shell == "bash" ? bash_script : zsh_script);
  return exit_answered;
}

}  // namespace

std::string completions(std::vector<std::string> words, const std::vector<Command>& commands) {
  if (words.empty()) words.emplace_back();
  const std::string typed = std::move(words.back());
  words.pop_back();
  const Offers offers = offers_on_line(std::move(words), typed, commands);
  std::string text = fmt::format("{}\n", offers.also);
  for (const auto& [word, description] : offers.words) {
    if (word.starts_with(typed))
      text += fmt::format("{}{}{}\n", word, description.empty() ? "" : "\t", description);
  }
  return text;
}

Command completion_command() {
  return {.name = "completion",
          .summary = "Print the script that completes hbmfit's words in bash or zsh.",
          .details =
              "Add one of the lines below to `~/.bashrc` or `~/.zshrc`. Tab then completes "
              "commands, options, files, and values such as hardware, models and causes.",
          .examples = "  eval \"$(hbmfit completion bash)\"\n  eval \"$(hbmfit completion zsh)\"",
          .options = {{"SHELL", "bash|zsh", "Either `bash` or `zsh`.", true}},
          .run = run_completion};
}

}  // namespace hbmfit::app
