load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//hooks:defs.bzl", "hookable_cc_library")
load("//tools:rules.bzl", "torchtap_library")

cc_binary(
    name = "benchmarks",
    srcs = [
        "accessor.cc",
        "hooks.cc",
        "recording.cc",
        "scaling.cc",
        "stats.cc",
        "training.cc",
    ],
    deps = [
        ":own_module",
        ":plain",
        "//accessor",
        "//callbacks",
        "//hooks",
        "//modules",
        "//third_party:highway",
        "//third_party:torch",
    ],
)

# It forks, and links the mock device, so it is a program of its own.
cc_binary(
    name = "watching",
    testonly = True,
    srcs = ["watching.cc"],
    deps = [
        ":plain",
        "//callbacks",
        "//tests:mock_device",
        "//third_party:torch",
    ],
)

hookable_cc_library(
    name = "own_module",
    hdrs = ["own_module.h"],
    deps = ["//third_party:torch"],
)

# The same program without torchtap.
cc_binary(
    name = "floor",
    deps = [":plain"],
)

torchtap_library(
    name = "plain",
    srcs = [
        "plain.cc",
        "workloads.cc",
    ],
    hdrs = [
        "measure.h",
        "scratch_folder.h",
        "workloads.h",
    ],
    deps = [
        "//third_party:benchmark",
        "//third_party:torch",
    ],
    alwayslink = True,
)

cc_binary(
    name = "loading",
    srcs = ["loading.cc"],
    deps = [
        "//modules/python:state_dict",
        "//third_party:torch",
    ],
)

cc_binary(
    name = "transformer_step",
    srcs = ["transformer_step.cc"],
    deps = [
        "//callbacks",
        "//callbacks/distributed",
        "//callbacks/distributed:join",
        "//hooks",
        "//third_party:torch",
    ],
)
