# Puts the licence of each library that is compiled into a released wheel in its metadata, as
# licenses/LIBRARY/FILE.
set(licences ${SKBUILD_METADATA_DIR}/licenses)

function(hbmfit_install_licence library)
  file(GLOB files LIST_DIRECTORIES false ${ARGN})
  if(NOT files)
    message(FATAL_ERROR "The licence of ${library} is not at ${ARGN}")
  endif()
  install(FILES ${files} DESTINATION ${licences}/${library} COMPONENT wheel)
endfunction()

# For code whose licence is only the first comment of its header.
function(hbmfit_install_notice library header)
  file(READ ${header} text)
  string(FIND "${text}" "*/" end)
  string(SUBSTRING "${text}" 0 ${end} notice)
  file(WRITE ${PROJECT_BINARY_DIR}/notices/${library}/LICENSE "${notice}*/\n")
  hbmfit_install_licence(${library} ${PROJECT_BINARY_DIR}/notices/${library}/LICENSE)
endfunction()

get_property(fetched GLOBAL PROPERTY HBMFIT_FETCHED)
foreach(library IN LISTS fetched)
  FetchContent_GetProperties(${library} SOURCE_DIR source)
  hbmfit_install_licence(${library} ${source}/LICENSE*)
endforeach()
hbmfit_install_licence(nanobind ${NB_DIR}-*.dist-info/licenses/LICENSE)
hbmfit_install_notice(robin-map ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h)  # in nanobind
hbmfit_install_notice(utf ${re2_SOURCE_DIR}/util/utf.h)  # in RE2
