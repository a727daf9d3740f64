# torchtap_make_hookable(TARGET [METHODS encode decode])
#
# Compiles the target from copies that have hook points. It copies the target's sources, the headers
# beside them, and those in its own include directories. Call it once the target has all of these.

function(torchtap_make_hookable target)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" METHODS)
  if(given_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "torchtap_make_hookable takes one target, and METHODS, but got: ${given_UNPARSED_ARGUMENTS}")
  endif()
  get_target_property(home ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  # A copy lies under this folder by its absolute path, so relative includes still meet.
  set(root "${CMAKE_CURRENT_BINARY_DIR}/_hookable/${target}")
  set(is_header "\\.(h|hh|hpp|hxx|inc|inl|ipp|tcc|tpp)$")

  set(originals "")
  set(new_sources "")
  set(folders "")
  foreach(source IN LISTS sources)
    if(source MATCHES "\\.(cc|cpp|cxx|C)$" OR source MATCHES "${is_header}")
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY "${home}" NORMALIZE)
      cmake_path(GET source PARENT_PATH folder)
      list(APPEND folders "${folder}")
      list(APPEND originals "${source}")
    else()
      list(APPEND new_sources "${source}")
    endif()
  endforeach()
  if(NOT originals)
    message(FATAL_ERROR "torchtap_make_hookable: the target '${target}' has no C++ source yet.")
  endif()
  list(REMOVE_DUPLICATES folders)
  set(headers "")
  foreach(folder IN LISTS folders)
    file(GLOB found "${folder}/*")
    list(APPEND headers ${found})
    # What has no copy is found beside the original.
    target_compile_options(${target} PRIVATE "SHELL:-idirafter \"${folder}\"")
  endforeach()

  foreach(property INCLUDE_DIRECTORIES INTERFACE_INCLUDE_DIRECTORIES)
    get_property(directories TARGET ${target} PROPERTY ${property})
    list(TRANSFORM directories REPLACE "^\\$<BUILD_INTERFACE:(.*)>$" "\\1" OUTPUT_VARIABLE plain)
    set(copied "")
    foreach(folder IN LISTS plain)
      cmake_path(IS_PREFIX CMAKE_SOURCE_DIR "${folder}" NORMALIZE is_own)
      if(is_own)
        file(GLOB_RECURSE found "${folder}/*")
        list(APPEND headers ${found})
        list(APPEND copied "$<BUILD_INTERFACE:${root}${folder}>")
      endif()
    endforeach()
    set_property(TARGET ${target} PROPERTY ${property} ${copied} ${directories})
  endforeach()
  list(FILTER headers INCLUDE REGEX "${is_header}")
  list(FILTER headers EXCLUDE REGEX "/(_hookable|CMakeFiles)/")
  list(APPEND originals ${headers})
  list(REMOVE_DUPLICATES originals)

  list(JOIN given_METHODS "," methods)
  set(arguments "--methods=${methods}\n")
  set(copies "")
  foreach(original IN LISTS originals)
    string(APPEND arguments "--to=${root}${original}\n${original}\n")
    list(APPEND copies "${root}${original}")
  endforeach()
  file(GENERATE OUTPUT "${root}.arguments" CONTENT "${arguments}")
  # A copy that is already right keeps its time, so the stamp says when the tool last ran.
  add_custom_command(
    OUTPUT "${root}.stamp"
    BYPRODUCTS ${copies}
    COMMAND torchtap::instrument "@${root}.arguments"
    COMMAND "${CMAKE_COMMAND}" -E touch "${root}.stamp"
    DEPENDS ${originals} "${root}.arguments" torchtap::instrument
    COMMENT "Adding hook points for ${target}"
    VERBATIM)
  add_custom_target(${target}_hookable DEPENDS "${root}.stamp")
  add_dependencies(${target} ${target}_hookable)
  set_property(TARGET ${target} PROPERTY SOURCES ${copies} ${new_sources})
  set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES torchtap::hooks)
  set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES torchtap::hooks)
endfunction()
