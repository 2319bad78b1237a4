import subprocess
import sys
from pathlib import Path

import jaxreg


def run_script(source):
    """Run Python source in a new process, and return its standard output."""
    result = subprocess.run(
        [sys.executable, "-c", source],
        capture_output=True,
        text=True,
        timeout=120,
        cwd=Path(jaxreg.__file__).parents[1],
    )
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout.strip()
