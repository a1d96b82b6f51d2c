/* What a device's description says of the GPU and its driver. */
#include "cli/shell.h"

#include <dlfcn.h>
#include <unistd.h>

static const char *description_of(const char *name) {
    return saet_device_description(c, saet_device_parse(c, name));
}

TEST(auto_has_nothing_to_add_with_no_driver) {
    if (access("/dev/nvidiactl", F_OK) == 0 || dlopen("libcuda.so.1", RTLD_LAZY)) return;
    ck_assert_ptr_null(strstr(description_of("auto"), "GPU"));
}
END_TEST

#ifdef SAETAPE_CUDA
/* Once it is loaded, it is what the CUDA runtime gets when it asks for libcuda.so.1. */
static void load_stand_in_driver(int version) {
    void *driver = dlopen(program_path("stand_in/libcuda.so.1"), RTLD_NOW);
    ck_assert_ptr_nonnull(driver);
    *(int *)dlsym(driver, "stand_in_version") = version;
}

TEST(a_broken_driver_is_named) {
    load_stand_in_driver(99000);
    ASSERT_CONTAINS(description_of("auto"), "no GPU is usable: CUDA says");
}
END_TEST

TEST(an_old_driver_is_named) {
    load_stand_in_driver(11040);
    ck_assert_ptr_null(strstr(description_of("cpu"), "driver"));
    ck_assert_int_eq(saet_device_parse(c, "auto"), SAET_CPU);
    const char *description = saet_device_description(c, SAET_CPU);
    ASSERT_CONTAINS(description, "driver is for CUDA 11.4");
    ASSERT_CONTAINS(description, "update the driver");

    size_t length = strlen(description);
    ck_assert_uint_eq(strlen(description_of("auto")), length);
    saet_device_parse(c, "cuda");
    ASSERT_ERROR(SAET_ERROR_DEVICE, "driver is for CUDA 11.4");
}
END_TEST
#endif

CUDA_TEST(a_gpu_names_its_code) {
    const char *description = description_of("cuda");
    ASSERT_CONTAINS(description, "sm_");
    bool has_hopper_code = strstr(description, "code built for sm_90,");
    ASSERT_CONTAINS(description, has_hopper_code ? ", fused top-k" : ", no fused top-k");
}
END_TEST
