# Turns the GPU architectures that a user asked for into those to compile, best code included.
#
#   asked       CMAKE_CUDA_ARCHITECTURES as it was given, or nothing
#   nvcc_codes  the output of nvcc --list-gpu-code
#   cards       the architectures of this machine's GPUs, if CMake found any
#
# CMake's own "all", "all-major" and "native" never give 90a, so they are spelled out here.
function(saetape_choose_architectures result asked nvcc_codes cards)
  string(REGEX MATCHALL "[0-9]+" known "${nvcc_codes}")
  list(REMOVE_DUPLICATES known)
  list(SORT known COMPARE NATURAL)
  list(FILTER known EXCLUDE REGEX "^([1-6].|7[0-4])$") # older than Turing

  # A card newer than nvcc has no native code, and needs the PTX that the default gives.
  string(REGEX MATCHALL "[0-9]+" cards "${cards}")
  set(unknown_cards ${cards})
  list(REMOVE_ITEM unknown_cards ${known})

  if(asked STREQUAL "native" AND cards AND NOT unknown_cards)
    list(TRANSFORM cards APPEND -real OUTPUT_VARIABLE chosen)
  elseif(NOT asked OR asked MATCHES "^(all|all-major|native)$")
    if(NOT asked STREQUAL "all")
      # The first of a generation has code that the rest of it runs. Only ARM boards are 110.
      list(FILTER known INCLUDE REGEX "^75$|0$")
      if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
        list(REMOVE_ITEM known 110)
      endif()
    endif()
    # The newest keeps its PTX, which the driver compiles for later cards.
    list(POP_BACK known newest)
    list(TRANSFORM known APPEND -real OUTPUT_VARIABLE chosen)
    list(APPEND chosen ${newest})
  else()
    set(chosen ${asked})
  endif()

  # The fused top-k kernel needs 90a, which every Hopper card runs. Later cards need plain 90's PTX.
  list(TRANSFORM chosen REPLACE "^90-real$" "90a-real")
  list(TRANSFORM chosen REPLACE "^90$" "90a-real;90-virtual")
  set(${result} ${chosen} PARENT_SCOPE)
endfunction()
