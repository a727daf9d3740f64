// The files of `torch.save`: a zip archive of a pickle, and of a record for each storage.

#include <caffe2/serialize/inline_container.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include <c10/util/strides.h>

#include "absl/strings/str_cat.h"
#include "torchtap/modules/python/internal/formats.h"
#include "torchtap/modules/python/internal/pickle.h"

namespace torchtap::internal {
namespace {

using caffe2::serialize::PyTorchStreamReader;

struct Adapter final : caffe2::serialize::ReadAdapterInterface {
  explicit Adapter(std::shared_ptr<const Bytes> file) : file(std::move(file)) {}
  size_t size() const override { return file->size(); }
  size_t read(uint64_t offset, void* to, size_t count, const char* /*what*/) const override {
    const size_t got = offset < size() ? std::min<uint64_t>(count, size() - offset) : 0;
    file->read(offset, to, got);
    std::memset(static_cast<char*>(to) + got, 0, count - got);
    return got;
  }

  std::shared_ptr<const Bytes> file;
};

// `torch.save` compresses nothing, but a file may have been zipped anew.
struct Deflated final : Bytes {
  uint64_t size() const override { return length; }
  void read(uint64_t offset, void* to, size_t count) const override {
    const auto [data, size] = zip->getRecord(name);
    std::memcpy(to, static_cast<const char*>(data.get()) + offset, count);
  }
  void verify() const override { zip->getRecord(name); }

  std::shared_ptr<PyTorchStreamReader> zip;
  std::string name;
  uint64_t length = 0;
};

std::shared_ptr<const Bytes> record_in(const std::shared_ptr<PyTorchStreamReader>& zip,
                                       const std::shared_ptr<const Bytes>& file,
                                       const std::string& name) {
  constexpr uint64_t kMostThatDeflateGains = 1032;
  constexpr uint64_t kMethodInHeader = 8;
  TORCH_CHECK(zip->hasRecord(name), "It is corrupt, or not from torch.save: it has no '", name,
              "'.");
  const uint64_t size = zip->getRecordSize(name);
  if (part_of(file, zip->getRecordHeaderOffset(name) + kMethodInHeader, 1)->text(0, 1)[0] == '\0')
    return part_of(file, zip->getRecordOffset(name), size);
  TORCH_CHECK(size / kMostThatDeflateGains <= file->size(), "It is corrupt: '", name, "' claims ",
              size, " bytes.");
  auto record = std::make_shared<Deflated>();
  record->zip = zip;
  record->name = name;
  record->length = size;
  return record;
}

// Writes protocol 2, with nothing that `weights_only` refuses.
struct Pickler {
  void little_endian(uint64_t value, size_t count) {
    bytes.append(reinterpret_cast<const char*>(&value), count);
  }
  void integer(int64_t value) {
    bytes += "\x8a\x08";
    little_endian(value, 8);
  }
  void text(std::string_view value) {
    bytes += 'X';
    little_endian(value.size(), 4);
    bytes += value;
  }
  void global(std::string_view module, std::string_view name) {
    absl::StrAppend(&bytes, "c", module, "\n", name, "\n");
  }
  void tuple(c10::IntArrayRef values) {
    bytes += '(';
    for (const int64_t value : values) integer(value);
    bytes += 't';
  }
  void ordered_dict() {
    global("collections", "OrderedDict");
    bytes += ")R";
  }
  void tensor(const at::Tensor& value, const Dtype& dtype, size_t storage) {
    const bool is_untyped = dtype.storage.empty();
    global("torch._utils", is_untyped ? "_rebuild_tensor_v3" : "_rebuild_tensor_v2");
    bytes += "((";
    text("storage");
    global(is_untyped ? "torch.storage" : "torch", is_untyped ? "UntypedStorage" : dtype.storage);
    text(absl::StrCat(storage));
    text("cpu");
    integer(is_untyped ? static_cast<int64_t>(value.nbytes()) : value.numel());
    bytes += "tQ";
    integer(0);
    tuple(value.sizes());
    tuple(c10::contiguous_strides(value.sizes()));
    bytes += '\x89';
    ordered_dict();
    if (is_untyped) global("torch", dtype.python);
    bytes += "tR";
  }

  std::string bytes = "\x80\x02";
};

}  // namespace

StoredTensors list_zip(const std::shared_ptr<const Bytes>& file, const std::string& key) {
  std::shared_ptr<PyTorchStreamReader> zip;
  try {
    zip = std::make_shared<PyTorchStreamReader>(std::make_shared<Adapter>(file));
  } catch (const c10::Error& error) {
    TORCH_CHECK(false, "It is a zip file that is cut short, corrupt, or not from torch.save: ",
                error.msg().substr(0, 200));
  }
  TORCH_CHECK(!zip->hasRecord("constants.pkl"),
              "It is a TorchScript archive, or from torch::save, and no state dict. Load it with "
              "torch::jit::load and tt::from_script, or with torch::load.");
  if (zip->hasRecord("byteorder")) {
    const auto order = record_in(zip, file, "byteorder");
    TORCH_CHECK(order->size() == 6 && order->text(0, 6) == "little",
                "It was saved on a big-endian machine. Load it in Python here, and save it again.");
  }
  const auto pickle = record_in(zip, file, "data.pkl");
  TORCH_CHECK(pickle->size() <= Pickle::kMaxBytes, "Its pickle has ", pickle->size(),
              " bytes, and the limit is ", Pickle::kMaxBytes, ". Save the state dict by itself.");
  std::map<std::string, std::shared_ptr<const Bytes>> storages;
  return list_pickled(pickle->text(0, pickle->size()), key, [&](std::string_view name) {
    auto& storage = storages[std::string(name)];
    if (!storage) storage = record_in(zip, file, absl::StrCat("data/", name));
    return storage;
  });
}

void write_zip(const TensorMap& tensors, ByteSink write) {
  Pickler pickler;
  std::map<const c10::TensorImpl*, size_t> numbers;
  std::vector<at::Tensor> storages;
  pickler.ordered_dict();
  for (const auto& item : tensors) {
    const Dtype& dtype = dtype_to_save(item.key(), *item);
    const auto [number, is_new] = numbers.try_emplace(item->unsafeGetTensorImpl(), storages.size());
    if (is_new) storages.push_back(*item);
    pickler.text(item.key());
    pickler.tensor(*item, dtype, number->second);
    pickler.bytes += 's';
  }
  pickler.bytes += '.';
  caffe2::serialize::PyTorchStreamWriter zip([&](const void* data, size_t count) {
    write({static_cast<const char*>(data), count});
    return count;
  });
  zip.writeRecord("data.pkl", pickler.bytes.data(), pickler.bytes.size());
  for (size_t i = 0; i < storages.size(); ++i) {
    const at::Tensor values = values_to_save(storages[i]);
    zip.writeRecord(absl::StrCat("data/", i), values.const_data_ptr(), values.nbytes());
  }
  zip.writeEndOfFile();
}

}  // namespace torchtap::internal
