load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:records_users"])

torchtap_library(
    name = "stats",
    srcs = [
        "internal/parallel.cc",
        "summarize.cc",
    ],
    hdrs = [
        "internal/parallel.h",
        "summarize.h",
    ],
    deps = [
        ":kernels",
        ":on_device",
        ":tally",
        "//base/libtorch",
        "//records:summaries",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

# This and its dependencies need nothing but LibTorch, so that tests/cuda/run_on_gpu can always build them.
torchtap_library(
    name = "on_device",
    srcs = [
        "collector.cc",
        "internal/dense_values.cc",
        "on_device.cc",
        "with_aten.cc",
    ],
    hdrs = [
        "collector.h",
        "internal/dense_values.h",
        "on_device.h",
    ],
    deps = [
        ":tally",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "subset",
    hdrs = ["subset.h"],
    deps = ["//third_party:torch"],
)

torchtap_library(
    name = "tally",
    srcs = ["tally.cc"],
    hdrs = ["tally.h"],
    deps = ["//records:summaries"],
)

torchtap_library(
    name = "kernels",
    srcs = ["internal/kernels.cc"],
    hdrs = ["internal/kernels.h"],
    textual_hdrs = ["internal/kernels.cc"],
    deps = [
        ":tally",
        "//third_party:highway",
    ],
)
