load("@rules_cc//cc:defs.bzl", "cc_test")

genrule(
    name = "snippets",
    srcs = [
        "snippets.awk",
        "//:manual",
    ],
    outs = ["snippets_test.cc"],
    cmd = "awk -f $(execpath snippets.awk) $(execpaths //:manual) >$@",
)

cc_test(
    name = "docs",
    size = "medium",
    srcs = [
        "manual.h",
        "snippets_test.cc",
    ],
    copts = [
        "-O0",
        # A snippet may end by naming its result.
        "-Wno-unused-variable",
        "-Wno-unused-but-set-variable",
    ],
    deps = [
        "//accessor",
        "//callbacks",
        "//callbacks/distributed",
        "//callbacks/distributed:join",
        "//hooks",
        "//modules",
        "//modules/python",
        "//records",
        "//third_party:abseil",
        "//third_party:gtest",
        "//third_party:re2",
        "//third_party:torch",
    ],
)
