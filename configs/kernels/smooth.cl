#include "window.h"

// The mean of each window, times GAIN. The first and last samples repeat past the ends.
__kernel void smooth(__global const float *x, __global float *y, int n)
{
    int i = get_global_id(0);
    float sum = 0;
    for (int k = -(RADIUS); k <= (RADIUS); k++)
        sum += x[clamp(i + k, 0, n - 1)];
    y[i] = GAIN * sum / WIDTH;
}
