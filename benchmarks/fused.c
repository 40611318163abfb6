// The fused kernels with which the `advice` benchmark mends its chains. Tensors are of bfloat16.
#include <math.h>
#include <stdint.h>

typedef union {
  uint32_t bits;
  float value;
} Word;

static inline float widen(uint16_t half) { return (Word){.bits = (uint32_t)half << 16}.value; }

static inline uint16_t narrow(float value) {
  const uint32_t bits = (Word){.value = value}.bits;
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

void rms_norm(uint16_t* restrict out, const uint16_t* in, const uint16_t* weights, int rows,
              int width, float epsilon) {
  for (int row = 0; row < rows; ++row, in += width, out += width) {
    float squares = 0;
    for (int at = 0; at < width; ++at) squares += widen(in[at]) * widen(in[at]);
    const float scale = 1 / sqrtf(squares / width + epsilon);
    for (int at = 0; at < width; ++at) out[at] = narrow(widen(in[at]) * scale * widen(weights[at]));
  }
}

// The tensor is laid out as batch, position, head. The angles have a row for each position.
void rotary(uint16_t* restrict out, const uint16_t* in, const uint16_t* cosines,
            const uint16_t* sines, int batch, int length, int heads, int width) {
  const int half = width / 2;
  for (int row = 0; row < batch * length * heads; ++row, in += width, out += width) {
    const int angles = row / heads % length * width;
    for (int at = 0; at < half; ++at) {
      const float cosine = widen(cosines[angles + at]), sine = widen(sines[angles + at]);
      const float first = widen(in[at]), second = widen(in[half + at]);
      out[at] = narrow(first * cosine - second * sine);
      out[half + at] = narrow(second * cosine + first * sine);
    }
  }
}
