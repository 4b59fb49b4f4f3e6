# %%
# On a hosted service such as Colab, this cell installs gnnlit and the course's checker.
GNNLIT_URL = ""  # for the teacher to set: the git URL of gnnlit, with @TAG if you like


def install_course(url):
    """Install gnnlit and the package `course` from the git `url`, unless they are importable."""
    import importlib.util
    import subprocess
    import sys

    if all(map(importlib.util.find_spec, ["gnnlit", "course", "dgl"])):
        return
    if not url:
        raise RuntimeError("gnnlit is not installed. Set GNNLIT_URL above, and run the cell again.")
    url = "git+" + url.removeprefix("git+")
    print("Installing gnnlit. This may take a few minutes.")
    # The second step is for Python 3.13 and later, where pip leaves DGL out.
    for step in ["pip", "install", url, f"{url}#subdirectory=exercises"], ["gnnlit.install_dgl"]:
        process = subprocess.run([sys.executable, "-m", *step], capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(f"Installing from {url} failed:\n{process.stderr}")
    importlib.invalidate_caches()


install_course(GNNLIT_URL)
