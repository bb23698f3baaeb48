import json
import os
import subprocess
import sys
import sysconfig
import zipfile

from support import ROOT, SMALL


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    top = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    modules = {name for name in top if "dist-info" not in name}
    assert modules == {"pt2bench", "pt2bench_kernels", "pytest_pt2bench.py"}

    # The libraries are borrowed, to spare installing torch; the editable pt2bench is not.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", wheel], check=True)
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "host.pth").write_text(sysconfig.get_path("purelib"))

    def run(*command):
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    where = run("env/bin/python", "-c", "import pt2bench_kernels as k; print(k.__file__)")
    assert where.startswith(str(site))
    options = ["--variant", "native", "--variant", "eager", "--format", "json"]
    rows = json.loads(run("env/bin/bench", "run", *SMALL, *options))
    assert len(rows) == 3 and {row["status"] for row in rows} == {"ok"}
    run("env/bin/bench", "report")
    assert "jagged-embedding" in (tmp_path / "report.html").read_text()
    assert "--pt2bench-results" in run("env/bin/python", "-m", "pytest", "--help")
