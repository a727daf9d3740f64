load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//tools:rules.bzl", "torchtap_library")

cc_binary(
    name = "report",
    srcs = ["report.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":command_line",
        ":report_formats",
        "//base:text_table",
        "//records/page",
        "//third_party:abseil",
        "//tree:sheet",
    ],
)

torchtap_library(
    name = "report_formats",
    srcs = ["report_formats.cc"],
    hdrs = ["report_formats.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//records:step_record",
        "//records/formats:record_file",
        "//third_party:abseil",
        "//third_party:torch",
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
        "//third_party:torch",
    ],
)
