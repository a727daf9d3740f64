load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:records_users"])

torchtap_library(
    name = "stats",
    srcs = [
        "histogram.cc",
        "internal/dense_values.cc",
        "internal/parallel.cc",
        "tensor_stats.cc",
    ],
    hdrs = [
        "histogram.h",
        "internal/dense_values.h",
        "internal/parallel.h",
        "on_device.h",
        "tensor_stats.h",
    ],
    deps = [
        ":kernels",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "kernels",
    srcs = ["internal/kernels.cc"],
    hdrs = [
        "internal/kernels.h",
        "internal/moments.h",
    ],
    textual_hdrs = ["internal/kernels.cc"],
    deps = ["//third_party:highway"],
)
