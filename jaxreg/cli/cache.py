"""Report a cache directory that cannot be used."""

from contextlib import suppress

from jaxreg.cli.messages import tell
from jaxreg.runtime.cache import get_configured_directory, is_private


def warn_if_cache_is_not_private() -> None:
    """Print a warning if the cache is disabled because other users have access to it."""
    with suppress(OSError):
        directory = get_configured_directory()
        if directory and directory.is_dir() and not is_private(directory.stat()):
            tell(
                f"The cache {str(directory)!r} is not private to you, so it is not used and this "
                "run is slower. Delete it, or set JAXREG_CACHE to a new directory."
            )
