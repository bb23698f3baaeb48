"""Each side is what its commit says, or is refused. Plain processes stand in for the workers."""

import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from pt2bench.errors import InputError
from pt2bench.processes.sides import SideSpec, open_side, require_own_code
from repositories import add_submodule, new_repository, write
from support import commit_all, git

SHOW = "import shop; print(shop.VALUE)"
FALLS_BACK = "try:\n    from shop.fast import VALUE\nexcept ImportError:\n    VALUE = 'slow'\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    folder = new_repository(tmp_path / "project", {".gitignore": "fast.py\n*.so\n.venv\n"})
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def installed(tmp_path, monkeypatch):
    folder = tmp_path / "env" / "site-packages"
    monkeypatch.setenv("PYTHONPATH", str(folder))
    return folder


def outputs(code=SHOW, base="HEAD", head=None, build=None):
    """Run the code on both sides, check them as `ab` does, and return what each printed."""
    specs = [
        SideSpec(commit=ref and git(".", "rev-parse", ref), build=build) for ref in (base, head)
    ]
    with contextlib.ExitStack() as stack:
        sides = [stack.enter_context(open_side(spec, "cpu", 1)) for spec in specs]
        printed = []
        for side in sides:
            environment = (
                os.environ | side.environment | {"PT2BENCH_SCRATCH": str(side.pool.scratch)}
            )
            done = subprocess.run(
                [sys.executable, "-P", "-c", code],
                cwd=side.tree.cwd,
                env=environment,
                capture_output=True,
                text=True,
            )
            printed.append(done.stdout.strip() or done.stderr)
        require_own_code(*sides)
    return printed


def two_versions(project, file, others=()):
    write(project, {file: "VALUE = 'old'", **dict(others)})
    commit_all(project)
    write(project, {file: "VALUE = 'new'"})


def test_nested_submodules_are_at_their_recorded_commits(project, tmp_path):
    inner = new_repository(tmp_path / "inner", {"value.py": "VALUE = 'old'"})
    outer = new_repository(tmp_path / "outer", {"readme": ""})
    add_submodule(outer, inner, "inner")
    add_submodule(project, outer, "vendor")
    write(project, {"vendor/inner/value.py": "VALUE = 'new'"})
    code = "from vendor.inner.value import VALUE; print(VALUE)"
    assert outputs(code) == outputs(code, build="true") == ["old", "new"]
    for folder in ("vendor/inner", "vendor", "."):
        commit_all(project / folder)
    git(project, "rm", "--quiet", "vendor")
    assert outputs(code, base="HEAD~1", head="HEAD") == ["old", "new"]


def test_a_submodule_that_is_not_at_hand_is_named(project, tmp_path):
    add_submodule(project, new_repository(tmp_path / "library", {"a.py": ""}), "vendor")
    git(project, "submodule", "--quiet", "deinit", "vendor")
    with pytest.raises(InputError, match="the working tree lacks the submodule vendor"):
        outputs()
    git(project, "update-index", "--cacheinfo", f"160000,{'1' * 40},vendor")
    git(project, "commit", "--quiet", "-m", "Point at a commit that nobody has")
    with pytest.raises(InputError, match=r"submodule vendor is needed at commit 1{12}.*git fetch"):
        outputs()


def test_an_lfs_file_gets_its_content_or_is_named(project):
    digest = hashlib.sha256(b"weights").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize 7\n"
    write(project, {".gitattributes": "*.bin filter=lfs\n", "w.bin": pointer})
    commit_all(project)
    write(project, {"w.bin": "newer weights"})
    code = "print(open('w.bin').read())"
    with pytest.raises(InputError, match=r"only a Git LFS pointer for w\.bin.*git lfs"):
        outputs(code)
    write(project, {f".git/lfs/objects/{digest[:2]}/{digest[2:4]}/{digest}": "weights"})
    assert outputs(code) == ["weights", "newer weights"]


@pytest.mark.parametrize(
    ("folder", "module"),
    [
        ("python", "shop/__init__.py"),
        ("libs/x/src", "shop/__init__.py"),
        ("odd/place", "shop.py"),
        ("libs/x", "acme/shop/__init__.py"),
    ],
)
def test_a_package_is_found_ahead_of_its_installed_copy(project, installed, folder, module):
    two_versions(project, f"{folder}/{module}")
    write(installed, {module: "VALUE = 'installed'"})
    code = "from acme import shop; print(shop.VALUE)" if "acme" in module else SHOW
    assert outputs(code) == ["old", "new"]


def test_a_package_is_found_when_it_is_editable_or_moved_or_not_installed(project, monkeypatch):
    two_versions(project, "python/shop/__init__.py")
    assert outputs() == ["old", "new"]
    (project / "python").rename(project / "elsewhere")
    monkeypatch.setenv("PYTHONPATH", str(project / "elsewhere"))
    assert outputs() == ["old", "new"]
    commit_all(project)
    write(project, {"elsewhere/shop/__init__.py": "VALUE = 'newer'"})
    assert outputs() == ["new", "newer"]


