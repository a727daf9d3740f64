load("//tools:rules.bzl", "torchtap_library")

torchtap_library(
    name = "support",
    testonly = True,
    hdrs = ["support.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//third_party:gtest",
        "//third_party:torch",
    ],
)
