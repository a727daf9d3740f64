#include "own_model.h"

torch::Tensor Autoencoder::encode(const torch::Tensor& x) { return x * 2; }
