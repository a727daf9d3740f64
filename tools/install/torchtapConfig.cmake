# Defines torchtap::hooks, ::accessor, ::modules, ::python, ::callbacks, ::distributed, ::join and
# ::records, the programs torchtap::report, ::watch and ::instrument, and the function torchtap_make_hookable.
# It also defines torchtap::cuda, if that was installed and NVRTC is found.
#
# LibTorch and the other libraries are looked for where the project says, and then where they were
# when torchtap was built. TORCHTAP_LIBTORCH and TORCHTAP_LIBRARIES name their prefixes outright.

if(CMAKE_VERSION VERSION_LESS 3.24)
  message(FATAL_ERROR "torchtap needs CMake 3.24 or later.")
endif()
include("${CMAKE_CURRENT_LIST_DIR}/torchtapHookable.cmake")
if(TARGET torchtap::hooks)
  return()
endif()

function(_torchtap_check_libtorch found where)
  get_property(wanted GLOBAL PROPERTY TORCHTAP_LIBTORCH_VERSION)
  if(NOT found STREQUAL wanted)
    message(FATAL_ERROR
      "torchtap was built against LibTorch ${wanted}, and relies on its internals, but ${where} has "
      "version '${found}'. Use LibTorch ${wanted}, or install torchtap anew against yours.")
  endif()
endfunction()

# The project may find its LibTorch after torchtap.
function(_torchtap_check_the_projects_libtorch)
  if(Torch_VERSION)
    _torchtap_check_libtorch("${Torch_VERSION}" "${Torch_DIR}")
  endif()
endfunction()

function(_torchtap_define package)
  include("${package}/torchtapFacts.cmake")
  get_filename_component(prefix "${package}/../../.." ABSOLUTE)
  set_property(GLOBAL PROPERTY TORCHTAP_LIBTORCH_VERSION "${_torchtap_libtorch}")

  file(TO_CMAKE_PATH "$ENV{CMAKE_PREFIX_PATH}" from_environment)
  set(places ${TORCH_INSTALL_PREFIX} ${CMAKE_PREFIX_PATH} ${from_environment})
  if(Torch_DIR)
    list(PREPEND places "${Torch_DIR}/../../..")
  endif()
  # Python's torch.utils.cmake_prefix_path is two folders deeper.
  list(TRANSFORM places APPEND "/../.." OUTPUT_VARIABLE above)
  list(APPEND places ${above} "${_torchtap_built_with}")
  find_path(TORCHTAP_LIBTORCH include/torch/csrc/api/include/torch/version.h PATHS ${places} NO_DEFAULT_PATH)
  find_path(TORCHTAP_LIBRARIES "lib/${_torchtap_abseil}" PATHS ${places} NO_DEFAULT_PATH)
  if(NOT TORCHTAP_LIBTORCH OR NOT TORCHTAP_LIBRARIES)
    message(FATAL_ERROR
      "torchtap needs LibTorch ${_torchtap_libtorch}, and a prefix with ${_torchtap_abseil}, RE2, "
      "Highway and protobuf. Add them to CMAKE_PREFIX_PATH.")
  endif()

  set(parts "")
  file(GLOB headers "${TORCHTAP_LIBTORCH}/include/torch/headeronly/version.h"
       "${TORCHTAP_LIBTORCH}/include/torch/csrc/api/include/torch/version.h")
  foreach(header IN LISTS headers)
    file(STRINGS "${header}" lines REGEX "^#define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
    list(APPEND parts ${lines})
  endforeach()
  list(TRANSFORM parts REPLACE ".* " "")
  list(JOIN parts "." version)
  _torchtap_check_libtorch("${version}" "${TORCHTAP_LIBTORCH}")
  _torchtap_check_the_projects_libtorch()

  if("cuda" IN_LIST _torchtap_components)
    find_library(TORCHTAP_NVRTC nvrtc HINTS ${CUDAToolkit_LIBRARY_DIR} ENV CUDA_HOME "${_torchtap_nvrtc_folder}"
                 PATH_SUFFIXES lib64 lib)
    if(NOT TORCHTAP_NVRTC)
      list(REMOVE_ITEM _torchtap_components cuda)
    endif()
  endif()

  foreach(component IN LISTS _torchtap_components)
    # Whole archives come first, so that their definitions of LibTorch's symbols win.
    set(links "")
    foreach(name IN LISTS _torchtap_${component}_whole)
      list(APPEND links "$<LINK_LIBRARY:WHOLE_ARCHIVE,${prefix}/lib/torchtap/lib${name}.a>")
    endforeach()
    list(APPEND links "${prefix}/lib/torchtap/libtorchtap_${component}.a")
    foreach(name IN LISTS _torchtap_${component}_libraries ITEMS stdc++)
      set(folder "${TORCHTAP_LIBRARIES}")
      if(name MATCHES "^(torch|c10)")
        set(folder "${TORCHTAP_LIBTORCH}")
      endif()
      if(name STREQUAL "torch")  # No symbol of it is used, but it loads the backends.
        list(APPEND links "-Wl,--push-state,--no-as-needed,${folder}/lib/libtorch.so,--pop-state")
      elseif(name STREQUAL "nvrtc")
        list(APPEND links "${TORCHTAP_NVRTC}")
      elseif(EXISTS "${folder}/lib/lib${name}.so")
        list(APPEND links "${folder}/lib/lib${name}.so")
      else()
        list(APPEND links "${name}")
      endif()
    endforeach()
    add_library(torchtap::${component} INTERFACE IMPORTED)
    target_link_libraries(torchtap::${component} INTERFACE ${links})
    target_compile_features(torchtap::${component} INTERFACE cxx_std_20)
    target_include_directories(torchtap::${component} INTERFACE
      "${prefix}/include" "${TORCHTAP_LIBTORCH}/include"
      "${TORCHTAP_LIBTORCH}/include/torch/csrc/api/include" "${TORCHTAP_LIBRARIES}/include")
  endforeach()
  foreach(name report watch instrument)
    add_executable(torchtap::${name} IMPORTED)
    set_property(TARGET torchtap::${name} PROPERTY IMPORTED_LOCATION "${prefix}/bin/torchtap-${name}")
  endforeach()
endfunction()

_torchtap_define("${CMAKE_CURRENT_LIST_DIR}")
cmake_language(DEFER CALL _torchtap_check_the_projects_libtorch)
