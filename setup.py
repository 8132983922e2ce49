"""Compiles every module that has a .pxd beside it. Metadata is in pyproject.toml.

KVOPT_BOUNDS_CHECKS=1 makes the slower build that checks every array index.
"""

import os
import runpy
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGE = Path("src/kvopt")
CHECKED = os.environ.get("KVOPT_BOUNDS_CHECKS") == "1"
BUILD_FOLDER = "build/checked" if CHECKED else "build/release"
# Holds the memoryview code once, which halves the time to compile each module.
SHARED_MODULE = "kvopt._cython_shared"
JOBS = os.cpu_count() or 1
DIRECTIVES = {
    "language_level": 3,
    "annotation_typing": False,
    "infer_types": True,
    "cdivision": True,
    "wraparound": False,
    "boundscheck": CHECKED,
    "initializedcheck": CHECKED,
    "nonecheck": CHECKED,
}

freshness = runpy.run_path(str(PACKAGE / "freshness.py"))


class BuildAndRecordSources(build_ext):
    def finalize_options(self):
        super().finalize_options()
        self.parallel = self.parallel or JOBS

    def run(self):
        # Taken first, so that a file edited during the build counts as not compiled.
        checksums = freshness["source_checksums"](PACKAGE)
        # The tools go by modification time, which a file restored from a backup would fool.
        for edited in freshness["edited_sources"](PACKAGE):
            if edited.exists():
                edited.touch()
        self.translate_to_c()
        super().run()
        target = PACKAGE if self.inplace else Path(self.build_lib, "kvopt")
        self.remove_other_extensions(target)
        freshness["record_sources"](checksums, target)

    def translate_to_c(self):
        from Cython.Build import cythonize

        translated = cythonize(
            self.extensions,
            build_dir=BUILD_FOLDER,
            include_path=["src"],
            shared_utility_qualified_name=SHARED_MODULE,
            compiler_directives=DIRECTIVES,
            nthreads=JOBS,
        )
        c_files = {module.name: module.sources for module in translated}
        for module in self.extensions:
            module.sources = c_files[module.name]

    def remove_other_extensions(self, target):
        """One left by an earlier build would be imported in place of its source."""
        built = {target.parent / self.get_ext_filename(module.name) for module in self.extensions}
        for path in set(target.rglob("*.so")) - built:
            path.unlink()


def extension(name, sources):
    flags = ["-O1" if CHECKED else "-O3", "-g0", "-fwrapv"]
    return Extension(name, sources, extra_compile_args=flags)


# Cython's worker processes may import this file.
if __name__ == "__main__":
    if sys.byteorder != "little":
        sys.exit("kvopt reads digits eight at a time, and needs a little-endian machine")
    modules = [
        extension(".".join(pxd.with_suffix("").parts[1:]), [str(pxd.with_suffix(".py"))])
        for pxd in sorted(PACKAGE.rglob("*.pxd"))
    ]
    setup(
        cmdclass={"build_ext": BuildAndRecordSources},
        options={"build": {"build_base": BUILD_FOLDER}},
        ext_modules=[*modules, extension(SHARED_MODULE, [])],
    )
