cmake_policy(VERSION 3.22)

# Finds a LibTorch and sets FLOPWATCH_TORCH_ROOT, the folder that holds its include/ and lib/.
# Run as a script, it prints that folder, or nothing.
#
# LibTorch's own package is not used: for a CUDA build it demands a CUDA toolkit, which flopwatch,
# having no device code, does not need.

function(flopwatch_torch_of_python python result)
  # -E sees through pip's build isolation to the user's own packages.
  execute_process(
    COMMAND "${python}" -E -c
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

# Takes the first candidate that is a LibTorch, or one of the CMake folders inside one.
macro(_flopwatch_try_torch)
  foreach(candidate ${ARGN})
    foreach(up . ../.. ../../..)
      get_filename_component(root "${candidate}/${up}" ABSOLUTE)
      if(NOT FLOPWATCH_TORCH_ROOT AND EXISTS "${root}/lib/libtorch_cpu.so"
         AND EXISTS "${root}/include/ATen/ATen.h")
        set(FLOPWATCH_TORCH_ROOT "${root}")
      endif()
    endforeach()
  endforeach()
endmacro()

function(flopwatch_locate_torch)
  # A Python package must match the torch that its Python imports, whatever else is around.
  if(NOT SKBUILD)
    string(REPLACE ":" ";" prefixes "$ENV{CMAKE_PREFIX_PATH}")
    _flopwatch_try_torch(${Torch_DIR} $ENV{Torch_DIR} ${CMAKE_PREFIX_PATH} ${prefixes})
  endif()
  _flopwatch_try_torch(${ARGN})
  foreach(python ${Python_EXECUTABLE} "$ENV{VIRTUAL_ENV}/bin/python" python3 python)
    if(NOT FLOPWATCH_TORCH_ROOT AND NOT python STREQUAL "/bin/python")
      flopwatch_torch_of_python("${python}" folder)
      _flopwatch_try_torch(${folder})
      if(folder)
        # conda's package has no headers, and links to the libraries of its environment.
        get_filename_component(library "${folder}/lib/libtorch_cpu.so" REALPATH)
        _flopwatch_try_torch("${library}")
      endif()
    endif()
  endforeach()
  if(NOT SKBUILD)
    set(cache "$ENV{XDG_CACHE_HOME}")
    if(NOT cache)
      set(cache "$ENV{HOME}/.cache")
    endif()
    get_filename_component(made_by_make "${cache}/flopwatch/default/torch" REALPATH)
    _flopwatch_try_torch($ENV{CONDA_PREFIX} "${made_by_make}")
  endif()
  set(FLOPWATCH_TORCH_ROOT "${FLOPWATCH_TORCH_ROOT}" PARENT_SCOPE)
endfunction()

if(CMAKE_SCRIPT_MODE_FILE STREQUAL CMAKE_CURRENT_LIST_FILE)
  flopwatch_locate_torch()
  execute_process(COMMAND "${CMAKE_COMMAND}" -E echo "${FLOPWATCH_TORCH_ROOT}")
endif()
