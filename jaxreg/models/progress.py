"""The progress bar."""

import sys
from typing import Any

lazy from tqdm import tqdm

QUIET_SECONDS = 2.0


class Progress:
    """Counts finished fits. By default a bar appears on long work, at a terminal or notebook."""

    def __init__(self, show: bool | None, total: int) -> None:
        self._bar: Any = None
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if show or (show is None and watched):
            delay = 0 if show else QUIET_SECONDS
            self._bar = tqdm(
                total=total, desc="jaxreg", unit=" fits", delay=delay, leave=bool(show), miniters=0
            )

    def expect(self, fits: int) -> None:
        """Add to the total."""
        if self._bar is not None:
            self._bar.total += fits

    def advance(self, fits: int) -> None:
        """Count finished fits."""
        if self._bar is not None:
            self._bar.update(min(fits, self._bar.total - self._bar.n))

    def close(self) -> None:
        """Finish the bar."""
        if self._bar is not None:
            self._bar.close()
