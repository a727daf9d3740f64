package_group(
    name = "project",
    packages = ["//..."],
)
