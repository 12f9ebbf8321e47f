// On a GPU: a block for each row, whose threads share its elements.
__device__ int64_t clamp(int64_t i, int64_t width) { return min(max(i, 0LL), width - 1); }

__global__ void median(const float *x, float *out, int64_t width, int64_t radius) {
    const float *row = x + blockIdx.x * width;
    for (int64_t at = threadIdx.x; at < width; at += blockDim.x) {
        float best = -__int_as_float(0x7f800000);
        for (int64_t i = at - radius; i <= at + radius; i++) {
            float candidate = row[clamp(i, width)];
            int64_t below = 0;
            for (int64_t j = at - radius; j <= at + radius; j++)
                below += row[clamp(j, width)] < candidate;
            best = below <= radius ? fmaxf(best, candidate) : best;
        }
        out[blockIdx.x * width + at] = best;
    }
}
