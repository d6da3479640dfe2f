#include "hbmfit/report/redactor.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include <pwd.h>
#include <re2/re2.h>
#include <unistd.h>

#include "hbmfit/base/text.h"

namespace hbmfit {
namespace {

// Logs need not be UTF-8, so the patterns see bytes.
RE2 pattern(const std::string& text) { return {text, RE2::Latin1}; }

#define HBMFIT_NAME R"([\w\x80-\xff](?:[\w.\x80-\xff-]*[\w\x80-\xff])?)"

// Each captures the user's name. A cluster may keep its homes under any mount, and by initial.
const auto& home_patterns() {
  static const std::array patterns = {
      pattern(R"((?i)(?:\b[a-z]:|/mnt/[a-z])[\\/]+users[\\/]+([^\\/:"'`]+[\\/]|)" HBMFIT_NAME ")"),
      pattern(R"((?:(?:\b[\w.-]+)?(?:/[\w.-]+)*?/|^)(?:homes?\d*|[Uu]sers)/(?:\w/)?()" HBMFIT_NAME
              ")"),
      pattern(R"(\B/(root)\b)"),
  };
  return patterns;
}

const auto& user_patterns() {
  static const std::array patterns = {
      pattern(R"((?:/scratch\d*|/u|/user|/people)/()" HBMFIT_NAME ")/"),
      pattern(R"((?:-of-|torchinductor_|\B~)([a-z_][\w-]*)/)"),
      pattern(R"((?i)\b(?:user(?:name)?|logname)["']?(?:=|: ?)["']?()" HBMFIT_NAME ")"),
      pattern("(" HBMFIT_NAME R"()@[A-Za-z][\w-]*(?:\.\w|:))"),
  };
  return patterns;
}

const auto& host_patterns() {
  static const std::array patterns = {
      pattern(R"(\w@([A-Za-z][\w-]*(?:\.[\w-]+)+))"),
      pattern(R"(\w@([A-Za-z][\w-]*):)"),
      pattern(R"((?i)\b(?:(?:host|node)_?name["']?(?:=|: ?)|(?:host|node)=)["']?([a-z][\w.-]*\w))"),
      pattern(R"((?i)\b(?:host|node|machine):? ["']?([a-z][a-z_-]*\d[\w-]*(?:\.[a-z][\w-]*)*))"),
      pattern(
          R"((?i)\b([a-z][\w-]*(?:\.[\w-]+)*\.(?:internal|local|lan|corp|edu|gov|com|org|net))(?:[^\w.]|\.?$|\. ))"),
      pattern(R"(\b(t1v-n-[0-9a-f]+-w-\d+|ip(?:-\d{1,3}){4}|gke-[\w-]+))"),  // as clouds name them
      pattern(R"(\b([A-Za-z][\w.-]*):\d+:\d+ \[\d+\])"),                     // NCCL's prefix
      pattern(R"(\b(?:grpc|tcp|ssh)://([A-Za-z][\w.-]*\w))"),
      pattern(R"((?:^|[^\w.])((?:[12]?\d?\d\.){3}[12]?\d?\d)(?:[^\w.]|\.?$|\. ))"),
      pattern(R"(\[((?:[0-9a-fA-F]{0,4}:){3,7}[0-9a-fA-F]{1,4})\]:\d)"),
  };
  return patterns;
}

#undef HBMFIT_NAME

// These tell nothing of anyone, and a report may need the word or the link.
bool is_common(const std::string& name) {
  static const RE2 common(
      R"((?i)root|user|admin|ubuntu|runner|data|work|tmp|jax|xla|model|train|host|localhost|)"
      R"([cgt]pu|cuda|(?:.*\.)?(?:github|google|nvidia|pytorch|tensorflow|openxla)\.(?:com|org))");
  return name.size() < 2 || RE2::FullMatch(name, common);
}

// Longest first, since one name may be a part of another.
void add_name(std::vector<std::string>& names, std::string name) {
  while (name.ends_with('/') || name.ends_with('\\')) name.pop_back();
  if (is_common(name) || std::ranges::count(names, name) > 0) return;
  names.insert(std::ranges::upper_bound(names, name.size(), std::greater(), &std::string::size),
               name);
}

void add_host(std::vector<std::string>& hosts, const std::string& name) {
  if (is_common(name) || name.size() < 3) return;
  add_name(hosts, name);
  if (is_letter(name.front())) add_name(hosts, name.substr(0, name.find('.')));
}

bool is_in_word(char c) { return is_letter(c) || is_digit(c); }

// Whether what lies between these is a word of a sentence or of a setting, as "max" may be.
bool is_wording(std::string_view before, std::string_view after) {
  const std::string_view last = before.empty() ? " " : before.substr(before.size() - 1);
  const std::string_view next = after.empty() ? " " : after.substr(0, 1);
  if (contains("/\\@=", last) || contains("/\\@", next)) return false;
  if (before.ends_with("user ") || before.ends_with("host ")) return false;
  const bool is_setting = std::ranges::count(before, '`') % 2 == 1 ||
                          contains(after.substr(0, after.find_first_of(" /")), "=");
  return is_setting || (contains(" ([", last) &&
                        (contains(" ,;:)]", next) || after == "." || after.starts_with(". ")));
}

void replace_name(std::string& text, const std::string& name, std::string_view mark) {
  const bool could_be_word = std::ranges::all_of(name, is_letter);
  const std::string wanted = lower(name);
  std::string plain = lower(text);
  for (std::size_t at = plain.find(wanted); at != std::string::npos;
       at = plain.find(wanted, at + 1)) {
    const std::string_view before = std::string_view(plain).substr(0, at);
    const std::string_view after = std::string_view(plain).substr(at + name.size());
    if ((at > 0 && is_in_word(before.back())) || (!after.empty() && is_in_word(after.front())) ||
        (could_be_word && is_wording(before, after)))
      continue;
    text.replace(at, name.size(), mark);
    plain.replace(at, name.size(), mark);
  }
}

}  // namespace

Identity local_identity() {
  Identity identity;
  for (const char* const variable : {"USER", "LOGNAME", "SUDO_USER"}) {
    if (const char* const name = std::getenv(variable)) add_name(identity.users, name);
  }
  if (const char* const home = std::getenv("HOME")) add_name(identity.homes, home);
  std::array<char, 4096> room{};
  passwd entry{};
  passwd* account = nullptr;
  if (getpwuid_r(getuid(), &entry, room.data(), room.size(), &account) == 0 && account != nullptr) {
    add_name(identity.users, account->pw_name);
    add_name(identity.homes, account->pw_dir);
  }
  if (gethostname(room.data(), room.size() - 1) == 0) add_host(identity.hosts, room.data());
  return identity;
}

void learn_names(std::string_view text, Identity& identity) {
  const auto each_match = [&](const auto& patterns, const auto& take) {
    std::string name;
    for (const RE2& expression : patterns) {
      for (re2::StringPiece rest(text.data(), text.size());
           RE2::FindAndConsume(&rest, expression, &name);)
        take(name);
    }
  };
  const auto take_user = [&](const std::string& name) { add_name(identity.users, name); };
  each_match(home_patterns(), take_user);
  each_match(user_patterns(), take_user);
  each_match(host_patterns(), [&](const std::string& name) { add_host(identity.hosts, name); });
}

std::string redacted(std::string text, const Identity& identity) {
  for (const std::string& home : identity.homes) {
    for (std::size_t at = text.find(home); at != std::string::npos; at = text.find(home, at + 1)) {
      const std::size_t end = at + home.size();
      if ((at == 0 || !is_in_word(text[at - 1])) && (end == text.size() || text[end] == '/'))
        text.replace(at, home.size(), "~");
    }
  }
  for (const RE2& expression : home_patterns()) {
    std::array<re2::StringPiece, 1> match;
    for (std::size_t at = 0;
         expression.Match(text, at, text.size(), RE2::UNANCHORED, match.data(), 1);) {
      at = match[0].data() - text.data();
      const char last = text[at + match[0].size() - 1];
      text.replace(at++, match[0].size() - (last == '/' || last == '\\' ? 1 : 0), "~");
    }
  }
  for (const std::string& host : identity.hosts) replace_name(text, host, "HOST");
  for (const std::string& user : identity.users) replace_name(text, user, "USER");
  return text;
}

}  // namespace hbmfit
