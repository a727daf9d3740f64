load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//tools:rules.bzl", "torchtap_library")

cc_binary(
    name = "report",
    srcs = ["report.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":command_line",
        "//base:replace_file",
        "//base:text_table",
        "//records:compare",
        "//records/formats:csv",
        "//records/page",
        "//third_party:abseil",
        "//tree:sheet",
    ],
)

torchtap_library(
    name = "command_line",
    hdrs = ["command_line.h"],
    visibility = ["//:project"],
    deps = [
        "//third_party:abseil",
        "//third_party:abseil_flags",  # Parsing and usage.
        "//third_party:c10",
    ],
)
