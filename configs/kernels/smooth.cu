#include "window.h"

// The mean of one window, times GAIN. The first and last samples repeat past the ends.
template <typename T>
__device__ void smooth_one(const T *x, T *y, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    T sum = 0;
    for (int k = -(RADIUS); k <= (RADIUS); k++)
        sum += x[min(max(i + k, 0), n - 1)];
    y[i] = GAIN * sum / WIDTH;
}

__global__ void smooth(const float *x, float *y, int n)
{
    smooth_one(x, y, n);
}

template <typename T>
__global__ void smooth_as(const T *x, T *y, int n)
{
    smooth_one(x, y, n);
}
