#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace hbmfit::hlo {

// Inline, since the standard hash costs more to call than a short text does to mix.
inline std::uint32_t hash_of(std::string_view text) {
  constexpr std::uint64_t multiplier = 0x9E3779B97F4A7C15U;
  std::uint64_t hash = text.size();
  const auto mix_word_at = [&](std::size_t at) {
    std::uint64_t word = 0;
    std::memcpy(&word, &text[at], sizeof word);
    hash = std::rotl((hash ^ word) * multiplier, 32);
  };
  if (text.size() < sizeof hash) {
    for (const char c : text) hash = hash * 131 + static_cast<unsigned char>(c);
  } else {
    const std::size_t last = text.size() - sizeof hash;  // this word may overlap the one before
    for (std::size_t at = 0; at < last; at += sizeof hash) mix_word_at(at);
    mix_word_at(last);
  }
  return static_cast<std::uint32_t>((hash * multiplier) >> 32U);
}

}  // namespace hbmfit::hlo
