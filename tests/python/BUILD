load("//tools:rules.bzl", "torchtap_test")

# ./run gives it its files.
torchtap_test(
    name = "python_test",
    tags = ["manual"],
    deps = [
        "//accessor",
        "//callbacks",
        "//modules",
        "//modules/python",
    ],
)

torchtap_test(
    name = "state_dict_test",
    deps = [
        "//modules/python:state_dict",
        "//tests:mock_device",
        "//tests/fuzz:weights",
    ],
)