def test_a_folder_that_only_shares_a_librarys_name_does_not_hide_it(project, installed):
    two_versions(project, "tests/stubs/shop/__init__.py")
    write(installed, {"shop/__init__.py": "VALUE = 'library'", "shop/a.py": "", "shop/b.py": ""})
    assert outputs() == ["library", "library"]


def test_an_installed_copy_that_cannot_be_replaced_is_refused(project, installed):
    write(installed, {"shop/__init__.py": "VALUE = 'installed'"})
    write(project, {"python/shop/__init__.py": "VALUE = 'new'"})
    with pytest.raises(InputError, match=r"installed copy .* because it lacks python/shop"):
        outputs()
    two_versions(project, "legacy/shop/__init__.py")
    with pytest.raises(InputError, match=r"several: legacy/shop.* and python/shop.*PYTHONPATH"):
        outputs()


@pytest.mark.parametrize("head", [None, "HEAD"])
def test_a_generated_module_is_missed_even_behind_a_fallback(project, head):
    write(project, {"shop/__init__.py": FALLS_BACK, "shop/fast.py": "VALUE = 'fast'"})
    commit_all(project)
    with pytest.raises(InputError, match=r"lacks shop/fast\.py.*pass --build"):
        outputs(head=head)
    with pytest.raises(InputError, match=r"lacks shop/fast\.py.*have the --build command make it"):
        outputs(head=head, build="true")


def test_an_ignored_module_that_only_the_head_imports_is_refused(project):
    two_versions(project, "shop/__init__.py")
    write(project, {"shop/__init__.py": FALLS_BACK, "shop/fast.py": "VALUE = 'fast'"})
    with pytest.raises(InputError, match=r"loaded shop/fast\.py, which git ignores and commit"):
        outputs()


READS_TUNING = """
from pathlib import Path
print(Path("tuning/sizes").read_text() if Path("tuning/sizes").exists() else "untuned")
"""
MAPS_TUNING = """
import ctypes, mmap, os
from pt2bench.worker.sources import source_digests
if os.path.exists("tuning/sizes"):
    mapped = mmap.mmap(ctypes.CDLL(None).open(b"tuning/sizes", 0), 0, prot=mmap.PROT_READ)
source_digests()
"""


@pytest.mark.parametrize("code", [READS_TUNING, MAPS_TUNING], ids=["read", "mapped"])
def test_an_ignored_data_file_that_only_the_head_has_is_refused(project, code):
    write(project, {".gitignore": "tuning\n", "tuning/sizes": "tuned"})
    with pytest.raises(InputError, match=r"read tuning/sizes, which git ignores and commit"):
        outputs(code)


def test_ignored_data_behind_a_link_is_refused_until_each_side_gets_it(project, tmp_path):
    write(project, {".gitignore": "tuning\n"})
    write(tmp_path, {"elsewhere/sizes": "tuned"})
    (project / "tuning").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match=r"read tuning/sizes, which git ignores.*--build"):
        outputs(READS_TUNING)
    build = 'ln -s "$PT2BENCH_WORKING_TREE/tuning" .'
    assert outputs(READS_TUNING, build=build) == ["tuned", "tuned"]


def test_data_that_is_new_or_shared_or_the_steps_own_is_not_refused(project):
    write(project, {"tuning/sizes": "tuned"})
    assert outputs(READS_TUNING) == ["untuned", "tuned"]
    write(project, {".gitignore": "tuning\n*.egg-info\n", "shop.egg-info/METADATA": "Name: shop"})
    assert outputs(f"print(open({str(project / 'tuning/sizes')!r}).read())") == ["tuned"] * 2
    own = """
import importlib.metadata, os
names = [one.name for one in importlib.metadata.distributions()]
if os.path.exists("tuning"):
    print(1, file=open("tuning/log", "w"), flush=True)
    open("tuning/log").read()
print("shop" in names)
"""
    assert outputs(own) == ["False", "True"]


def test_an_ignored_file_that_a_flag_names_is_not_refused(project):
    write(project, {".gitignore": "tuning\n", "tuning/sizes": "tuned"})
    with (
        open_side(SideSpec.parse("HEAD"), "cpu", 1) as base,
        open_side(SideSpec(), "cpu", 1) as head,
    ):
        for side, code in ((base, ""), (head, f"open({head.file('tuning/sizes')!r})")):
            subprocess.run([sys.executable, "-c", code], env=os.environ | side.environment)
        require_own_code(base, head)
        head.provenance.named.clear()
        with pytest.raises(InputError, match="read tuning/sizes"):
            require_own_code(base, head)


