cmake_minimum_required(VERSION 3.22)
project(hbmfit VERSION 0.1.0 LANGUAGES CXX)

option(HBMFIT_TESTS "Build the tests" OFF)
option(HBMFIT_PYTHON "Build the Python module" OFF)
option(HBMFIT_BUNDLE "Link in the pinned release of every library, and use none of the system's" OFF)
option(HBMFIT_UNITY "Compile each folder as one file, which takes a third of the time" ON)
option(HBMFIT_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

include(cmake/Dependencies.cmake)
include(cmake/Embed.cmake)
include(cmake/Page.cmake)
include(cmake/Unity.cmake)

# The library's own bounds checks stay on in release builds: input is other people's text.
add_library(hbmfit_options INTERFACE)
target_compile_definitions(hbmfit_options INTERFACE _GLIBCXX_ASSERTIONS)
target_compile_options(hbmfit_options INTERFACE
  -UNDEBUG  # for those of Abseil's vectors
  $<$<PLATFORM_ID:Linux>:-fno-semantic-interposition>  # or position-independent code stops inlining
  -fsigned-char -ffp-contract=off  # so that Arm reads and rounds as x86-64 does
  -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wno-missing-field-initializers
  $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>  # it takes a united file's parts for headers
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>  # g++ 12 misfires on std::string (GCC bug 105329)
  $<$<BOOL:${HBMFIT_WERROR}>:-Werror>)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/hbmfit/*.cc)
file(GLOB data_files CONFIGURE_DEPENDS data/*.json)
hbmfit_embed(data_sources ${data_files} ${PROJECT_SOURCE_DIR}/python/hbmfit/_xla_child.py)
hbmfit_embed_agent(agent_source ${PROJECT_SOURCE_DIR}/python/hbmfit/_agent)
hbmfit_embed_page(page_source ${PROJECT_SOURCE_DIR}/src/page page.css
  data.js dom.js state.js plot.js timeline.js heap.js charts.js table.js controls.js main.js)
add_library(hbmfit STATIC ${library_sources} ${data_sources} ${agent_source} ${page_source})
hbmfit_unite_folders(hbmfit ${library_sources})
add_library(hbmfit::hbmfit ALIAS hbmfit)
target_include_directories(hbmfit PUBLIC src)
target_compile_features(hbmfit PUBLIC cxx_std_20)
target_compile_definitions(hbmfit PRIVATE HBMFIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(hbmfit PUBLIC absl::inlined_vector PRIVATE
  hbmfit_options absl::strings fmt::fmt nlohmann_json::nlohmann_json
  protozero::protozero re2::re2 Threads::Threads yaml-cpp::yaml-cpp ZLIB::ZLIB ${CMAKE_DL_LIBS})

file(GLOB app_sources CONFIGURE_DEPENDS app/*.cc)
add_executable(hbmfit_command ${app_sources})
hbmfit_unite_folders(hbmfit_command ${app_sources})
set_target_properties(hbmfit_command PROPERTIES OUTPUT_NAME hbmfit)
target_link_libraries(hbmfit_command PRIVATE hbmfit hbmfit_options fmt::fmt CLI11::CLI11)

if(HBMFIT_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/Bundle.cmake)
include(cmake/Install.cmake)

if(HBMFIT_TESTS)
  enable_testing()
  add_subdirectory(fuzz)
  add_subdirectory(tests)
  # So that it is linted. The tests build it against the installed library.
  add_executable(hbmfit_example EXCLUDE_FROM_ALL examples/cpp/why.cc)
  target_link_libraries(hbmfit_example PRIVATE hbmfit hbmfit_options)
endif()
