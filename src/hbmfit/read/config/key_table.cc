#include "hbmfit/read/config/key_table.h"

#include <algorithm>
#include <set>
#include <utility>

#include <fmt/core.h>
#include <fnmatch.h>

#include "hbmfit/base/data.h"
#include "hbmfit/base/decimal.h"
#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"

namespace hbmfit {
namespace {

// Past so many keys, the rest are only listed.
constexpr std::size_t most_explained = 8;
constexpr std::size_t most_listed = 40;

// One spelling for `1` and `1.0`, `True` and `true`, `None` and nothing, `["a"]` and `a`.
std::string normal_form(std::string_view value) {
  const std::string text = lower(join(items_in(value), ","));
  if (text == "none" || text == "null" || text == "{}") return "";
  const auto number = parse_decimal(text);
  return number ? fmt::format("{}", *number) : text;
}

// Whether all but a few neighbouring letters agree.
bool is_slip(std::string_view typed, std::string_view meant) {
  while (!typed.empty() && !meant.empty() && typed.front() == meant.front()) {
    typed.remove_prefix(1);
    meant.remove_prefix(1);
  }
  while (!typed.empty() && !meant.empty() && typed.back() == meant.back()) {
    typed.remove_suffix(1);
    meant.remove_suffix(1);
  }
  return std::max(typed.size(), meant.size()) <= 3 || (typed.empty() && meant.size() <= 7);
}

std::string shown(std::string_view text) { return printable(text.substr(0, 80)); }

}  // namespace

Keys key_facts(std::string_view section) {
  static const Keys all = read_json_keys(data::config_keys());
  return keys_under(all, std::string(section) + '.');
}

bool matches_any(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return contains(pattern, "*") ? fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0
                                  : pattern == name;
  });
}

std::vector<std::string> items_in(std::string_view list) {
  std::string plain(list);
  std::erase_if(plain, [](char c) { return c == '[' || c == ']' || c == '"' || c == '\''; });
  std::vector<std::string> items;
  for (const std::string_view item : split(plain, ',')) {
    if (!trim(item).empty()) items.emplace_back(trim(item));
  }
  return items;
}

KeyTable::KeyTable(std::string_view section, std::vector<std::string> modelled)
    : passing_(std::move(modelled)) {
  Keys facts = key_facts(section);
  for (std::string& key : items_in(facts["harmless"])) passing_.push_back(std::move(key));
  defaults_ = keys_under(facts, "defaults.");
  structural_ = items_in(facts["structural"]);
  structural_if_unknown_ = items_in(facts["structural_if_unknown"]);
  adding_ = items_in(facts["adding"]);
  of_experts_ = items_in(facts["of_experts"]);
}

bool KeyTable::knows(const std::string& key) const {
  return matches_any(passing_, key) || !owner_of(key).empty();
}

std::string KeyTable::owner_of(std::string key) const {
  while (!key.empty() && !defaults_.contains(key))
    key.resize(contains(key, ".") ? key.rfind('.') : 0);
  return key;
}

bool KeyTable::changes_nothing(const std::string& key, const std::string& value) const {
  if (matches_any(passing_, key)) return true;
  if (const auto usual = defaults_.find(key); usual != defaults_.end()) {
    return std::ranges::any_of(
               split(usual->second, '|'),
               [&](auto each) { return normal_form(each) == normal_form(value); }) ||
           (usual->second.empty() && normal_form(value).empty());
  }
  // A known group with nothing in it.
  return normal_form(value).empty() && std::ranges::any_of(passing_, [&](const std::string& name) {
           return name.starts_with(key + '.');
         });
}

std::vector<std::string> KeyTable::meant_by(const std::string& key) const {
  std::vector<std::string> names = passing_;
  for (const auto& entry : defaults_) names.push_back(entry.first);
  std::erase_if(
      names, [&](const std::string& name) { return contains(name, "*") || !is_slip(key, name); });
  return nearest(key, names);
}

void KeyTable::check(const Keys& keys, ModelConfig& config) const {
  const bool has_experts = config.model.experts > 0;
  std::set<std::string> named;
  std::vector<std::string> rest;
  for (const auto& [key, value] : keys) {
    const std::string owner = owner_of(key);
    if (changes_nothing(key, value) || (!has_experts && matches_any(of_experts_, owner)) ||
        !named.insert(owner.empty() ? key : owner).second)
      continue;
    // The value of an unknown key is not shown: it may be a secret.
    const std::string setting =
        owner == key ? fmt::format("{}={}", key, shown(value)) : shown(owner.empty() ? key : owner);
    const bool is_structural =
        owner.empty() ? matches_any(structural_if_unknown_, key) : matches_any(structural_, owner);
    if (named.size() > most_explained && !(is_structural && has_size(config.model))) {
      rest.push_back('`' + setting + '`');
    } else if (is_structural && !owner.empty()) {
      forget_architecture(config, fmt::format("The layers that `{}` gives are unknown.", setting));
    } else if (!owner.empty()) {
      config.omissions.push_back(
          {Omission::Kind::unknown_key,
           fmt::format("`{}` may change the memory, and is not modelled.", setting),
           !matches_any(adding_, owner)});
    } else {
      const std::vector<std::string> meant = meant_by(key);
      std::string what =
          fmt::format("The key `{}` is unknown, and may change the {}; {}", setting,
                      is_structural ? "layers" : "memory",
                      meant.empty() ? "if it does not, leave it out."
                                    : "did you mean " + join_words(meant, "or") + '?');
      if (is_structural)
        forget_architecture(config, std::move(what));
      else
        config.omissions.push_back({Omission::Kind::unknown_key, std::move(what), true});
    }
  }
  if (rest.empty()) return;
  if (rest.size() > most_listed) {
    const std::size_t more = rest.size() - most_listed;
    rest.resize(most_listed);
    rest.push_back(fmt::format("{} more", more));
  }
  config.omissions.push_back(
      {Omission::Kind::unknown_key,
       fmt::format("These are not modelled either: {}.", join_words(rest, "and")), true});
}

void KeyTable::refuse_slips(const Keys& overrides) const {
  for (const auto& [key, value] : overrides) {
    if (knows(key)) continue;
    if (const std::vector<std::string> meant = meant_by(key); !meant.empty())
      throw Error(
          fmt::format("unknown key '{}'; did you mean {}?", shown(key), join_words(meant, "or")));
  }
}

}  // namespace hbmfit
