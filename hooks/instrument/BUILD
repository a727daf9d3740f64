load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//tools:rules.bzl", "TOOL_COPTS", "torchtap_library")

package(default_visibility = ["//:hooks_users"])

cc_binary(
    name = "instrument",
    srcs = ["main.cc"],
    copts = TOOL_COPTS,
    visibility = ["//visibility:public"],
    deps = [
        ":rewrite",
        "//base:whole_file",
    ],
)

torchtap_library(
    name = "rewrite",
    srcs = [
        "heads.cc",
        "outline.cc",
        "rewrite.cc",
        "tokens.cc",
    ],
    hdrs = [
        "heads.h",
        "outline.h",
        "rewrite.h",
        "tokens.h",
    ],
    copts = TOOL_COPTS,
)
