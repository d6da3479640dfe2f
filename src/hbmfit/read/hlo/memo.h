#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "hbmfit/read/hlo/text_hash.h"

namespace hbmfit::hlo {

// What recent texts were read as: a dump repeats most of its phrases, within a fusion and from
// layer to layer. A text pushes out the one that has its slot, so the memory is bounded.
template <typename Meaning>
class Memo {
 public:
  // Null if it is not remembered. The text may not be empty.
  const Meaning* find(std::string_view text) const {
    const Slot& slot = slots_[hash_of(text) % slot_count];
    return slot.text == text ? &slot.meaning : nullptr;
  }

  void remember(std::string_view text, Meaning meaning) {
    if (text.size() > longest_text) return;
    Slot& slot = slots_[hash_of(text) % slot_count];
    slot.text = text;
    slot.meaning = std::move(meaning);
  }

 private:
  struct Slot {
    std::string text;
    Meaning meaning{};
  };
  static constexpr std::size_t slot_count = 1024;
  static constexpr std::size_t longest_text = 1024;

  std::vector<Slot> slots_ = std::vector<Slot>(slot_count);
};

}  // namespace hbmfit::hlo
