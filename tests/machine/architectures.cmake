# Which GPU architectures are compiled, for each request and each version of nvcc.
cmake_minimum_required(VERSION 3.22)
include(${CMAKE_CURRENT_LIST_DIR}/../../cmake/cuda_architectures.cmake)

function(expect asked nvcc cards expected)
  list(TRANSFORM ${nvcc} PREPEND sm_ OUTPUT_VARIABLE codes)
  list(JOIN codes "\n" codes)
  saetape_choose_architectures(chosen "${asked}" "${codes}" "${cards}")
  if(NOT chosen STREQUAL expected)
    message(SEND_ERROR "'${asked}' with ${nvcc} gave ${chosen}, not ${expected}")
  endif()
endfunction()

set(nvcc_12_0 50 52 53 60 61 62 70 72 75 80 86 87 89 90)
set(nvcc_12_8 ${nvcc_12_0} 90a 100 101 120)
set(nvcc_13_0 75 80 86 87 88 89 90 100 110 103 120 121)
set(later_nvcc 80 90 100 120 130 131)
set(up_to_hopper "75-real;80-real;90a-real;90-virtual")
set(up_to_blackwell "75-real;80-real;90a-real;100-real;120")

expect("" nvcc_12_0 "" "${up_to_hopper}")
expect("" nvcc_12_8 "" "${up_to_blackwell}")
expect("" nvcc_13_0 "86-real" "${up_to_blackwell}")
expect("" later_nvcc "" "80-real;90a-real;100-real;120-real;130")
expect(all-major nvcc_13_0 "" "${up_to_blackwell}")
expect(all nvcc_12_0 "" "75-real;80-real;86-real;87-real;89-real;90a-real;90-virtual")

expect(90 nvcc_13_0 "" "90a-real;90-virtual")
expect("80;90-real" nvcc_13_0 "" "80;90a-real")
expect("75-real;90a;90-virtual" nvcc_13_0 "" "75-real;90a;90-virtual")

expect(native nvcc_13_0 "86-real;90-real" "86-real;90a-real")
expect(native nvcc_12_0 "120-real" "${up_to_hopper}")
expect(native nvcc_13_0 "" "${up_to_blackwell}")
expect(native nvcc_13_0 "No CUDA devices found.-real" "${up_to_blackwell}")

set(CMAKE_SYSTEM_PROCESSOR aarch64)
expect("" nvcc_13_0 "" "75-real;80-real;90a-real;100-real;110-real;120")
