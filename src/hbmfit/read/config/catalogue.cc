#include "hbmfit/read/config/catalogue.h"

#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"

namespace hbmfit {
namespace {

// Without its publisher, its separators, and the words that name a tuning of the same shape.
std::string plain_name(std::string_view name) {
  std::string words = lower(name.substr(name.rfind('/') + 1));
  std::ranges::replace(words, '_', '-');
  const std::vector<std::string_view> parts = split(words, '-');
  std::string plain;
  for (const std::string_view word : parts) {
    const bool is_suffix = word.data() == parts.back().data() && parts.size() > 2;
    if (word != "meta" && word != "instruct" && word != "chat" && word != "hf" && word != "it" &&
        word != "pt" && !(word == "base" && is_suffix)) {
      plain += word;
    }
  }
  std::erase(plain, ' ');
  return plain;
}

}  // namespace

const KnownModel* find_model(std::string_view name) {
  const std::string wanted = plain_name(name);
  const auto matches = [&](const std::string& known) { return plain_name(known) == wanted; };
  for (const KnownModel& model : model_catalogue().models) {
    if (matches(model.name) || std::ranges::any_of(model.aliases, matches)) return &model;
  }
  return nullptr;
}

const KnownModel& known_model(std::string_view name) {
  if (const KnownModel* const model = find_model(name)) return *model;
  std::vector<std::string> names;
  for (const KnownModel& model : model_catalogue().models) names.push_back(model.name);
  const std::vector<std::string> close = nearest(lower(name.substr(name.rfind('/') + 1)), names);
  throw Error(fmt::format("'{}' is no file, cached repository or built-in model; {}",
                          printable(name.substr(0, 200)),
                          close.empty() ? "`hbmfit list models` shows those"
                                        : "did you mean " + join_words(close, "or") + "?"));
}

std::int64_t vocabulary_of(std::string_view tokenizer) {
  const std::string name = plain_name(tokenizer);
  std::int64_t size = 0;
  // "gemma3" comes after "gemma", and wins.
  for (const auto& [word, vocabulary] : model_catalogue().tokenizers) {
    if (contains(name, word)) size = parse_integer(vocabulary).value();
  }
  return size;
}

}  // namespace hbmfit
