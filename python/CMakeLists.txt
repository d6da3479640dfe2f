find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "nanobind is missing. Get it with: ${Python_EXECUTABLE} -m pip install nanobind")
endif()

# The domain keeps our types apart from those of JAX, which uses nanobind too.
nanobind_add_module(hbmfit_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN hbmfit src/module.cc)
target_link_libraries(hbmfit_python PRIVATE hbmfit hbmfit_options)

# With this folder's build tree on PYTHONPATH, the package imports with no installing.
set(package ${CMAKE_CURRENT_BINARY_DIR}/hbmfit)
set_target_properties(hbmfit_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/hbmfit ${package}/bin/hbmfit SYMBOLIC)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/_hbmfit_command.py
     ${CMAKE_CURRENT_BINARY_DIR}/_hbmfit_command.py SYMBOLIC)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/hbmfit hbmfit/*)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/hbmfit/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
