# Flags and include roots of every target in the project; none of it reaches a user's targets.
add_library(f8c_options INTERFACE)
target_include_directories(f8c_options INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(f8c_options SYSTEM INTERFACE ${PROJECT_BINARY_DIR})
# Contraction would turn a * b + c into an FMA, which rounds differently.
target_compile_options(f8c_options INTERFACE -Wall -Wextra -Wundef -ffp-contract=off)
configure_file(lib/support/Config.h.in lib/support/Config.h)

# Builds every generated header, for tools that read the sources without compiling them.
add_custom_target(f8c_generated)

# Sets RESULT to the given files, in order. CMake runs again when one of them changes.
function(f8c_read result)
  set(text "")
  foreach(file IN LISTS ARGN)
    file(READ ${file} part)
    string(APPEND text "${part}\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  endforeach()
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

# Writes OUTPUT in the build tree: the fields of a `Source` of lib/cuda/Nvrtc.h, whose text includes
# the given headers. It holds those and every header that they include in quotes. Headers have the
# names by which the host includes them, such as lib/cuda/device/Numerics.cuh.
function(f8c_embed output)
  list(TRANSFORM ARGN REPLACE ".+" "#include \"\\0\"\n" OUTPUT_VARIABLE includes)
  string(JOIN "" fields ".text = R\"embedded(" ${includes} ")embedded\", .headers = {\n")
  set(pending ${ARGN})
  set(done "")
  while(pending)
    list(POP_FRONT pending name)
    string(REGEX REPLACE "^f8c/" include/f8c/ file ${name})
    f8c_read(text ${PROJECT_SOURCE_DIR}/${file})
    string(APPEND fields "{\"${name}\", R\"embedded(${text})embedded\"},\n")
    string(REGEX MATCHALL "\n#include \"[^\"]+" includes "${text}")
    list(TRANSFORM includes REPLACE ".*\"" "")
    list(APPEND done ${name})
    list(APPEND pending ${includes})
    list(REMOVE_DUPLICATES pending)
    list(REMOVE_ITEM pending ${done})
  endwhile()
  file(CONFIGURE OUTPUT ${output} CONTENT "@fields@}\n" @ONLY)
endfunction()

# Compiles a target's sources in each of the given folders as one file, since most of a file's time
# goes to the same headers and templates. Names that are local to a file must differ in a folder.
function(f8c_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${F8C_UNITY} UNITY_BUILD_MODE GROUP)
  foreach(folder IN LISTS ARGN)
    file(GLOB sources ${folder}/*.cpp)
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
