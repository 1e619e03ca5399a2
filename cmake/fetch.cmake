# Fetches build inputs with apt and pip, once, into a cache that all of the
# user's checkouts share.

if(DEFINED ENV{XDG_CACHE_HOME})
  set(user_cache $ENV{XDG_CACHE_HOME})
else()
  set(user_cache $ENV{HOME}/.cache)
endif()
set(SIROCCO_FETCH_DIR ${user_cache}/sirocco-build
  CACHE PATH "Where fetched sources and headers are kept")
set(SIROCCO_SITE_PACKAGES ""
  CACHE PATH "Another environment's packages, whose headers need then not be fetched")

# Runs COMMAND in an empty folder, then keeps its subfolder KEEP as
# SIROCCO_FETCH_DIR/<name>. An interrupted fetch leaves nothing under that name.
function(sirocco_fetch name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "KEEP" "COMMAND")
  set(destination ${SIROCCO_FETCH_DIR}/${name})
  file(LOCK ${destination}.lock GUARD FUNCTION)
  if(EXISTS ${destination})
    return()
  endif()
  message(STATUS "Fetching ${name}")
  set(scratch ${destination}.partial)
  file(REMOVE_RECURSE ${scratch})
  file(MAKE_DIRECTORY ${scratch})
  execute_process(COMMAND ${arg_COMMAND} WORKING_DIRECTORY ${scratch}
    RESULT_VARIABLE failed OUTPUT_VARIABLE log ERROR_VARIABLE log)
  if(failed)
    message(FATAL_ERROR "Could not fetch ${name}:\n${log}")
  endif()
  file(RENAME ${scratch}/${arg_KEEP} ${destination})
  file(REMOVE_RECURSE ${scratch})
endfunction()

# Sets `result` to `folder` of a wheel: where that version of it is installed
# already, and otherwise in a copy.
function(sirocco_find_in_wheel result wheel version folder)
  string(REPLACE - _ distribution ${wheel})
  foreach(root IN LISTS SIROCCO_SITE_PACKAGES python_path)
    if(EXISTS ${root}/${distribution}-${version}.dist-info)
      set(${result} ${root}/${folder} PARENT_SCOPE)
      return()
    endif()
  endforeach()
  # The folder keeps its name, which some headers use to include each other.
  sirocco_fetch(${wheel}-${version}/${folder} KEEP ${folder} COMMAND
    ${Python_EXECUTABLE} -m pip install --no-deps --no-compile --target . ${wheel}==${version})
  set(${result} ${SIROCCO_FETCH_DIR}/${wheel}-${version}/${folder} PARENT_SCOPE)
endfunction()
