"""The container images. No registry is asked: each starts from Debian's own packages."""

import shutil
import subprocess
import zipfile

from tests.support.needs import ROOT
from triton_watchdog.commands.demo.wheels import NUMPY_WHEELS, TRITON_WHEELS, fetch

WATCHDOG, TRITON, PAUSE = "localhost/triton-watchdog:check", "localhost/triton:check", "localhost/pause:check"

# As in NVIDIA's images, the models' Python is the system's, and looks in /usr/lib/python3/dist-packages.
_TRITON = """
FROM localhost/base
COPY wheel/nvidia_pytriton.libs /opt/nvidia_pytriton.libs
COPY wheel/pytriton/tritonserver /opt/pytriton/tritonserver
COPY numpy /usr/lib/python3/dist-packages
RUN cd /opt && ln -s pytriton/tritonserver tritonserver \\
    && cp tritonserver/python_backend_stubs/3.11/triton_python_backend_stub tritonserver/backends/python/ \\
    && chmod +x tritonserver/bin/* tritonserver/backends/python/triton_python_backend_stub \\
    && for link in nvidia_pytriton.libs/libpython*; do ln -sf /usr/lib/x86_64-linux-gnu/libpython3.11.so.1.0 $link; done
ENV PATH=/opt/tritonserver/bin:/usr/bin:/bin LD_LIBRARY_PATH=/opt/nvidia_pytriton.libs OPENBLAS_NUM_THREADS=1
"""
_PAUSE = """
FROM localhost/base
ENTRYPOINT ["catatonit", "-P"]
"""


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL, **options)


def debian(folder, packages):
    """Made once."""
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        folder.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(partial, ignore_errors=True)
        run("debootstrap", "--variant=minbase", f"--include={','.join(packages)}", "bookworm", partial)
        shutil.rmtree(partial / "var/cache/apt/archives")
        partial.rename(folder)
    return folder


def build(folder):
    """The archives of the images. The watchdog's is built from deploy/Dockerfile each time."""
    buildah = ["buildah", "--root", folder / "storage", "--runroot", folder / "run", "--storage-driver=vfs"]

    def image(name, context, *options):
        archive = folder / f"{name.split('/')[1].split(':')[0]}.tar"
        archive.unlink(missing_ok=True)
        run(*buildah, "build", "--isolation=chroot", "--tag", name, *options, context)
        run(*buildah, "push", "--quiet", name, f"docker-archive:{archive}:{name}")
        run(*buildah, "rmi", name)

    if not (folder / "triton.tar").exists():
        packages = [
            "python3",
            "python3-venv",
            "libpython3.11",
            "ca-certificates",
            "curl",
            "catatonit",
        ]
        debian(folder / "base/root", packages)
        (folder / "base/Dockerfile").write_text("FROM scratch\nCOPY root /\n")
        run(*buildah, "build", "--isolation=chroot", "--tag", "localhost/base", folder / "base")
        context = folder / "triton"
        for name, wheel in (("wheel", TRITON_WHEELS["2.51.0"]), ("numpy", NUMPY_WHEELS["3.11"])):
            with zipfile.ZipFile(fetch(wheel, folder)) as archive:
                archive.extractall(context / name)
        for name, text in ((PAUSE, _PAUSE), (TRITON, _TRITON)):
            (context / "Dockerfile").write_text(text)
            image(name, context)
    # This machine's certificates, for a package index behind a proxy.
    options = ["--build-arg=BASE=localhost/base", "--volume=/etc/ssl/certs:/etc/ssl/certs:ro"]
    image(WATCHDOG, ROOT, "--file", ROOT / "deploy/Dockerfile", *options)
    return sorted(folder.glob("*.tar"))
