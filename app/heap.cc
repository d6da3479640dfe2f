#include "heap.h"

#include <cstdint>
#include <cstdlib>

#ifdef __GLIBC__
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace hbmfit::app {

void prefer_huge_pages() {
#ifdef __GLIBC__
  constexpr int stretch = 24 << 20;  // bytes; none is resident until it is used
  // Blocks up to that size come from the heap, which keeps them when they are freed.
  if (mallopt(M_MMAP_THRESHOLD, stretch + 4096) == 0) return;
  mallopt(M_TRIM_THRESHOLD, 2 * stretch);
  char* const block = static_cast<char*>(std::malloc(stretch));
  if (block == nullptr) return;
  const auto page = static_cast<std::uintptr_t>(getpagesize());
  const std::uintptr_t skipped = page - reinterpret_cast<std::uintptr_t>(block) % page;
  madvise(block + skipped, stretch - page, MADV_HUGEPAGE);  // a refusal only costs time
  std::free(block);
#endif
}

}  // namespace hbmfit::app
