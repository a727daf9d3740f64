load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "make_record",
    testonly = True,
    srcs = ["make_record.cc"],
    deps = [
        "//records/formats:record_file",
        "//third_party:abseil",
        "//tools:command_line",
    ],
)
