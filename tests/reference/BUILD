load("//tools:rules.bzl", "torchtap_library")

torchtap_library(
    name = "reference",
    testonly = True,
    hdrs = ["reference.h"],
    data = ["values.txt"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//tests:support"],
)
