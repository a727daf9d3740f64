load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "two_runs",
    testonly = True,
    srcs = ["two_runs.cc"],
    deps = ["//records/formats:tensorboard"],
)