def test_a_built_library_is_missed_although_nothing_imports_it(project):
    two_versions(project, "shop/__init__.py", {"shop/ops.so": ""})
    with pytest.raises(InputError, match=r"lacks shop/ops\.so"):
        outputs(head="HEAD")
    (project / "build").mkdir()
    any_library = next(Path(sysconfig.get_path("platlib")).glob("psutil/*.so"))
    shutil.copy(any_library, project / "build/ops.so")
    code = """
import ctypes, glob
from pt2bench.worker.sources import source_digests
loaded = [ctypes.CDLL(file) for file in glob.glob("build/*.so")]
source_digests()
"""
    with pytest.raises(InputError, match=r"loaded build/ops\.so, which git ignores"):
        outputs(code)


def test_what_only_the_installed_copy_has_built_is_refused(project, installed):
    write(project, {"shop/__init__.py": FALLS_BACK})
    commit_all(project)
    assert outputs() == ["slow", "slow"]
    write(installed, {"shop/__init__.py": FALLS_BACK, "shop/fast.py": "VALUE = 'fast'"})
    with pytest.raises(InputError, match=r"lacks the module shop\.fast.*only the installed copy"):
        outputs()


@pytest.mark.parametrize("known_by", ["its package", "its source"])
def test_an_installed_extension_of_the_repository_is_refused(project, installed, known_by):
    write(project, {"shop/__init__.py": "from shop_ops import VALUE"})
    commit_all(project)
    write(installed, {"shop_ops.py": "VALUE = 1", "shop-1.dist-info/RECORD": "shop_ops.py,,\n"})
    assert outputs() == ["1", "1"]
    if known_by == "its package":
        record = "shop_ops.py,,\nshop/__init__.py,,\n"
        write(installed, {"shop/__init__.py": "", "shop-1.dist-info/RECORD": record})
    else:
        source = {"url": (project / "csrc").as_uri(), "dir_info": {}}
        write(installed, {"shop-1.dist-info/direct_url.json": json.dumps(source)})
    with pytest.raises(InputError, match=r"shop_ops .* was built from this repository"):
        outputs()


def test_code_from_the_working_tree_is_refused(project):
    write(project, {"extra/shop.py": "VALUE = 'new'"})
    code = f"import sys; sys.path.append({str(project / 'extra')!r}); {SHOW}"
    with pytest.raises(InputError, match=r"loaded extra/shop\.py from the working tree"):
        outputs(code)


def test_an_ordinary_project_is_not_refused(project, monkeypatch):
    optional = "\nimport library\ntry:\n    import wandb\nexcept ImportError:\n    pass\n"
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE")
    monkeypatch.setenv("PYTHONPATH", str(project / ".venv/lib/site-packages"))
    write(project, {".venv/lib/site-packages/library.py": "", "shop/__init__.py": "VALUE = 'old'"})
    write(project, {".venv/lib/site-packages/sitecustomize.py": "print(end='site ')"})
    commit_all(project)
    write(project, {"shop/__init__.py": "from shop.added import VALUE"})
    write(project, {"shop/added.py": "VALUE = 'new'"})
    assert outputs(SHOW + optional) == outputs(SHOW + optional) == ["site old", "site new"]


def test_a_build_runs_on_copies_that_have_their_history(project):
    write(project, {"shop/__init__.py": FALLS_BACK, "shop/fast.py": "VALUE = 'mine'", "note": ""})
    commit_all(project)
    git(project, "tag", "v1")
    write(project, {"note": "edited"})
    build = """echo "VALUE = '$(git describe --tags --dirty)'" > shop/fast.py; rm note"""
    assert outputs(build=build) == ["v1", "v1-dirty"]
    assert (project / "shop/fast.py").read_text() == "VALUE = 'mine'"
    assert git(project, "status", "--porcelain") == "M note"
    with pytest.raises(InputError, match=r"(?s)--build command on commit .* status 7.*no compiler"):
        outputs(build="echo no compiler; exit 7")


def test_what_a_build_installs_leads_and_stays_out_of_the_users_environment(project):
    write(project, {"shop/__init__.py": FALLS_BACK})
    with zipfile.ZipFile(project / "shop-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("shop/__init__.py", "VALUE = 'built'")
        wheel.writestr("shop-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: shop\nVersion: 1")
        wheel.writestr("shop-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("shop-1.dist-info/RECORD", "")
    commit_all(project)
    code = "import sys; sys.path.insert(0, '.'); " + SHOW
    assert outputs(code, build="pip install --no-index --no-cache-dir *.whl") == ["built"] * 2
    assert not list(Path(sysconfig.get_path("purelib")).glob("shop*"))


def test_a_side_brings_its_own_kernels_but_never_its_own_harness(project):
    files = {
        "benchmarks/pt2bench/__init__.py": "raise SystemExit('an old harness')",
        "kernels/pt2bench_kernels/__init__.py": "VALUE = 'old'",
    }
    write(project, files)
    commit_all(project)
    write(project, {"kernels/pt2bench_kernels/__init__.py": "VALUE = 'new'"})
    code = "import pt2bench.protocol, pt2bench_kernels; print(pt2bench_kernels.VALUE)"
    assert outputs(code) == ["old", "new"]
