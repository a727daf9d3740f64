#include "torchtap/examples/fashion_mnist.h"

#include <zlib.h>

#include <array>
#include <fstream>
#include <iterator>
#include <string>
#include <string_view>

#include <ATen/ops/from_blob.h>

// NOLINTBEGIN(bugprone-macro-parentheses, modernize-avoid-c-arrays)
#define EMBED(name, file)                                                                 \
  asm(".pushsection .rodata\n" #name "_begin: .incbin \"examples/data/" file "\"\n" #name \
      "_end:\n.popsection");                                                              \
  extern "C" [[gnu::visibility("hidden")]] const char name##_begin[], name##_end[]
EMBED(train_images, "train-images-idx3-ubyte.gz");
EMBED(train_labels, "train-labels-idx1-ubyte.gz");
EMBED(test_images, "t10k-images-idx3-ubyte.gz");
EMBED(test_labels, "t10k-labels-idx1-ubyte.gz");
// NOLINTEND(bugprone-macro-parentheses, modernize-avoid-c-arrays)

namespace examples {
namespace {

constexpr size_t kMaxBytes = size_t{1} << 30;

std::string gunzip(std::string bytes, const std::string& name) {
  z_stream stream{};
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = bytes.size();
  std::string plain;
  std::array<char, 1 << 16> chunk{};
  int status = inflateInit2(&stream, MAX_WBITS + 16);
  while (status == Z_OK && plain.size() <= kMaxBytes) {
    stream.next_out = reinterpret_cast<Bytef*>(chunk.data());
    stream.avail_out = chunk.size();
    status = inflate(&stream, Z_NO_FLUSH);
    plain.append(chunk.data(), chunk.size() - stream.avail_out);
  }
  inflateEnd(&stream);
  TORCH_CHECK(status == Z_STREAM_END, name,
              " is truncated, corrupt or over 1 GiB. Fetch it again.");
  return plain;
}

at::Tensor parse_idx(std::string bytes, const std::string& name, size_t dims) {
  const size_t header = 4 + (4 * dims);
  TORCH_CHECK(bytes.size() >= header, name, " is truncated: it has only ", bytes.size(), " bytes.");
  const auto word = [&](size_t index) {
    int64_t value = 0;
    for (size_t i = 0; i < 4; ++i)
      value = value << 8 | static_cast<uint8_t>(bytes[(4 * index) + i]);
    return value;
  };
  TORCH_CHECK(word(0) == static_cast<int64_t>(0x800 + dims) && word(1) > 0 &&
                  (dims == 1 || (word(2) == 28 && word(3) == 28)),
              name, " is not an IDX file of ", dims == 1 ? "labels." : "28 x 28 images.");
  const int64_t size = word(1) * (dims == 1 ? 1 : 28 * 28);
  TORCH_CHECK(bytes.size() >= header + size, name, " is truncated: its ", word(1), " items take ",
              header + size, " bytes, and it has ", bytes.size(), ".");
  return at::from_blob(bytes.data() + header, {size}, at::kByte).clone();
}

at::Tensor load(const std::filesystem::path& folder, const std::string& name,
                std::string_view embedded, size_t dims) {
  if (folder.empty()) return parse_idx(gunzip(std::string(embedded), name), name, dims);
  const bool is_plain = std::filesystem::is_regular_file(folder / name);
  const std::filesystem::path path = folder / (is_plain ? name : name + ".gz");
  std::ifstream file(path, std::ios::binary);
  TORCH_CHECK(file.is_open(), "Cannot read ", name, " or ", name, ".gz in ", folder,
              ". Name the folder that holds Fashion-MNIST's four files.");
  TORCH_CHECK(std::filesystem::file_size(path) <= kMaxBytes, path, " is over 1 GiB.");
  std::string bytes(std::istreambuf_iterator<char>(file), {});
  return parse_idx(is_plain ? std::move(bytes) : gunzip(std::move(bytes), path), path, dims);
}

Examples load_split(const std::filesystem::path& folder, const std::string& split,
                    std::string_view images, std::string_view labels) {
  Examples all = {
      load(folder, split + "-images-idx3-ubyte", images, 3).view({-1, 1, 28, 28}).div(255),
      load(folder, split + "-labels-idx1-ubyte", labels, 1).to(at::kLong)};
  TORCH_CHECK(all.images.size(0) == all.labels.size(0), "The ", split, " files have ",
              all.images.size(0), " images but ", all.labels.size(0), " labels.");
  TORCH_CHECK(all.labels.max().item<int64_t>() <= 9, "The ", split, " labels must be from 0 to 9.");
  return all;
}

}  // namespace

std::vector<Examples> Examples::batches(int64_t size) const {
  std::vector<Examples> parts;
  for (int64_t i = 0; i < labels.size(0); i += size) {
    parts.push_back({images.slice(0, i, i + size), labels.slice(0, i, i + size)});
  }
  return parts;
}

FashionMnist load_fashion_mnist(const std::filesystem::path& folder) {
  return {load_split(folder, "train", {train_images_begin, train_images_end},
                     {train_labels_begin, train_labels_end}),
          load_split(folder, "t10k", {test_images_begin, test_images_end},
                     {test_labels_begin, test_labels_end})};
}

}  // namespace examples
