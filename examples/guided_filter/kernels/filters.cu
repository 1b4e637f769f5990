// The kernels of filters.cl, in CUDA C++.

__device__ int item() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void box_mean(const float *image, float *mean, int count,
                         int stride, int length, int radius)
{
    const int i = item();
    if (i >= count) return;
    const int at = i / stride % length;
    const int first = max(at - radius, 0), last = min(at + radius, length - 1);
    float sum = 0.0f;
    for (int k = first; k <= last; ++k) sum += image[i + (k - at) * stride];
    mean[i] = sum / (last - first + 1);
}

__global__ void multiply(const float *x, const float *y, float *product, int count)
{
    const int i = item();
    if (i < count) product[i] = x[i] * y[i];
}

__global__ void fit_line(const float *mean_g, const float *mean_gg,
                         const float *mean_p, const float *mean_gp,
                         float *a, float *b, float epsilon, int count)
{
    const int i = item();
    if (i >= count) return;
    const float variance = mean_gg[i] - mean_g[i] * mean_g[i];
    const float covariance = mean_gp[i] - mean_g[i] * mean_p[i];
    a[i] = covariance / (variance + epsilon);
    b[i] = mean_p[i] - a[i] * mean_g[i];
}

__global__ void apply_line(const float *a, const float *b, const float *guide,
                           float *result, int count)
{
    const int i = item();
    if (i < count) result[i] = a[i] * guide[i] + b[i];
}
