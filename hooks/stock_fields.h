// The tensors in the two structs that stock layers take or return.

#ifndef TORCHTAP_HOOKS_STOCK_FIELDS_H_
#define TORCHTAP_HOOKS_STOCK_FIELDS_H_

#include <tuple>

#include <torch/nn/modules/adaptive.h>
#include <torch/nn/utils/rnn.h>

#include "torchtap/hooks/tensor_fields.h"

template <>
struct torchtap::TensorFields<torch::nn::ASMoutput> {
  static auto tie(torch::nn::ASMoutput& value) { return std::tie(value.output); }
};

// The data only: the lengths and the order are bookkeeping.
template <>
struct torchtap::TensorFields<torch::nn::utils::rnn::PackedSequence> {
  static auto tie(torch::nn::utils::rnn::PackedSequence& value) {
    return std::tie(const_cast<at::Tensor&>(value.data()));
  }
};

#endif  // TORCHTAP_HOOKS_STOCK_FIELDS_H_
