add_library(sw_test_norm STATIC norm_trial.c quant_reference.c)
target_link_libraries(sw_test_norm PUBLIC sw_test_trials)

sw_test(fusion_split SOURCES split_test.c LINK switchyard)
sw_test(fusion_bad_input SOURCES bad_input_test.c LINK sw_test_ranks switchyard)
foreach(name rmsnorm tiles)
  sw_test(fusion_${name} SOURCES ${name}_test.c LINK sw_test_norm switchyard)
  sw_test_run(fusion_${name}_threads test_fusion_${name} ARGS threads LABELS threads)
endforeach()
sw_test(fusion_rmsnorm_reorder SOURCES rmsnorm_test.c LINK sw_test_norm sw_test_reorder ARGS reorder
        ENV REORDER_SEED=1)
sw_test(fusion_rmsnorm_streamed SOURCES rmsnorm_test.c ../support/small_cache.c
        LINK sw_test_norm switchyard
        ARGS streamed)
sw_test_run(fusion_rmsnorm_long test_fusion_rmsnorm ARGS long LABELS slow)
sw_test(fusion_variants SOURCES variants_test.c LINK sw_test_norm switchyard)
sw_test(fusion_plans SOURCES plans_test.c LINK plan_fixture)
