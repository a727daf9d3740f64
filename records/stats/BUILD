load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:records_users"])

torchtap_library(
    name = "stats",
    srcs = [
        "internal/dense_values.cc",
        "internal/parallel.cc",
        "make_histogram.cc",
        "summarize.cc",
    ],
    hdrs = [
        "internal/dense_values.h",
        "internal/parallel.h",
        "on_device.h",
        "summarize.h",
    ],
    deps = [
        ":kernels",
        "//base/libtorch:reliance",
        "//records:summaries",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "kernels",
    srcs = ["internal/kernels.cc"],
    hdrs = ["internal/kernels.h"],
    textual_hdrs = ["internal/kernels.cc"],
    deps = [
        "//records:summaries",
        "//third_party:highway",
    ],
)
