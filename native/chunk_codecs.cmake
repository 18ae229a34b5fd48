# The compressors of HDF5's plug-in filters, for the engine and for its fuzzer. Not every system has CMake files for them.
add_library(dlio_chunk_codecs INTERFACE)
foreach(name lz4 zstd blosc)
  find_path(${name}_INCLUDE_DIR ${name}.h REQUIRED)
  find_library(${name}_LIBRARY ${name} REQUIRED)
  target_include_directories(dlio_chunk_codecs INTERFACE ${${name}_INCLUDE_DIR})
  target_link_libraries(dlio_chunk_codecs INTERFACE ${${name}_LIBRARY})
endforeach()
