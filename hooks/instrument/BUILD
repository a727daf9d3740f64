load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:hooks_users"])

# A user's --cxxopt does not reach the tools of a build.
COPTS = ["-std=c++20"]

cc_binary(
    name = "instrument",
    srcs = ["main.cc"],
    copts = COPTS,
    visibility = ["//visibility:public"],
    deps = [":rewrite"],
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
    copts = COPTS,
)
