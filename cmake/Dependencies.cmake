# Each library comes from the system if it is there, else from a pinned upstream release.
# HBMFIT_BUNDLE takes the pinned ones always. scripts/get-sources has a row for each.
include(FetchContent)

set(HBMFIT_SOURCES "" CACHE PATH "A folder that has pinned releases already, each under its name")
set(CMAKE_POLICY_VERSION_MINIMUM 3.5)  # CMake 4 would refuse several of them
if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.25)
  set(hbmfit_as_system SYSTEM)  # so that our warnings are not applied to their headers
endif()

# `package` is the library's name in Debian and Ubuntu.
macro(hbmfit_fetch name package repository tag)
  string(TOLOWER ${name} folder)
  string(TOUPPER ${name} variable)
  if(HBMFIT_SOURCES AND EXISTS ${HBMFIT_SOURCES}/${name})
    set(FETCHCONTENT_SOURCE_DIR_${variable} ${HBMFIT_SOURCES}/${name})
  endif()
  if(NOT FETCHCONTENT_SOURCE_DIR_${variable} AND NOT EXISTS ${FETCHCONTENT_BASE_DIR}/${folder}-src)
    # FetchContent's own failure would name neither the library nor the remedy.
    execute_process(COMMAND git ls-remote https://github.com/${repository}.git HEAD
                    RESULT_VARIABLE unreachable OUTPUT_QUIET ERROR_QUIET TIMEOUT 60)
    if(unreachable)
      message(FATAL_ERROR "hbmfit needs the C++ library ${name}. It is not installed, and git "
        "cannot fetch it from github.com/${repository}. On Debian or Ubuntu, run:\n"
        "  sudo apt-get install ${package}")
    endif()
  endif()
  message(STATUS "Building ${name} ${tag} in place of the system's ${package}")
  set_property(GLOBAL APPEND PROPERTY HBMFIT_FETCHED ${name})
  FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag}
                       ${hbmfit_as_system} ${ARGN})
  FetchContent_MakeAvailable(${name})
  # Only what we link is built, and none of it is installed.
  get_directory_property(added DIRECTORY ${PROJECT_SOURCE_DIR} SUBDIRECTORIES)
  if(${${folder}_SOURCE_DIR} IN_LIST added)
    set_property(DIRECTORY ${${folder}_SOURCE_DIR} PROPERTY EXCLUDE_FROM_ALL ON)
  endif()
endmacro()

macro(hbmfit_require name package repository tag)
  if(NOT HBMFIT_BUNDLE)
    find_package(${name} QUIET)
  endif()
  if(NOT ${name}_FOUND)
    hbmfit_fetch(${name} "${package}" ${repository} ${tag})
  endif()
endmacro()

find_package(Threads REQUIRED)
set(ABSL_PROPAGATE_CXX_STD ON CACHE BOOL "")
hbmfit_require(absl libabsl-dev abseil/abseil-cpp 20220623.1)
hbmfit_require(fmt libfmt-dev fmtlib/fmt 9.1.0)
hbmfit_require(nlohmann_json nlohmann-json3-dev nlohmann/json v3.11.2)
hbmfit_require(CLI11 libcli11-dev CLIUtils/CLI11 v2.1.2)

set(YAML_CPP_BUILD_TOOLS OFF CACHE BOOL "")
hbmfit_require(yaml-cpp libyaml-cpp-dev jbeder/yaml-cpp 0.8.0)
if(NOT TARGET yaml-cpp::yaml-cpp)  # before 0.8
  add_library(yaml-cpp::yaml-cpp INTERFACE IMPORTED GLOBAL)
  target_link_libraries(yaml-cpp::yaml-cpp INTERFACE yaml-cpp)
endif()

set(ZLIB_BUILD_EXAMPLES OFF CACHE BOOL "")
hbmfit_require(ZLIB zlib1g-dev madler/zlib v1.3.1)
if(NOT TARGET ZLIB::ZLIB)
  target_include_directories(zlibstatic INTERFACE ${zlib_SOURCE_DIR} ${zlib_BINARY_DIR})
  add_library(ZLIB::ZLIB ALIAS zlibstatic)
endif()

# Debian describes RE2 to pkg-config only.
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND AND NOT HBMFIT_BUNDLE)
  pkg_check_modules(RE2 QUIET IMPORTED_TARGET GLOBAL re2)
endif()
if(RE2_FOUND)
  set_property(TARGET PkgConfig::RE2 PROPERTY INTERFACE_COMPILE_OPTIONS "")  # it names a -std
  add_library(re2::re2 ALIAS PkgConfig::RE2)
else()
  set(RE2_BUILD_TESTING OFF CACHE BOOL "")
  hbmfit_require(re2 "libre2-dev pkg-config" google/re2 2022-06-01)
endif()

# protozero is headers only, and Debian gives it no CMake package. SOURCE_SUBDIR names a folder with
# no CMakeLists.txt, which keeps its own tests and tools out of the build.
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
if(HBMFIT_BUNDLE OR NOT PROTOZERO_INCLUDE_DIR)
  hbmfit_fetch(protozero libprotozero-dev mapbox/protozero v1.8.1 SOURCE_SUBDIR include)
  set(PROTOZERO_INCLUDE_DIR ${protozero_SOURCE_DIR}/include)
endif()
add_library(protozero::protozero INTERFACE IMPORTED GLOBAL)
target_include_directories(protozero::protozero INTERFACE ${PROTOZERO_INCLUDE_DIR})

if(HBMFIT_TESTS)
  hbmfit_require(GTest "libgtest-dev libgmock-dev" google/googletest release-1.12.1)
  hbmfit_require(rapidcheck librapidcheck-dev emil-e/rapidcheck 08b505857e32d52a20b2240b5125d937d67a6d86)
endif()
