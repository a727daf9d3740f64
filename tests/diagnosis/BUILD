load("//tools:rules.bzl", "torchtap_library", "torchtap_test")

torchtap_library(
    name = "zoo",
    testonly = True,
    hdrs = glob(["*.h"]),
    deps = [
        "//callbacks",
        "//tests:support",
        "//third_party:torch",
    ],
)

torchtap_test(
    name = "diagnosis_test",
    size = "large",
    deps = [
        ":zoo",
        "//tests:mock_device",
        "//tests/real_programs:habits",
        "//third_party:re2",
    ],
)
