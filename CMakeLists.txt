cmake_minimum_required(VERSION 3.18)
project(dlio_imagepipe LANGUAGES CXX)

option(DLIO_WERROR "Treat warnings as errors" OFF)
option(DLIO_LIBDEFLATE "Inflate with libdeflate where it is found, rather than with zlib" ON)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)  # codecs from a module or a conda prefix are found again at run time

find_package(Threads REQUIRED)
find_package(JPEG REQUIRED)
find_package(ZLIB REQUIRED)
find_path(CURL_INCLUDE_DIR curl/curl.h REQUIRED)  # only the header: native/engine/s3/libcurl.h says why
find_package(hwy 1.0.3 CONFIG REQUIRED)
include(native/chunk_codecs.cmake)

add_library(dlio_settings INTERFACE)
target_include_directories(dlio_settings INTERFACE native)
# No contraction: crop boxes and sampled pixels must not depend on whether the processor has fused multiply-add.
target_compile_options(dlio_settings INTERFACE -Wall -Wextra -ffp-contract=off $<$<BOOL:${DLIO_WERROR}>:-Werror>)

# Shared, so that the Python module and the TensorFlow ops see the same pipelines.
file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS native/engine/*.cc)
add_library(dlio_engine SHARED ${engine_sources})
target_link_libraries(dlio_engine PUBLIC dlio_settings Threads::Threads PRIVATE JPEG::JPEG ZLIB::ZLIB hwy::hwy)
target_include_directories(dlio_engine SYSTEM PRIVATE ${CURL_INCLUDE_DIR})
target_link_libraries(dlio_engine PRIVATE ${CMAKE_DL_LIBS} dlio_chunk_codecs)
target_compile_options(dlio_engine PRIVATE -fno-semantic-interposition)
# Codec symbols are bound at once, before TensorFlow or DALI can offer their own.
target_link_options(dlio_engine PRIVATE LINKER:-z,now LINKER:-Bsymbolic-functions LINKER:--exclude-libs,ALL)

find_path(DEFLATE_INCLUDE_DIR libdeflate.h)
find_library(DEFLATE_LIBRARY deflate)
if(DLIO_LIBDEFLATE AND DEFLATE_INCLUDE_DIR AND DEFLATE_LIBRARY)
  target_compile_definitions(dlio_engine PRIVATE DLIO_LIBDEFLATE)
  target_include_directories(dlio_engine PRIVATE ${DEFLATE_INCLUDE_DIR})
  target_link_libraries(dlio_engine PRIVATE ${DEFLATE_LIBRARY})
else()
  message(STATUS "Building without libdeflate: PNG, NPZ and HDF5 will be inflated by the slower zlib")
endif()

if(SKBUILD)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(nanobind CONFIG REQUIRED)
  file(GLOB python_sources CONFIGURE_DEPENDS native/python/*.cc)
  nanobind_add_module(_engine NB_SUPPRESS_WARNINGS ${python_sources})
  target_link_libraries(_engine PRIVATE dlio_engine)

  file(GLOB tensorflow_sources CONFIGURE_DEPENDS native/tensorflow/*.cc)
  add_library(dlio_tf_ops MODULE ${tensorflow_sources})
  set_target_properties(dlio_tf_ops PROPERTIES CXX_VISIBILITY_PRESET hidden)
  target_link_libraries(dlio_tf_ops PRIVATE dlio_engine ${CMAKE_DL_LIBS})

  install(TARGETS dlio_engine _engine dlio_tf_ops LIBRARY DESTINATION dlio_imagepipe)
endif()
