# Compiler settings for our own targets. None of them reaches a project that links to saetape.

function(saetape_apply_flags target)
  set_target_properties(${target} PROPERTIES C_STANDARD 11 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF)
  target_compile_definitions(${target} PRIVATE _GNU_SOURCE _FILE_OFFSET_BITS=64)
  # The two math flags let loops with sqrt and selects be vectorised; no result changes.
  set(c_flags -Wall -Wextra -Wstrict-prototypes -fno-math-errno -fno-trapping-math)
  set(cuda_flags -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers)
  if(CMAKE_C_COMPILER_ID MATCHES Clang)
    # One vectorised loop serves every formula, and those that call libm have to stay scalar.
    list(APPEND c_flags -Wno-pass-failed)
  endif()
  # A parent project with no build type would otherwise get kernels that are not optimised.
  target_compile_options(${target} PRIVATE $<$<CONFIG:>:-O3>)
  if(SAETAPE_WERROR)
    list(APPEND c_flags -Werror)
    list(APPEND cuda_flags --Werror=all-warnings -Xcompiler=-Werror)
  endif()
  if(SAETAPE_SANITIZE)
    set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
    list(APPEND c_flags ${sanitizers} -fno-omit-frame-pointer)
    target_link_options(${target} PRIVATE ${sanitizers})
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:C>:${c_flags}>"
                         "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
endfunction()
