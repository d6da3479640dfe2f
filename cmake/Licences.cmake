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

get_property(fetched GLOBAL PROPERTY HBMFIT_FETCHED)
foreach(library IN LISTS fetched)
  FetchContent_GetProperties(${library} SOURCE_DIR source)
  hbmfit_install_licence(${library} ${source}/LICENSE*)
endforeach()

# The hash map that nanobind includes has its licence only as its headers' first comment.
file(READ ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h header)
string(FIND "${header}" "*/" end)
string(SUBSTRING "${header}" 0 ${end} notice)
file(WRITE ${PROJECT_BINARY_DIR}/robin-map/LICENSE "${notice}*/\n")

hbmfit_install_licence(robin-map ${PROJECT_BINARY_DIR}/robin-map/LICENSE)
hbmfit_install_licence(nanobind ${NB_DIR}-*.dist-info/licenses/LICENSE)
