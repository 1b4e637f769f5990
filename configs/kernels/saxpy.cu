__global__ void saxpy(float a, const float *x, float *y)
{
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    y[i] += a * x[i];
}
