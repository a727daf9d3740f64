load("//tools:rules.bzl", "torchtap_library")

torchtap_library(
    name = "support",
    testonly = True,
    srcs = [
        "leaks.cc",
        "thread_sanitizer.cc",
    ],
    hdrs = ["support.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//third_party:abseil",
        "//third_party:gtest",
        "//third_party:torch",
    ],
    alwayslink = True,
)

torchtap_library(
    name = "mock_device",
    testonly = True,
    srcs = ["mock_device.cc"],
    hdrs = ["mock_device.h"],
    copts = ["-O0"],
    visibility = [
        "//benchmarks:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = ["//third_party:torch"],
    alwayslink = True,
)
