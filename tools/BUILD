load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//tools:rules.bzl", "torchtap_library")

cc_binary(
    name = "report",
    srcs = ["report.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":command_line",
        ":report_formats",
        "//callbacks/export:html",
        "//hooks:messages",
        "//hooks:sheet",
        "//third_party:abseil",
    ],
)

torchtap_library(
    name = "report_formats",
    srcs = ["report_formats.cc"],
    hdrs = ["report_formats.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//callbacks/export:record_file",
        "//callbacks/export:values",
        "//hooks:sheet",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "command_line",
    hdrs = ["command_line.h"],
    visibility = ["//:project"],
    deps = [
        "//third_party:abseil",
        "//third_party:abseil_flags",
        "//third_party:torch",
    ],
)
