/* A stand-in for NVIDIA's libcuda.so.1 that can do nothing but give a version. */

int stand_in_version;

int cuDriverGetVersion(int *version) {
    *version = stand_in_version;
    return 0;
}
