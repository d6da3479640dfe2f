#pragma once

namespace hbmfit::app {

// Asks for huge pages under the start of the heap, where the system offers them. Reading a dump
// otherwise spends a fifth of its time on page faults. This sets the allocator of the whole
// process, so it is for the command to do and not the library.
void prefer_huge_pages();

}  // namespace hbmfit::app
