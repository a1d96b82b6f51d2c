# Turns CUDA on where the toolkit is found, and sets SAETAPE_HAS_CUDA.

set(SAETAPE_HAS_CUDA OFF)
if(SAETAPE_CUDA)
  # CMake tries the compiler on a plain architecture, since its older versions refuse "90a" and
  # "native". Those that were asked for are set afterwards.
  if(NOT "$ENV{CUDAARCHS}" STREQUAL "")
    set(CMAKE_CUDA_ARCHITECTURES "$ENV{CUDAARCHS}" CACHE STRING "CUDA architectures")
    unset(ENV{CUDAARCHS})
  endif()
  set(asked_architectures ${CMAKE_CUDA_ARCHITECTURES})
  set(CMAKE_CUDA_ARCHITECTURES 80)

  include(CheckLanguage)
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    find_program(SAETAPE_NVCC nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
    if(SAETAPE_NVCC)
      set(ENV{CUDACXX} ${SAETAPE_NVCC})
    endif()
  endif()
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_version)
  endif()
  if(nvcc_version MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 GREATER_EQUAL 12)
    set(SAETAPE_HAS_CUDA ON)
  elseif(NOT SAETAPE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "SAETAPE_CUDA is on, but no working nvcc of version 12 or later was found")
  endif()
endif()

if(SAETAPE_HAS_CUDA)
  enable_language(CUDA)
  include(${CMAKE_CURRENT_LIST_DIR}/cuda_architectures.cmake)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE nvcc_codes
                  COMMAND_ERROR_IS_FATAL ANY)
  saetape_choose_architectures(CMAKE_CUDA_ARCHITECTURES "${asked_architectures}" "${nvcc_codes}"
                               "${CMAKE_CUDA_ARCHITECTURES_NATIVE}")
  set(CMAKE_CUDA_STANDARD 17)
  # A static runtime, and cuBLASLt loaded on first use: the programs start where there is no GPU.
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  # The folders that nvcc links from hold in any layout. FindCUDAToolkit guesses from nvcc's path,
  # and misses Debian's toolkit when nvcc is ccache's link.
  find_library(SAETAPE_CUDA_RUNTIME cudart_static REQUIRED
               HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
  get_filename_component(toolkit_libraries ${SAETAPE_CUDA_RUNTIME} DIRECTORY)
  list(APPEND SAETAPE_LINKED_LIBRARIES ${SAETAPE_CUDA_RUNTIME} stdc++ rt ${CMAKE_DL_LIBS})
  target_compile_definitions(saetape_dependencies INTERFACE SAETAPE_CUDA
                             SAETAPE_CUDA_LIBRARY_FOLDER="${toolkit_libraries}")
  target_link_libraries(saetape_dependencies INTERFACE ${CMAKE_DL_LIBS})
  find_path(SAETAPE_NCCL_INCLUDE nccl.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES}
            ENV NCCL_HOME PATH_SUFFIXES include)
  if(SAETAPE_NCCL_INCLUDE)
    target_compile_definitions(saetape_dependencies INTERFACE SAETAPE_NCCL)
    set_source_files_properties(${PROJECT_SOURCE_DIR}/src/cuda/nccl.cu PROPERTIES
                                INCLUDE_DIRECTORIES ${SAETAPE_NCCL_INCLUDE})
  else()
    message(STATUS "saetape: no nccl.h, so GPUs exchange through the host")
  endif()
  message(STATUS "saetape: CUDA kernels for ${CMAKE_CUDA_ARCHITECTURES}")
else()
  message(STATUS "saetape: no CUDA kernels")
endif()
