// Stands in for a program that runs model.cc. It prints what the sources hold, and what their helpers make of numbers.

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "my model.h"

namespace model = my_model;

struct Resolver {
  int AddConv2D() { return std::puts("op CONV_2D") < 0; }
  int AddFullyConnected() { return std::puts("op FULLY_CONNECTED") < 0; }
  int AddReshape() { return std::puts("op RESHAPE") < 0; }
  int AddSoftmax() { return std::puts("op SOFTMAX") < 0; }
  int AddTranspose() { return std::puts("op TRANSPOSE") < 0; }
};

// The input and the output are one tensor, so that reading gives back what writing has rounded.
struct Interpreter {
  struct Tensor {
    union {
      void* data;
    } data;
  } tensor;
  Tensor* input(std::size_t) { return &tensor; }
  Tensor* output(std::size_t) { return &tensor; }
};

int main(int count, char** words) {
  std::FILE* file = std::fopen(words[1], "wb");
  std::fwrite(model::kData, 1, model::kDataSize, file);
  std::fclose(file);

  Resolver resolver;
  if (!model::AddOps(resolver)) return 1;
  std::printf("count %u\narena %zu\n", model::kOpCount, model::kArenaSize);
  std::printf("misalignment %zu\n", reinterpret_cast<std::uintptr_t>(model::kData) % 16);
  std::printf("output %.9g %d %zu\n", model::kOutput0.scale, model::kOutput0.zero_point, model::kOutput0.element_count);
  for (const char* letter = model::kInput0.name; *letter; ++letter) std::printf("letter %d\n", *letter & 255);

  std::vector<float> numbers(model::kInput0.element_count);
  std::vector<std::int8_t> elements(numbers.size());
  for (int at = 2; at < count; ++at) numbers[at - 2] = std::strtof(words[at], nullptr);
  Interpreter interpreter{{{elements.data()}}};
  model::kInput0.Write(interpreter, numbers.data());
  model::kInput0.Read(interpreter, numbers.data());
  for (int at = 2; at < count; ++at) std::printf("rounded %d %.9g\n", elements[at - 2], numbers[at - 2]);
}
