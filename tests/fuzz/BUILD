# Run a fuzzer with:
#   TORCHTAP_CC=clang tools/bazel run --config=fuzz //tests/fuzz:parsers_fuzzer -- -max_total_time=60

load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//tools:rules.bzl", "torchtap_library")

package(default_testonly = True)

torchtap_library(
    name = "parsers",
    hdrs = ["parsers.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//third_party:c10",
        "//tree:path",
        "//tree:sheet",
    ],
)

cc_binary(
    name = "parsers_fuzzer",
    srcs = ["parsers_fuzzer.cc"],
    tags = ["manual"],
    deps = [":parsers"],
)

torchtap_library(
    name = "records",
    hdrs = ["records.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//records/formats:frame_file",
        "//records/formats:record_file",
        "//records/page",
        "//third_party:c10",
    ],
)

cc_binary(
    name = "records_fuzzer",
    srcs = ["records_fuzzer.cc"],
    tags = ["manual"],
    deps = [":records"],
)

torchtap_library(
    name = "sources",
    hdrs = ["sources.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//hooks/instrument:rewrite"],
)

cc_binary(
    name = "sources_fuzzer",
    srcs = ["sources_fuzzer.cc"],
    tags = ["manual"],
    deps = [":sources"],
)

torchtap_library(
    name = "weights",
    hdrs = ["weights.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//modules/python:formats",
        "//third_party:abseil",
    ],
)

cc_binary(
    name = "weights_fuzzer",
    srcs = ["weights_fuzzer.cc"],
    tags = ["manual"],
    deps = [":weights"],
)
