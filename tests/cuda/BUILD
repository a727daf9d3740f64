load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//tools:rules.bzl", "torchtap_library", "torchtap_test")

torchtap_library(
    name = "cases",
    testonly = True,
    hdrs = ["cases.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//records:summaries",
        "//third_party:torch",
    ],
)

torchtap_test(
    name = "compile_test",
    deps = ["//records/stats/cuda:compile"],
)

cc_binary(
    name = "on_gpu",
    testonly = True,
    srcs = ["on_gpu.cc"],
    deps = [
        ":cases",
        "//records/stats:on_device",
        "//records/stats/cuda",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "watched_loop",
    testonly = True,
    hdrs = ["watched_loop.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//callbacks",
        "//third_party:torch",
    ],
)

cc_binary(
    name = "watch_on_gpu",
    testonly = True,
    srcs = ["watch_on_gpu.cc"],
    deps = [
        ":watched_loop",
        "//callbacks",
        "//records/stats/cuda",
        "//third_party:torch",
    ],
)
