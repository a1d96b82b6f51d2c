# What cli/killed_saves runs. Both go beside train_sae, where the tests look.

add_library(kill_at_change MODULE kill_at_change.c)
set_target_properties(kill_at_change PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(copy_model copy_model.c)
saetape_apply_flags(copy_model)
target_link_libraries(copy_model PRIVATE saetape)

add_dependencies(saetape_tests kill_at_change copy_model)
