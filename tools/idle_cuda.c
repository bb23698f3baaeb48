// Stands in for libcuda: it accepts what Triton asks of the driver, and runs nothing.
#include <stdint.h>

#define SUCCEEDS(name) int name() { return 0; }
SUCCEEDS(cuCtxGetLimit) SUCCEEDS(cuCtxSetCurrent) SUCCEEDS(cuCtxSetLimit) SUCCEEDS(cuDeviceGet)
SUCCEEDS(cuDevicePrimaryCtxRetain) SUCCEEDS(cuDriverGetVersion) SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig) SUCCEEDS(cuGetErrorString) SUCCEEDS(cuLaunchKernelEx)

int cuCtxGetCurrent(intptr_t *context) { *context = 1; return 0; }
int cuModuleLoadData(intptr_t *module, void *image) { *module = 1; return 0; }
int cuFuncGetAttribute(int *value) { *value = 1024; return 0; }
int cuDeviceGetAttribute(int *value) { *value = 48 << 10; return 0; }
int cuPointerGetAttribute(uint64_t *value, int which, uint64_t pointer) { *value = pointer; return 0; }

int cuModuleGetFunction(intptr_t *function) {
  static intptr_t loaded;
  *function = ++loaded;
  return 0;
}
