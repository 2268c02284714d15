"""Maps passes/ to tvm_ext.passes, so that no top-level `passes` package is installed.

The link tvm_ext/passes shows the same to editors and checkers, which do not read this file.
"""

from setuptools import find_packages, setup

setup(
    packages=[
        *find_packages(include=["tvm_ext", "tvm_ext.*"], exclude=["tvm_ext.passes*"]),
        *(f"tvm_ext.{name}" for name in find_packages(include=["passes", "passes.*"])),
    ],
    package_dir={"tvm_ext": "tvm_ext", "tvm_ext.passes": "passes"},
    package_data={"": ["*.toml", "*.c", "*.h", "py.typed"]},
)
