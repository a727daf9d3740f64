load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")
load("//tools:rules.bzl", "torchtap_test")

cc_test(
    name = "kernels_test",
    size = "small",
    srcs = ["kernels_test.cc"],
    deps = [
        "//records/stats:kernels",
        "//third_party:highway",
    ],
)

# The archives come first in the link, so the program has its own copy of whatever it uses.
cc_library(
    name = "static_protobuf",
    linkopts = [
        "-l:libprotobuf.a",
        "-l:libutf8_validity.a",
    ],
    tags = ["manual"],
    visibility = ["//visibility:public"],
    deps = ["@torchtap_deps//:protobuf"],
)

torchtap_test(
    name = "static_protobuf_test",
    tags = ["manual"],
    deps = [
        "//callbacks",
        "//third_party:protobuf",
    ],
)
