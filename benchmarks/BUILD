load("@rules_cc//cc:defs.bzl", "cc_binary")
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
        ":plain",
        "//accessor",
        "//callbacks",
        "//hooks",
        "//modules",
    ],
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
        "workloads.h",
    ],
    deps = [
        "//third_party:benchmark",
        "//third_party:torch",
    ],
    alwayslink = True,
)
