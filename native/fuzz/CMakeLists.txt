# The engine under sanitizers. It needs Clang, and no Python: see scripts/fuzz.
cmake_minimum_required(VERSION 3.18)
project(dlio_sanitized LANGUAGES CXX)

option(DLIO_LIBDEFLATE "Fuzz with libdeflate where it is found, rather than with zlib" ON)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_UNITY_BUILD ON)  # most of a sanitized build is the standard library's templates, which this compiles once
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

find_package(Threads REQUIRED)
find_package(JPEG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(hwy 1.0.3 CONFIG REQUIRED)
include(../chunk_codecs.cmake)
find_library(DEFLATE_LIBRARY deflate)

get_filename_component(native .. ABSOLUTE)
include_directories(${native})
add_compile_definitions(DLIO_SANITIZED ZLIB_CONST=)
add_compile_options(-gline-tables-only -Wall -Wextra)
link_libraries(${CMAKE_DL_LIBS} Threads::Threads JPEG::JPEG ZLIB::ZLIB hwy::hwy dlio_chunk_codecs)

# Highway includes each of these files again for every instruction set, and its operations are calls unless optimised.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${native}/engine/*_kernels.cc)
set_source_files_properties(${kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O1)

file(GLOB codecs CONFIGURE_DEPENDS ${native}/engine/codecs/*.cc)
set(parsers array.cc catalog.cc errnos.cc fetch.cc layout.cc memory.cc monitor.cc plan.cc random.cc simd.cc storage.cc
            transforms/convert.cc transforms/resize.cc transforms/resize_kernels.cc)
list(TRANSFORM parsers PREPEND ${native}/engine/)
add_executable(fuzz fuzz.cc files.cc images.cc index.cc text.cc ${codecs} ${parsers})
set(checks -fsanitize=fuzzer,address,undefined,float-cast-overflow -fno-sanitize-recover=all)
target_compile_options(fuzz PRIVATE -O0 ${checks})
target_compile_definitions(fuzz PRIVATE _GLIBCXX_ASSERTIONS)
target_link_options(fuzz PRIVATE ${checks})
if(DLIO_LIBDEFLATE AND DEFLATE_LIBRARY)
  target_compile_definitions(fuzz PRIVATE DLIO_LIBDEFLATE)
  target_link_libraries(fuzz ${DEFLATE_LIBRARY})
endif()

# Always with zlib, so that the engine is also tested as it is built where libdeflate is missing.
file(GLOB_RECURSE engine CONFIGURE_DEPENDS ${native}/engine/*.cc)
add_executable(stress stress.cc ${engine})
target_compile_options(stress PRIVATE -O0 -fsanitize=thread)
target_compile_definitions(stress PRIVATE HWY_COMPILE_ONLY_STATIC)  # one instruction set builds sooner
target_link_options(stress PRIVATE -fsanitize=thread)
