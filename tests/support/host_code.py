"""Small libraries from the host's gcc, which need chosen versions of the system's libraries."""

import subprocess

PLAIN = "int answer(void) { return 42; }"
# x86-64's first memcpy. Without .symver it would be that of glibc 2.14.
OLD = """
#include <string.h>
__asm__(".symver memcpy, memcpy@GLIBC_2.2.5");
void *copy(void *to, const void *from, size_t size) { return memcpy(to, from, size); }
"""
# getrandom came with glibc 2.25.
NEWER = "#include <sys/random.h>\nlong fill(void *to) { return getrandom(to, 8, 0); }"


def compiled(path, source, *flags, language="c"):
    path.parent.mkdir(parents=True, exist_ok=True)
    argv = ["gcc", "-shared", "-fPIC", "-fno-builtin", "-o", path, "-x", language, "-", "-xnone"]
    subprocess.run([*argv, *flags], input=source, text=True, check=True)
    return path


def needing(folder, soname, version):
    """A library that needs a version which this machine may lack. Its stand-in is in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    (script := folder / "versions").write_text(f"{version} {{ global: answer; }};")
    flags = (f"-Wl,-soname,{soname}", f"-Wl,--version-script={script}")
    stand_in = compiled(folder / soname, PLAIN, "-nostdlib", *flags)
    source = "int answer(void); int ask(void) { return answer(); }"
    return compiled(folder / "user.so", source, "-nostdlib", stand_in)
