# CMAKE_OPTIONS has this read where ggml's project starts, so only ggml is optimised.
add_compile_options(-O2)

# Most of the remaining time goes to reading the same headers, so sources are compiled in batches.
function(sparkform_lab_batch_sources)
    set(batched llama-common mtmd server-context llama-server-impl)
    set_target_properties(${batched} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)
    file(GLOB loners common/json.cpp tools/mtmd/mtmd-helper*.cpp)
    set_source_files_properties(${loners}
        TARGET_DIRECTORY ${batched} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    # A batch names its sources by full path, which would keep ccache from reusing it elsewhere.
    foreach(target llama ${batched})
        target_compile_options(${target} PRIVATE -fmacro-prefix-map=${CMAKE_SOURCE_DIR}=.)
    endforeach()
endfunction()

# Which sources clash in a batch is known only for the lab's own archive.
if(LLAMA_VERSION_BASE STREQUAL "0.5.0")
    cmake_language(DEFER DIRECTORY ${CMAKE_SOURCE_DIR} CALL sparkform_lab_batch_sources)
endif()
