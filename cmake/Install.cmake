include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

if(SKBUILD)
  # A wheel: the module and the command. One that was built with the system's libraries, as by
  # `pip install .`, also gets a copy of each that not every Linux has.
  if(HBMFIT_BUNDLE)
    include(cmake/Licences.cmake)
  elseif(CMAKE_SYSTEM_NAME STREQUAL Linux)
    set_target_properties(hbmfit_python PROPERTIES INSTALL_RPATH $ORIGIN/lib)
    set_target_properties(hbmfit_command PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
    foreach(target hbmfit_python hbmfit_command)
      # Unlike a RUNPATH, an RPATH also serves the libraries' own needs, such as RE2's for Abseil.
      target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
    endforeach()
    install(CODE [[
      file(GET_RUNTIME_DEPENDENCIES EXECUTABLES $<TARGET_FILE:hbmfit_command>
           RESOLVED_DEPENDENCIES_VAR libraries
           PRE_EXCLUDE_REGEXES "^ld-" "^lib(c|m|dl|rt|z|pthread|gcc_s|stdc\\+\\+)\\.")
      file(MAKE_DIRECTORY ${CMAKE_INSTALL_PREFIX}/hbmfit/lib)
      foreach(library IN LISTS libraries)
        get_filename_component(name ${library} NAME)
        file(COPY_FILE ${library} ${CMAKE_INSTALL_PREFIX}/hbmfit/lib/${name})
        # Debian keeps a library's licence under its package's name.
        file(REAL_PATH ${library} stored)
        execute_process(COMMAND dpkg-query --search ${stored} OUTPUT_VARIABLE owner ERROR_QUIET)
        string(REGEX MATCH "^[^:]+" owner "${owner}")
        if(EXISTS /usr/share/doc/${owner}/copyright)
          file(COPY_FILE /usr/share/doc/${owner}/copyright
               ${CMAKE_INSTALL_PREFIX}/hbmfit/lib/${name}.copyright)
        endif()
      endforeach()
    ]] COMPONENT wheel)
  endif()
  install(FILES python/_hbmfit_command.py DESTINATION . COMPONENT wheel)
  install(TARGETS hbmfit_python LIBRARY DESTINATION hbmfit COMPONENT wheel)
  install(TARGETS hbmfit_command RUNTIME DESTINATION hbmfit/bin COMPONENT wheel)
  return()
endif()

install(TARGETS hbmfit_command)

# The archive leaves its dependencies to be linked by its user, who must be able to find them.
get_property(fetched GLOBAL PROPERTY HBMFIT_FETCHED)
list(REMOVE_ITEM fetched CLI11 GTest nlohmann_json protozero rapidcheck)
if(fetched)
  message(STATUS "Only the command will be installed: the library needs the system's ${fetched}")
  return()
endif()

install(TARGETS hbmfit)

# The headers of the manual's C++ names, with those that they include.
set(pending api/devices.h api/diff.h api/estimate.h api/explain.h api/fit.h api/mesh.h
  api/program_text.h api/rehearse.h api/run.h api/shape.h api/signature.h api/version.h base/error.h
  report/cause_list.h report/hardware_list.h report/model_list.h report/page.h report/redact.h
  report/verdict.h)
set(installed "")
while(pending)
  list(POP_FRONT pending header)
  if(header IN_LIST installed)
    continue()
  endif()
  list(APPEND installed ${header})
  cmake_path(GET header PARENT_PATH folder)
  install(FILES src/hbmfit/${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/hbmfit/${folder})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/hbmfit/${header})
  file(STRINGS src/hbmfit/${header} includes REGEX "^#include \"hbmfit/")
  list(TRANSFORM includes REPLACE "^#include \"hbmfit/([^\"]+)\".*" "\\1")
  list(APPEND pending ${includes})
endwhile()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/hbmfit)
configure_package_config_file(cmake/hbmfitConfig.cmake.in hbmfitConfig.cmake
  INSTALL_DESTINATION ${package_folder} PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(hbmfitConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/hbmfitConfig.cmake ${PROJECT_BINARY_DIR}/hbmfitConfigVersion.cmake
        DESTINATION ${package_folder})
