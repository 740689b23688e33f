#pragma OPENCL EXTENSION cl_khr_fp64 : enable
// A product fused into a sum would round differently from the CPU's.
#pragma OPENCL FP_CONTRACT OFF

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), in the layout of docs/reproducibility.md.
void philox(ulong seed, ulong block, ulong subsequence, uint *words) {
    uint c0 = block, c1 = block >> 32, c2 = subsequence, c3 = subsequence >> 32, k0 = seed, k1 = seed >> 32;
    for (int pass = 0; pass < 10; pass++, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u) {
        ulong first = 0xD2511F53ul * c0, second = 0xCD9E8D57ul * c2;
        c0 = (uint)(second >> 32) ^ c1 ^ k0, c1 = second;
        c2 = (uint)(first >> 32) ^ c3 ^ k1, c3 = first;
    }
    words[0] = c0, words[1] = c1, words[2] = c2, words[3] = c3;
}

float rounded_up(double x) {
    float nearest = x;
    return nearest < x ? nextafter(nearest, INFINITY) : nearest;
}

// Four neighbours share a subsequence, and take a word each.
kernel void uniform(ulong seed, ulong offset, ulong subsequence, ulong count,
                    global const double *low, global const double *high, global float *out) {
    uint words[4];
    philox(seed, offset / 4, subsequence + get_global_id(0), words);
    for (ulong i = 4 * get_global_id(0), j = 0; j < 4 && i < count; i++, j++) {
        float start = low[i], half_width = fma((float)high[i], 0.5f, start * -0.5f);
        float value = fma((words[j] >> 8) * 0x1p-23f, half_width, start);
        float first = rounded_up(low[i]), last = nextafter(rounded_up(high[i]), -INFINITY);
        out[i] = low[i] < high[i] ? fmin(fmax(value, first), last) : start;
    }
}

// A work item takes a row: `width` elements, `step` apart.
#define FOR_EACH_IN_ROW(i) \
    for (ulong i = get_global_id(0) / step * step * width + get_global_id(0) % step, end = i + width * step; \
         i < end; i += step)

// -inf means absent, and NaN or +inf spoils its row.
kernel void softmax(ulong width, ulong step, global const float *x, global float *out) {
    float peak = -FLT_MAX;
    double total = 0;
    FOR_EACH_IN_ROW(i) peak = fmax(peak, x[i]);
    FOR_EACH_IN_ROW(i) total += out[i] = exp(x[i] - peak);
    FOR_EACH_IN_ROW(i) out[i] = total == 0 ? 0 : out[i] / total;
}

kernel void softmax_grad(ulong width, ulong step, global const float *grad, global const float *y, global float *out) {
    double mean = 0;
    FOR_EACH_IN_ROW(i) mean += y[i] == 0 ? 0 : (double)y[i] * grad[i];
    FOR_EACH_IN_ROW(i) out[i] = y[i] == 0 ? 0 : y[i] * (grad[i] - mean);
}
