# Links a release so that it needs only glibc, and its static command so that it needs nothing.
# scripts/build-release drives this.
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  return()
endif()

# The command's own objects, linked again. It links only with HBMFIT_BUNDLE, and is linted always.
add_executable(hbmfit_static EXCLUDE_FROM_ALL $<TARGET_OBJECTS:hbmfit_command> app/static/libc.cc)
set_target_properties(hbmfit_static PROPERTIES OUTPUT_NAME hbmfit RUNTIME_OUTPUT_DIRECTORY static)
# Before glibc 2.34, libstdc++ names the functions of threads weakly, so the linker would omit them.
target_link_libraries(hbmfit_static PRIVATE hbmfit hbmfit_options
  -static -Wl,--whole-archive,-lpthread,--no-whole-archive)

if(HBMFIT_BUNDLE)
  # Our libstdc++ is kept out of sight of the frameworks' own, in the same process. libgcc_s stays
  # shared, since a process must have one unwinder, and every glibc system has it.
  foreach(target hbmfit_command hbmfit_python)
    if(TARGET ${target})
      target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
    endif()
  endforeach()
endif()
