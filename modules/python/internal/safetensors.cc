// safetensors: the length of a JSON header, that header, and the tensors' bytes.

#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "torchtap/modules/python/internal/formats.h"
#include "torchtap/records/formats/text.h"

namespace torchtap::internal {
namespace {

using google::protobuf::Struct;
using Json = google::protobuf::Value;

Struct parse(const Bytes& file, uint64_t offset, uint64_t size) {
  TORCH_CHECK(size <= kMaxJsonBytes, "Its header claims ", size, " bytes, and the limit is ",
              kMaxJsonBytes, ".");
  TORCH_CHECK(offset + size <= file.size(),
              "It is cut short in its header. Copy or download it again.");
  const std::string text = file.text(offset, size);
  TORCH_CHECK(std::cmp_less(std::ranges::count(text, ','), 4 * kMaxTensors), "Its header has over ",
              4 * kMaxTensors, " values.");
  Struct json;
  const absl::Status status = google::protobuf::util::JsonStringToMessage(text, &json);
  TORCH_CHECK(status.ok(), "It is corrupt: ", status.message().substr(0, 200));
  return json;
}

const Json& field(const Struct& object, const char* name) {
  const auto found = object.fields().find(name);
  return found == object.fields().end() ? Json::default_instance() : found->second;
}

std::vector<int64_t> counts_in(const Json& list, const std::string& name) {
  std::vector<int64_t> counts;
  for (const Json& item : list.list_value().values()) {
    const double number = item.has_number_value() ? item.number_value() : -1;
    if (number >= 0 && number < 0x1p53 && number == std::floor(number))
      counts.push_back(static_cast<int64_t>(number));
  }
  TORCH_CHECK(list.has_list_value() && std::ssize(counts) == list.list_value().values_size(),
              "It is corrupt: the shape or the offsets of '", name, "' are not a list of counts.");
  return counts;
}

struct Entry {
  int64_t begin, end;
  StoredTensor tensor;
};

Entry read_entry(const std::string& name, const Struct& json,
                 const std::shared_ptr<const Bytes>& file, uint64_t start) {
  const std::vector<int64_t> range = counts_in(field(json, "data_offsets"), name);
  TORCH_CHECK(range.size() == 2 && range[0] <= range[1], "It is corrupt: '", name,
              "' has bad offsets.");
  StoredTensor tensor = {.name = name,
                         .storage = part_of(file, start + range[0], range[1] - range[0]),
                         .sizes = counts_in(field(json, "shape"), name)};
  const std::string& type = field(json, "dtype").string_value();
  const Dtype* dtype = find_dtype(&Dtype::safetensors, type);
  if (dtype == nullptr) {
    tensor.unreadable = absl::StrCat("a tensor of the unknown dtype '", type, "'");
    return {range[0], range[1], std::move(tensor)};
  }
  tensor.type = dtype->type;
  tensor.strides.resize(tensor.sizes.size());
  uint64_t stride = 1;  // If it wraps, the check fails on the sizes.
  for (size_t d = tensor.sizes.size(); d-- > 0; stride *= std::max<int64_t>(tensor.sizes[d], 1))
    tensor.strides[d] = static_cast<int64_t>(stride);
  tensor.check();
  const uint64_t bytes = c10::multiply_integers(tensor.sizes) * c10::elementSize(tensor.type);
  TORCH_CHECK(bytes == tensor.storage->size(), "It is corrupt: '", name, "' needs ", bytes,
              " bytes, and has ", tensor.storage->size(), ".");
  return {range[0], range[1], std::move(tensor)};
}

}  // namespace

StoredTensors list_safetensors(const std::shared_ptr<const Bytes>& file) {
  uint64_t size = 0;
  file->read(0, &size, sizeof(size));
  const Struct header = parse(*file, sizeof(size), size);
  std::vector<Entry> entries;
  for (const auto& [name, json] : header.fields()) {
    TORCH_CHECK(name.size() <= kMaxKeyBytes, "A key has over ", kMaxKeyBytes, " bytes.");
    if (name != "__metadata__")
      entries.push_back(read_entry(name, json.struct_value(), file, sizeof(size) + size));
  }
  std::ranges::sort(entries, {},
                    [](const Entry& e) { return std::tie(e.begin, e.end, e.tensor.name); });
  StoredTensors tensors;
  for (int64_t end = 0; Entry& entry : entries) {
    TORCH_CHECK(entry.begin >= std::exchange(end, entry.end), "It is corrupt: the bytes of '",
                entry.tensor.name, "' overlap another's.");
    tensors.push_back(std::move(entry.tensor));
  }
  return tensors;
}

std::vector<std::pair<std::string, std::string>> read_index(const Bytes& file) {
  const Struct index = parse(file, 0, file.size());
  const Json& map = field(index, "weight_map");
  TORCH_CHECK(map.has_struct_value(), "It is JSON, but no index of shards: it has no weight_map.");
  std::vector<std::pair<std::string, std::string>> shards;
  for (const auto& [name, shard] : map.struct_value().fields())
    shards.emplace_back(name, shard.string_value());
  std::ranges::sort(shards);
  return shards;
}

void write_safetensors(const TensorMap& tensors, ByteSink write) {
  // The widest come first, so that each lies at a multiple of its width.
  std::vector<const TensorMap::Item*> items;
  for (const auto& item : tensors) {
    TORCH_CHECK(
        !dtype_to_save(item.key(), *item).safetensors.empty() && item.key() != "__metadata__",
        "safetensors cannot hold '", item.key(), "', of ", item->scalar_type(),
        ". Save a .pt file.");
    items.push_back(&item);
  }
  std::ranges::stable_sort(items, std::greater(),
                           [](const auto* item) { return (*item)->itemsize(); });
  std::string header = R"({"__metadata__":{"format":"pt"})";
  for (size_t offset = 0; const auto* item : items) {
    const at::Tensor& tensor = item->value();
    absl::StrAppend(&header, ",", json_string(item->key()), R"(:{"dtype":")",
                    dtype_to_save(item->key(), tensor).safetensors, R"(","shape":[)",
                    absl::StrJoin(tensor.sizes(), ","), R"(],"data_offsets":[)", offset, ",",
                    offset + tensor.nbytes(), "]}");
    offset += tensor.nbytes();
  }
  header += '}';
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const uint64_t size = header.size();
  write({reinterpret_cast<const char*>(&size), sizeof(size)});
  write(header);
  for (const auto* item : items) {
    const at::Tensor values = values_to_save(item->value());
    write({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
  }
}

}  // namespace torchtap::internal
