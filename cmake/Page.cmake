# Compiles the page's styles and script into the library, as report/page/assets.h declares them,
# and sets `result` to the generated source.

# Of a SHA-256 digest, given in hexadecimal.
function(hbmfit_base64 result hex)
  set(alphabet ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/)
  set(text "")
  foreach(start RANGE 0 63 3)
    string(SUBSTRING "${hex}00" ${start} 3 digits)
    foreach(shift 6 0)
      math(EXPR index "(0x${digits} >> ${shift}) & 63")
      string(SUBSTRING ${alphabet} ${index} 1 letter)
      string(APPEND text ${letter})
    endforeach()
  endforeach()
  string(SUBSTRING ${text} 0 43 text)
  set(${result} ${text}= PARENT_SCOPE)
endfunction()

# A page that loads nothing cannot import, so the modules are joined into one: give each after those
# that it imports, and keep their top-level names distinct.
function(hbmfit_embed_page result folder style_sheet)
  file(READ ${folder}/${style_sheet} styles)
  set(script "")
  foreach(name IN LISTS ARGN)
    file(READ ${folder}/${name} module)
    string(APPEND script "\n${module}")
  endforeach()
  string(REGEX REPLACE "\nimport [^;]*;" "" script "${script}")
  string(REPLACE "\nexport " "\n" script "${script}")
  string(SHA256 hex "${script}")
  hbmfit_base64(digest ${hex})

  set(source ${PROJECT_BINARY_DIR}/page/assets.cc)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
#include "hbmfit/report/page/assets.h"
std::string_view hbmfit::page::styles() { return R"embedded(@styles@)embedded"; }
std::string_view hbmfit::page::script() { return R"embedded(@script@)embedded"; }
std::string_view hbmfit::page::script_digest() { return "@digest@"; }
]])
  foreach(name IN LISTS style_sheet ARGN)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/${name})
  endforeach()
  set(${result} ${source} PARENT_SCOPE)
endfunction()
